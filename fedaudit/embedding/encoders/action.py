"""ACTION's Transformer and GCN (Fang et al. 2025), which read the absolute correlations of a whole run."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedaudit.config.models import ACTION_REGIONS, INPUT_LAYER
from fedaudit.embedding.encoders.devices import float32_arithmetic
from fedaudit.embedding.encoders.encoder import Array, Input, Scan
from fedaudit.embedding.encoders.network import Network, attend
from fedaudit.embedding.encoders.threads import one_thread
from fedaudit.embedding.encoders.weights import Architecture, Slot, Tensors, linear, norm
from fedaudit.embedding.series import correlations
from fedaudit.errors import InputError

_WIDTH = 64
_PAIRS = np.triu_indices(ACTION_REGIONS, k=1)
# With two frames, every correlation is 1 or -1.
_FEWEST_FRAMES = 3
_BLOCKS = {"layer1": "first_encoder.encoder.layers.0", "layer2": "first_encoder.encoder.layers.1"}
_DENSE = "first_encoder.dense_1"
_CONVOLUTIONS = {"layer1": "first_encoder.gcn1", "output": "first_encoder.gcn2"}


class ActionConfig(Architecture):
    """The checkpoints hold no settings, so these are the published ones."""

    unused: ClassVar[str] = r"predictor\..*"

    regions: int = ACTION_REGIONS
    width: int = _WIDTH


class ActionTransformerConfig(ActionConfig):
    heads: int = 4

    def slots(self) -> dict[str, Slot]:
        all_heads = self.heads * self.width
        slots = linear(_DENSE, self.width, self.regions)
        for block in _BLOCKS.values():
            for part in ("W_Q", "W_K", "W_V"):
                slots |= linear(f"{block}.enc_self_attn.{part}", all_heads, self.regions)
            slots |= linear(f"{block}.enc_self_attn.linear", self.regions, all_heads)
            slots |= norm(f"{block}.enc_self_attn.layer_norm", self.regions)
            slots |= linear(f"{block}.pos_ffn.conv1", self.width, self.regions, 1)
            slots |= linear(f"{block}.pos_ffn.conv2", self.regions, self.width, 1)
            slots |= norm(f"{block}.pos_ffn.layer_norm", self.regions)
        return slots


class ActionGCNConfig(ActionConfig):
    def slots(self) -> dict[str, Slot]:
        slots = {}
        for name, inputs in zip(_CONVOLUTIONS.values(), (self.regions, self.width), strict=True):
            # Unlike torch's linear maps, these are stored as inputs × outputs.
            slots[f"{name}.weight"] = Slot((inputs, self.width), std=inputs**-0.5)
            slots[f"{name}.bias"] = Slot((self.width,))
        return slots


class _Action(Network):
    """A run is one window: its matrix of |r|. Each layer gives a row for each region, and their mean is embedded."""

    input: Input = "regions"
    width = _WIDTH
    layer_widths: dict[str, int]

    def __init__(self, config: ActionConfig, tensors: Tensors, device: torch.device) -> None:
        super().__init__(config, tensors, device, eps=1e-5)
        self.fingerprint["windows"] = "absolute correlations over all given frames"

    def windows(self, scan: Scan) -> Iterator[Array]:
        if tuple(scan.shape[1:]) != (ACTION_REGIONS,):
            raise InputError(
                f"The time series have the shape {scan.shape}, not (frames, {ACTION_REGIONS}). "
                f"ACTION's models read the {ACTION_REGIONS} regions of the AAL atlas."
            )
        if len(scan) < _FEWEST_FRAMES:
            raise InputError(f"The scan has {len(scan)} frames, and the model needs at least {_FEWEST_FRAMES}.")
        series = np.asarray(scan[:], np.float64)
        if not np.isfinite(series).all():
            raise InputError("The time series hold NaN or infinite values. Check how they were made.")
        strengths = np.abs(correlations(series))
        if not strengths.any():
            raise InputError("No region has any signal. Check how the time series were made.")
        yield strengths.astype(np.float32)

    def forward(self, windows: Tensor) -> Tensor:
        return self._layers(windows)["output"].mean(dim=1)

    def encode(self, windows: Array) -> Array:
        # The operations of so small a model are too short to share between threads.
        with one_thread():
            return super().encode(windows)

    def encode_layers(self, windows: Array) -> dict[str, Array]:
        with float32_arithmetic(), one_thread():
            layers = self._layers(torch.from_numpy(windows).to(self.device))
            means = {name: rows.mean(dim=1).cpu().numpy() for name, rows in layers.items()}
        first, second = _PAIRS
        return {INPUT_LAYER: windows[:, first, second], **means}

    @abstractmethod
    def _layers(self, strengths: Tensor) -> dict[str, Tensor]:
        """Each layer's output, of shape (windows, regions, its width)."""


class ActionTransformer(_Action):
    """A region's token is its row of |r|. Tokens have no positions."""

    def __init__(self, config: ActionTransformerConfig, tensors: Tensors, device: torch.device) -> None:
        super().__init__(config, tensors, device)
        self.heads = config.heads
        self.layer_widths = {INPUT_LAYER: len(_PAIRS[0]), **dict.fromkeys(_BLOCKS, ACTION_REGIONS), "output": _WIDTH}

    def _layers(self, strengths: Tensor) -> dict[str, Tensor]:
        layers = {}
        tokens = strengths
        for name, block in _BLOCKS.items():
            tokens = self._attention(f"{block}.enc_self_attn", tokens)
            tokens = self._feed_forward(f"{block}.pos_ffn", tokens)
            layers[name] = tokens
        layers["output"] = self.linear(_DENSE, tokens)
        return layers

    def _attention(self, name: str, tokens: Tensor) -> Tensor:
        query, key, value = (self.linear(f"{name}.{part}", tokens) for part in ("W_Q", "W_K", "W_V"))
        attended = self.linear(f"{name}.linear", attend(query, key, value, self.heads))
        return self.norm(f"{name}.layer_norm", tokens + attended)

    def _feed_forward(self, name: str, tokens: Tensor) -> Tensor:
        hidden = self._convolution_of_size_one(f"{name}.conv1", tokens).relu()
        return self.norm(f"{name}.layer_norm", tokens + self._convolution_of_size_one(f"{name}.conv2", hidden))

    def _convolution_of_size_one(self, name: str, tokens: Tensor) -> Tensor:
        return functional.linear(tokens, self.tensors[f"{name}.weight"].squeeze(-1), self.tensors[f"{name}.bias"])


class ActionGCN(_Action):
    """Two graph convolutions. |r| gives both the weights of the edges and the first features of the regions."""

    def __init__(self, config: ActionGCNConfig, tensors: Tensors, device: torch.device) -> None:
        super().__init__(config, tensors, device)
        self.layer_widths = {INPUT_LAYER: len(_PAIRS[0]), **dict.fromkeys(_CONVOLUTIONS, _WIDTH)}

    def _layers(self, strengths: Tensor) -> dict[str, Tensor]:
        edges = strengths + torch.eye(ACTION_REGIONS, device=self.device)
        scale = edges.sum(dim=-1).rsqrt()
        normalized_edges = scale.unsqueeze(-1) * edges * scale.unsqueeze(-2)

        layers = {}
        features = strengths
        for layer, name in _CONVOLUTIONS.items():
            mixed = normalized_edges @ features @ self.tensors[f"{name}.weight"]
            features = (mixed + self.tensors[f"{name}.bias"]).relu()
            layers[layer] = features
        return layers
