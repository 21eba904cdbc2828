import os
import shutil

import numpy as np
import pytest
import torch

from fedaudit.config.models import LocalModel, Model
from fedaudit.embedding.encoders import builtin, load_encoder
from fedaudit.embedding.encoders.weights import untrained
from fedaudit.errors import InputError
from tests.embedding.encoders.checkpoints import write_lightning, write_transformers

BRAINLM = builtin.PUBLISHED["old_13M"].model_copy(update={"hidden_size": 8, "num_hidden_layers": 1})
VITMAE = builtin.PUBLISHED["vitmae_111M"].model_copy(update={"hidden_size": 12, "num_hidden_layers": 1})
SWIFT = builtin.PUBLISHED["swift"].model_copy(update={"embed_dim": 6, "depths": (1,), "num_heads": (2,)})
NORM = "vit.layernorm.weight"


def load(weights, name="old_13M"):
    return load_encoder(Model(name=name), LocalModel(weights=weights), coordinates=np.eye(3), device="cpu")


def test_the_file_format_changes_neither_fingerprint_nor_embedding(tmp_path, rng):
    settings, tensors = BRAINLM.model_dump(), untrained(BRAINLM, 0)
    with_decoder = tensors | {"decoder.mask_token": torch.ones(2)}
    first = load(write_transformers(tmp_path / "a", settings, with_decoder) / "pytorch_model.bin")
    second = load(write_transformers(tmp_path / "b", settings, tensors, "model.safetensors"))
    window = rng.standard_normal((1, 40, 3), np.float32)
    assert first.fingerprint == second.fingerprint
    np.testing.assert_allclose(first.encode(window), second.encode(window), atol=1e-6)


def test_the_fingerprint_tells_one_weight_and_a_setting_that_no_shape_shows(tmp_path):
    settings, tensors = BRAINLM.model_dump(), untrained(BRAINLM, 0)
    base = load(write_transformers(tmp_path / "a", settings, tensors)).fingerprint
    tensors[NORM][3] += 1e-6
    other = load(write_transformers(tmp_path / "b", settings | {"layer_norm_eps": 1e-5}, tensors)).fingerprint
    assert {key for key in base if base[key] != other[key]} == {"weights", "architecture"}
    assert str(tmp_path) not in str(base)


def test_every_misfit_tensor_is_named(tmp_path):
    tensors = untrained(BRAINLM, 0) | {NORM: torch.ones(9), "vit.pooler.weight": torch.ones(1)}
    del tensors["vit.layernorm.bias"]
    tensors["vit.embeddings.cls_token"] = torch.ones(1, 1, 8, dtype=torch.long)
    with pytest.raises(InputError) as refusal:
        load(write_transformers(tmp_path, BRAINLM.model_dump(), tensors))
    for text in ("missing: vit.layernorm.bias", "unexpected: vit.pooler", "(9,) instead of (8,)", "floating"):
        assert text in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_landmarks": 32}, "exact attention"),
        ({"hidden_act": "relu"}, "'gelu'.*got 'relu'"),
        ({"model_type": "vit_mae"}, "'brainlm_mae'.*got 'vit_mae'"),
        ({"num_attention_heads": 3}, "3 heads do not divide"),
        ({"conv_kernel_size": 64}, "must be odd"),
        ({"timepoint_patching_size": 30}, "30 frames do not divide"),
    ],
)
def test_settings_that_are_not_implemented_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load(write_transformers(tmp_path, BRAINLM.model_dump() | change, untrained(BRAINLM, 0)))


def test_one_vitmae_is_not_taken_for_the_other(tmp_path, monkeypatch):
    monkeypatch.setitem(builtin.PUBLISHED, "vitmae_111M", VITMAE)
    write_transformers(tmp_path, VITMAE.model_dump() | {"image_size": 432}, untrained(VITMAE, 0))
    assert load(tmp_path, "vitmae_111M").width == 12
    with pytest.raises(InputError, match="holds vitmae_111M, but the study uses vitmae_650M"):
        load(tmp_path, "vitmae_650M")


