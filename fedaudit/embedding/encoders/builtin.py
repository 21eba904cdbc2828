"""The built-in models: their sizes, and how each is put together."""

from pathlib import Path

import numpy as np

from fedaudit.config.models import ACTION_MODELS, Model
from fedaudit.embedding.encoders.action import ActionGCN, ActionGCNConfig, ActionTransformer, ActionTransformerConfig
from fedaudit.embedding.encoders.brainlm import BrainLM, BrainLMConfig
from fedaudit.embedding.encoders.checkpoint import read_action, read_lightning, read_transformers
from fedaudit.embedding.encoders.devices import choose_device
from fedaudit.embedding.encoders.encoder import Array, Encoder
from fedaudit.embedding.encoders.fetch import CATALOGUE, locate
from fedaudit.embedding.encoders.swift import SwiFT, SwiFTConfig
from fedaudit.embedding.encoders.vitmae import ViTMAE, ViTMAEConfig
from fedaudit.embedding.encoders.weights import Architecture, Tensors, untrained
from fedaudit.errors import InputError

# These sizes serve the untrained control. A trained model takes its settings from its checkpoint.
_OLD_13M = BrainLMConfig(
    hidden_size=512,
    num_hidden_layers=4,
    num_attention_heads=4,
    intermediate_size=1024,
    layer_norm_eps=1e-12,
    hidden_act="gelu",
    num_timepoints_per_voxel=200,
    timepoint_patching_size=20,
    conv_kernel_size=65,
    num_landmarks=64,
    segment_means_seq_len=64,
)
_VITMAE_111M = ViTMAEConfig(
    hidden_size=768,
    num_hidden_layers=12,
    num_attention_heads=12,
    intermediate_size=3072,
    layer_norm_eps=1e-12,
    hidden_act="gelu",
    image_size=(432, 432),
    patch_size=16,
    num_channels=3,
    qkv_bias=True,
)
_VITMAE_650M = _VITMAE_111M.model_copy(
    update={
        "hidden_size": 1280,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "intermediate_size": 5120,
        "image_size": (434, 434),
        "patch_size": 14,
    }
)
_SWIFT = SwiFTConfig(
    img_size=(96, 96, 96, 20),
    in_chans=1,
    patch_size=(6, 6, 6, 1),
    embed_dim=36,
    c_multiplier=2,
    depths=(2, 2, 6, 2),
    num_heads=(3, 6, 12, 24),
    first_window_size=(4, 4, 4, 4),
    window_size=(4, 4, 4, 4),
    last_layer_full_MSA=True,
)
PUBLISHED: dict[str, Architecture] = {
    "old_13M": _OLD_13M,
    "vitmae_111M": _VITMAE_111M,
    "vitmae_650M": _VITMAE_650M,
    "swift": _SWIFT,
    "action_transformer": ActionTransformerConfig(),
    "action_gcn": ActionGCNConfig(),
}
_SMALL_BRAINLM = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 128,
}
_SMALL_SWIFT = {"patch_size": (12, 12, 12, 1), "embed_dim": 16, "depths": (2, 2, 2), "num_heads": (1, 2, 4)}


def load_builtin(
    model: Model, weights: Path | None, coordinates: Array | None, device: str, folder: Path | None
) -> Encoder:
    torch_device = choose_device(device)
    if model.untrained:
        config, tensors = _untrained(model)
    else:
        config, tensors = _trained(model.name, weights, folder)
    match config:
        case BrainLMConfig():
            return BrainLM(config, tensors, torch_device, _checked(coordinates), model.token_order)
        case ViTMAEConfig():
            return ViTMAE(config, tensors, torch_device, _checked(coordinates))
        case ActionTransformerConfig():
            return ActionTransformer(config, tensors, torch_device)
        case ActionGCNConfig():
            return ActionGCN(config, tensors, torch_device)
    assert isinstance(config, SwiFTConfig)
    return SwiFT(config, tensors, torch_device)


def _untrained(model: Model) -> tuple[Architecture, Tensors]:
    config = PUBLISHED[model.name]
    if model.size == "small":
        config = config.model_copy(update=_SMALL_SWIFT if model.name == "swift" else _SMALL_BRAINLM)
    return config, untrained(config, model.seed)


def _trained(name: str, weights: Path | None, folder: Path | None) -> tuple[Architecture, Tensors]:
    if weights is None:
        weights = locate(name, folder)
    if name in ACTION_MODELS:
        (published_file,) = CATALOGUE[name].files
        return read_action(weights, PUBLISHED[name], published_file.name)
    read = read_lightning if name == "swift" else read_transformers
    config, tensors = read(weights, type(PUBLISHED[name]))
    # The two ViT-MAE models load alike, so a mix-up would otherwise only mislabel the results.
    for other, published in PUBLISHED.items():
        if other != name and config == published:
            raise InputError(f"{weights} holds {other}, but the study uses {name}. Point weights at {name}.")
    return config, tensors


def _checked(coordinates: Array | None) -> Array:
    values = np.asarray(() if coordinates is None else coordinates, np.float32)
    if values.shape[1:] != (3,) or not values.size or not np.isfinite(values).all():
        got = "none" if coordinates is None else f"an array of shape {values.shape}"
        raise InputError(
            f"BrainLM needs finite region coordinates of shape (regions, 3), and got {got}. "
            "Give X, Y and Z in MNI millimetres for each region."
        )
    return values
