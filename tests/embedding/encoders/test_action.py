"""ACTION's encoders against their formulas in NumPy, and against what the authors' code gives for ADHD-200."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from fedaudit.config.base import validate
from fedaudit.config.embedding import Embedding
from fedaudit.config.models import ACTION_MODELS, LocalModel, Model
from fedaudit.embedding.encoders import embed_scans, load_encoder
from fedaudit.embedding.encoders.builtin import PUBLISHED
from fedaudit.embedding.encoders.fetch import CATALOGUE
from fedaudit.errors import InputError
from fedaudit.inputs.patterns import find_files
from fedaudit.inputs.timeseries import read_series


def strengths(series):
    """pandas leaves the correlations of a flat region undefined, its own included."""
    return pd.DataFrame(series).corr().abs().fillna(0).to_numpy()


def transformer(weights, a):
    def affine(name, x):
        return x @ np.squeeze(weights[f"{name}.weight"]).T + weights[f"{name}.bias"]

    def normed(name, x):
        scores = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return scores * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    layers = {}
    x = a
    for number in range(2):
        attention, forward = (f"encoder.layers.{number}.{part}" for part in ("enc_self_attn", "pos_ffn"))
        q, k, v = (np.split(affine(f"{attention}.W_{part}", x), 4, axis=1) for part in "QKV")
        heads = np.hstack([softmax(q[h] @ k[h].T / 8, axis=1) @ v[h] for h in range(4)])
        x = normed(f"{attention}.layer_norm", x + affine(f"{attention}.linear", heads))
        x = normed(f"{forward}.layer_norm", x + affine(f"{forward}.conv2", affine(f"{forward}.conv1", x).clip(0)))
        layers[f"layer{number + 1}"] = x
    return layers | {"output": affine("dense_1", x)}


def gcn(weights, a):
    edges = a + np.eye(116)
    root = np.diag(edges.sum(1) ** -0.5)
    first = (root @ edges @ root @ a @ weights["gcn1.weight"] + weights["gcn1.bias"]).clip(0)
    second = (root @ edges @ root @ first @ weights["gcn2.weight"] + weights["gcn2.bias"]).clip(0)
    return {"layer1": first, "output": second}


FORMULAS = {"action_transformer": transformer, "action_gcn": gcn}


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    """For each model a checkpoint in the published layout, whose biases and norms are random too, and its weights."""
    rng = np.random.default_rng(0)
    made = {}
    for name in ACTION_MODELS:
        slots = PUBLISHED[name].slots()
        tensors = {key: torch.tensor(rng.normal(s.mean, 0.1, s.shape), dtype=torch.float32) for key, s in slots.items()}
        file = tmp_path_factory.mktemp(name) / CATALOGUE[name].files[0].name
        torch.save({"epoch": 1, "state_dict": tensors | {"predictor.L1.weight": torch.ones(2)}, "optimizer": {}}, file)
        made[name] = file, {key.removeprefix("first_encoder."): t.double().numpy() for key, t in tensors.items()}
    return made


def embed(name, weights, series, **model):
    encoder = load_encoder(Model(name=name, **model), LocalModel(weights=weights), device="cpu")
    return dict(embed_scans(encoder, [(0, series)]))[0]


@pytest.mark.parametrize("name", ACTION_MODELS)
@settings(max_examples=8)
@given(frames=st.integers(3, 1300), flat=st.sets(st.integers(0, 115), max_size=30), seed=st.integers(0, 99))
def test_every_layer_follows_the_formula_at_any_length_and_with_flat_regions(synthetic, name, frames, flat, seed):
    rng = np.random.default_rng(seed)
    series = 10_000 + rng.normal(size=(frames, 116)) + rng.normal(size=(frames, 3)) @ rng.normal(size=(3, 116))
    series[:, list(flat)] = 0.1
    file, weights = synthetic[name]
    expected = FORMULAS[name](weights, strengths(series))
    np.testing.assert_allclose(embed(name, file.parent, series), expected["output"].mean(0), atol=1e-5, rtol=0)
    for layer, rows in expected.items():
        np.testing.assert_allclose(embed(name, file, series, layer=layer), rows.mean(0), atol=1e-5, rtol=0)
    pairs = strengths(series)[np.triu_indices(116, 1)]
    np.testing.assert_allclose(embed(name, file, series, layer="input"), pairs, atol=1e-6, rtol=0)


def test_the_released_weights_give_the_authors_embeddings_for_all_of_adhd200(shared, tmp_path):
    published = {}
    for name in ACTION_MODELS:
        table = shared / f"models/action/adhd200-{name.removeprefix('action_')}.tsv.gz"
        published[name] = pd.read_csv(table, sep="\t", dtype={"participant_id": str}).set_index("participant_id")
    ids = list(published["action_gcn"].index)
    files = find_files("timeseries/sfnwmrda{id}_*.1D.gz", ids, shared / "data/adhd200")
    scans = [(person, read_series(files[person][0]).values) for person in ids]
    assert len(scans) == 768
    for name, expected in published.items():
        # As `fedaudit fetch` stores them, so that their hashes are checked too.
        (tmp_path / name).mkdir()
        shutil.copy(shared / "models/action" / CATALOGUE[name].files[0].name, tmp_path / name)
        found = dict(embed_scans(load_encoder(Model(name=name), folder=tmp_path, device="cpu"), scans))
        difference = np.abs(np.array([found[person] for person in ids]) - expected.loc[ids].to_numpy()).max()
        print(f"{name}: largest difference {difference:.1e}")
        assert difference < 1e-5


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (np.eye(90), r"\(90, 90\), not \(frames, 116\)"),
        (np.eye(2, 116), "at least 3"),
        (np.full((9, 116), np.nan), "NaN"),
        (np.ones((9, 116)), "No region has any signal"),
    ],
)
def test_a_scan_that_cannot_be_read_is_refused(series, message):
    with pytest.raises(InputError, match=message):
        raise embed("action_gcn", None, series, untrained=True)


def test_the_other_models_checkpoint_is_refused(synthetic):
    with pytest.raises(InputError, match=r"missing: first_encoder\.gcn1"):
        load_encoder(Model(name="action_gcn"), LocalModel(weights=synthetic["action_transformer"][0]))


@pytest.mark.parametrize("name", ACTION_MODELS)
def test_the_fingerprint_tells_weights_and_seeds_apart(synthetic, name):
    controls = [load_encoder(Model(name=name, untrained=True, seed=seed)) for seed in (0, 0, 1)]
    trained = load_encoder(Model(name=name), LocalModel(weights=synthetic[name][0]))
    assert controls[0].fingerprint == controls[1].fingerprint
    assert len({encoder.fingerprint["weights"] for encoder in (*controls, trained)}) == 3


def test_a_study_of_action_alone_takes_whole_unscaled_runs_unless_it_says_otherwise():
    models = {"m": {"name": "action_gcn"}}
    alone = validate(Embedding, {"models": models}, None)
    assert (alone.frames, alone.scaling, alone.atlas) == ("native", "none", "AAL116")
    assert validate(Embedding, {"models": models, "frames": 72}, None).length == 72
    with pytest.raises(InputError, match='set atlas = "AAL116"'):
        validate(Embedding, {"models": models | {"other": {"name": "old_13M"}}}, None)