@pytest.mark.parametrize("file", ["pytorch_model.bin", "model.safetensors"])
def test_a_truncated_file_is_refused(tmp_path, file):
    write_transformers(tmp_path, BRAINLM.model_dump(), untrained(BRAINLM, 0), file)
    os.truncate(tmp_path / file, 5000)
    with pytest.raises(InputError, match="incomplete"):
        load(tmp_path)


def test_absent_weights_are_never_replaced_by_random_ones(tmp_path):
    with pytest.raises(InputError, match="fedaudit fetch swift"):
        load_encoder(Model(name="swift"), folder=tmp_path)
    with pytest.raises(InputError, match="neither a checkpoint nor a folder"):
        load(tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match=r"config\.json beside"):
        load(tmp_path)


def test_fetched_weights_are_found_without_a_path(tmp_path):
    write_transformers(tmp_path / "old_13M", BRAINLM.model_dump(), untrained(BRAINLM, 0))
    assert load_encoder(Model(), coordinates=np.eye(3), folder=tmp_path).width == 8


@pytest.mark.parametrize("container", ["AttributeDict", "Namespace", "dict"])
def test_lightning_settings_come_from_the_file(tmp_path, container):
    unused = dict.fromkeys(["model.head.weight", "model.norm.bias", "output_head.fc1.weight"], torch.ones(1))
    settings = SWIFT.model_dump() | {"first_window_size": [2, 2, 2, 2]}
    write_lightning(tmp_path, settings, untrained(SWIFT, 0) | unused, container)
    assert '"first_window_size":[2,2,2,2]' in load(tmp_path, "swift").fingerprint["architecture"]


def test_swifts_heads_are_passed_over_whatever_their_names(tmp_path):
    settings, tensors = SWIFT.model_dump(), untrained(SWIFT, 0)
    bare = load(write_lightning(tmp_path, settings, tensors), "swift").fingerprint
    heads = dict.fromkeys(["emb_mlp.fc2.bias", "emb_mlp.layers.0.weight", "clf_head.head.weight"], torch.ones(1))
    assert load(write_lightning(tmp_path, settings, tensors | heads), "swift").fingerprint == bare
    with pytest.raises(InputError, match=r"unexpected: model\.layers\.9"):
        load(write_lightning(tmp_path, settings, tensors | {"model.layers.9.weight": torch.ones(1)}), "swift")


def test_lightning_settings_are_never_guessed(tmp_path):
    settings, tensors = SWIFT.model_dump(exclude={"last_layer_full_MSA"}), untrained(SWIFT, 0)
    with pytest.raises(InputError, match="last_layer_full_MSA: Field required"):
        load(write_lightning(tmp_path, settings, tensors), "swift")
    with pytest.raises(InputError, match="cannot be guessed"):
        load(write_lightning(tmp_path, settings, tensors, hyper_parameters=None), "swift")


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("name", ["swift", "old_13M"])
@pytest.mark.parametrize("function", [os.mkdir, shutil.copyfile, exec])
def test_pickled_code_does_not_run(tmp_path, name, function):
    mark = tmp_path / "mark"
    arguments = {shutil.copyfile: (__file__, str(mark)), exec: (f"open({str(mark)!r}, 'w').close()",)}
    call = Call(function, *arguments.get(function, (str(mark),)))
    if name == "swift":
        file = write_lightning(tmp_path, SWIFT.model_dump(), untrained(SWIFT, 0), loops=call)
    else:
        write_transformers(tmp_path, BRAINLM.model_dump(), untrained(BRAINLM, 0) | {"decoder.x": call})
        file = tmp_path / "pytorch_model.bin"

    if function is os.mkdir:
        with pytest.raises(InputError, match="never run"):
            load(file, name)
    else:
        assert load(file, name).width == {"swift": 6, "old_13M": 8}[name]
    assert not mark.exists()

    if name == "old_13M":
        # The same file does leave its mark on a reader that trusts it.
        torch.load(file, weights_only=False)
        assert mark.exists()
