"""Agreement with results of the official code on synthetic weights, on CUDA when there is one.

A case is a manifest ``NAME.json``, from which weights and inputs are regenerated, and the results
``NAME.npz``. FEDAUDIT_PARITY_DIR names another folder of cases.
"""

import json
import math
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from fedaudit.config.models import LocalModel, Model
from fedaudit.embedding.encoders import embed_scans, load_encoder
from tests.embedding.encoders.checkpoints import write_lightning, write_transformers

CHOSEN = os.environ.get("FEDAUDIT_PARITY_DIR")
FOLDER = Path(CHOSEN) if CHOSEN else Path(__file__).resolve().parents[4] / "shared/models/parity"


def cases():
    found = []
    for path in sorted(FOLDER.glob("*.json")):
        weights = sum(math.prod(entry["shape"]) for entry in json.loads(path.read_text())["tensors"].values())
        found.append(pytest.param(path, id=path.stem, marks=[pytest.mark.slow] if weights > 3e8 else []))
    return found or [pytest.param(None, id="no_cases")]


def draw(case, name):
    entry = (case["tensors"] | case["inputs"])[name]
    uniform = np.random.default_rng([case["seed"], zlib.crc32(name.encode())]).random(entry["shape"])
    return ((uniform - 0.5) * (entry["std"] * math.sqrt(12)) + entry["mean"]).astype(np.float32)


def state_dict(case):
    tensors = {name: torch.from_numpy(draw(case, name)) for name in case["tensors"]}
    check = case["recipe_check"]
    assert tensors[check["name"]].flatten()[:3].tolist() == check["first_values"]
    return tensors | {name: torch.zeros(shape) for name, shape in case["ignored_tensors"].items()}


def embedding(encoder, scan):
    ((_, result),) = embed_scans(encoder, [("only", scan)])
    assert isinstance(result, np.ndarray), result
    return result


def brainlm_results(case, expected, folder, monkeypatch):
    legacy = case["architecture"] == "brainlm_legacy"
    vitmae = "vitmae_650M" if case["config"]["hidden_size"] == 1280 else "vitmae_111M"
    model = Model(name="old_13M", token_order="natural") if legacy else Model(name=vitmae)
    settings = case["config"] | {"model_type": "brainlm_mae" if legacy else "vit_mae"}
    local = LocalModel(weights=write_transformers(folder, settings, state_dict(case)))
    coordinates = 4 * np.floor(draw(case, "input.coords") / 4)
    scan = draw(case, "input.signal").T

    def embed():
        encoder = load_encoder(model, local, coordinates=coordinates)
        # The official code takes a signal of any length as one window.
        if len(scan) > settings.get("num_timepoints_per_voxel", 200):
            return encoder.encode(scan[None])[0]
        return embedding(encoder, scan)

    yield "embedding", embed()
    if legacy and "keep" in expected:
        # The order that the official code drew, sent down the path that the fixed shuffle takes.
        monkeypatch.setattr("fedaudit.embedding.encoders.brainlm.token_order", lambda *_: expected["keep"].tolist())
        yield "embedding_keep", embed()


def swift_results(case, expected, folder, monkeypatch):
    local = LocalModel(weights=write_lightning(folder, case["config"], state_dict(case)))
    encoder = load_encoder(Model(name="swift"), local)
    x = draw(case, "input.noise")
    for axis in range(4):
        x += draw(case, f"input.axis{axis}").reshape(-1, *[1] * (3 - axis))
    x = np.ascontiguousarray(np.moveaxis(x, 3, 0))
    if case["input_recipe"] == "swift_window":
        yield "embedding", encoder.encode(x[None])[0]
        return
    assert case["input_recipe"] == "swift_scan"
    i, j, k = np.indices(x.shape[1:], sparse=True)
    brain = ((i - 44) / 36) ** 2 + ((j - 56) / 52) ** 2 + ((k - 40) / 38) ** 2 <= 1.0001
    scan = np.where(brain, 1000 + 100 * x, 0)
    windows = np.stack(list(encoder.windows(scan)))
    sample = np.moveaxis(windows[:, ::7, ::5, ::5, ::5], 1, -1)
    np.testing.assert_array_max_ulp(sample, expected["prepared_sample"].astype(np.float16), maxulp=1)
    yield "background", windows[0, 0, 0, 0, 0]
    yield "window_embeddings", encoder.encode(windows)
    yield "embedding", embedding(encoder, scan)


RESULTS = {"brainlm_legacy": brainlm_results, "brainlm_vitmae": brainlm_results, "swift": swift_results}


@pytest.mark.parametrize("manifest", cases())
def test_parity(manifest, request, tmp_path, monkeypatch):
    if not CHOSEN:
        request.getfixturevalue("shared")
    assert manifest, f"{FOLDER} holds no cases"
    case, expected = json.loads(manifest.read_text()), dict(np.load(manifest.with_suffix(".npz")))
    # pytest would keep gigabytes of checkpoints from earlier runs.
    request.addfinalizer(lambda: shutil.rmtree(tmp_path, ignore_errors=True))
    for name, result in RESULTS[case["architecture"]](case, expected, tmp_path, monkeypatch):
        assert result.shape == expected[name].shape
        print(f"{manifest.stem} {name}: off by {np.abs(result - expected[name]).max():.1e} at most")
        np.testing.assert_allclose(result, expected[name], rtol=0, atol=case["atol"], err_msg=name)
