"""BrainLM ``old_13M``: a post-norm transformer over patches of each region's time series."""

import hashlib
import math
from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from fedaudit.embedding.encoders.encoder import Array
from fedaudit.embedding.encoders.network import attend
from fedaudit.embedding.encoders.regions import RegionNetwork, TransformerConfig
from fedaudit.embedding.encoders.weights import Slot, Tensors, linear

_SIGNAL = "vit.embeddings.signal_embedding_projection"
_PLACE = "vit.embeddings.xyz_embedding_projection"
_TIME = "vit.embeddings.pos_embedding.pe"
_TIME_ROWS = 5000
# The spread of MNI coordinates. Untrained weights undo it, or place would drown the signal.
_MILLIMETRES = 40


class BrainLMConfig(TransformerConfig):
    model_type: Literal["brainlm_mae"] = "brainlm_mae"
    num_timepoints_per_voxel: PositiveInt
    timepoint_patching_size: PositiveInt
    conv_kernel_size: PositiveInt
    num_landmarks: PositiveInt
    segment_means_seq_len: PositiveInt

    @model_validator(mode="after")
    def _can_be_computed(self) -> Self:
        if self.num_landmarks != self.segment_means_seq_len:
            raise ValueError(
                f"num_landmarks ({self.num_landmarks}) and segment_means_seq_len "
                f"({self.segment_means_seq_len}) must be equal: only exact attention is implemented"
            )
        if self.conv_kernel_size % 2 == 0:
            raise ValueError(f"conv_kernel_size must be odd, not {self.conv_kernel_size}")
        if self.num_timepoints_per_voxel % self.timepoint_patching_size:
            raise ValueError(
                f"patches of {self.timepoint_patching_size} frames do not divide "
                f"a window of {self.num_timepoints_per_voxel}"
            )
        return self

    def slots(self) -> dict[str, Slot]:
        width = self.hidden_size
        taps = self.conv_kernel_size
        kernel = Slot((self.num_attention_heads, 1, taps, 1), 1 / math.sqrt(taps))
        return (
            self.common_slots("attention.self", ("attention.output.LayerNorm", "output.LayerNorm"))
            | linear(_SIGNAL, width, self.timepoint_patching_size)
            | linear(_PLACE, width, 3, gain=1 / _MILLIMETRES)
            | {_TIME: Slot((_TIME_ROWS, width), 0.7)}
            | {f"{layer}.attention.self.conv.weight": kernel for layer in self.layers}
        )


def token_order(kind: Literal["shuffled", "natural"], count: int) -> list[int]:
    """Token numbers, region × patches + patch, in the order that the model reads them.

    The shuffle sorts them by the SHA-256 of their decimal digits, so it is the same everywhere.
    """
    if kind == "natural":
        return list(range(count))
    return sorted(range(count), key=lambda token: hashlib.sha256(b"%d" % token).digest())


@dataclass(frozen=True)
class _FoldedAttention:
    """The embedding and the first attention, folded together for windows of one length.

    A token is a linear function of a short code: its patch of signal, its three coordinates, and a
    one-hot vector for its time or for being CLS. Nothing is normalised before the first attention, so
    its queries, keys and values are linear in the code too, and it can run on codes, which at the
    published size have 40 channels to a head's 128.
    """

    order: Tensor
    """Token numbers, in the order that the model reads them."""
    context: Tensor
    """(1 + tokens, code − patch): the part of the codes that does not depend on the scan."""
    query: Tensor
    """(code, heads × code): from a code to queries whose keys are the codes themselves."""
    output: Tensor
    """(width, code + heads × code): from a code and its mixtures to the first residual sum."""


class BrainLM(RegionNetwork):
    def __init__(
        self,
        config: BrainLMConfig,
        tensors: Tensors,
        device: torch.device,
        coordinates: Array,
        order: Literal["shuffled", "natural"],
    ) -> None:
        frames = config.num_timepoints_per_voxel
        patch = config.timepoint_patching_size
        super().__init__(config, tensors, device, coordinates, frames, patch)
        self.order = order
        self.reach = config.conv_kernel_size // 2
        self.folded: dict[int, _FoldedAttention] = {}
        self.fingerprint["token_order"] = order

    def forward(self, windows: Tensor) -> Tensor:
        h = self._feed_forward(self.layers[0], self._first_attention(windows.float()))
        for layer in self.layers[1:]:
            # Only CLS is read at the end, so the last layer updates no other row.
            rows = 1 if layer == self.layers[-1] else h.shape[1]
            h = self._feed_forward(layer, self._attention(layer, h, rows))
        return self.norm("vit.layernorm", h[:, 0])

    def _attention(self, layer: str, h: Tensor, rows: int) -> Tensor:
        query = self.linear(f"{layer}.attention.self.query", h[:, :rows])
        key = self.linear(f"{layer}.attention.self.key", h)
        value = self.linear(f"{layer}.attention.self.value", h)
        mixed = attend(query, key, value, self.heads)
        mixed += self._convolve(layer, value[:, : rows + self.reach])[:, :rows]
        return self.linear(f"{layer}.attention.output.dense", mixed).add_(h[:, :rows])

    def _feed_forward(self, layer: str, residual: Tensor) -> Tensor:
        h = self.norm(f"{layer}.attention.output.LayerNorm", residual)
        update = self.mlp(f"{layer}.intermediate.dense", f"{layer}.output.dense", h)
        return self.norm(f"{layer}.output.LayerNorm", update.add_(h))

    def _convolve(self, layer: str, value: Tensor) -> Tensor:
        """Filter each head's channels along the sequence."""
        channels = value.shape[-1]
        kernel = self.tensors[f"{layer}.attention.self.conv.weight"]
        kernel = kernel.repeat_interleave(channels // self.heads, dim=0)
        # As a depthwise filter over channels-last memory, it vectorises and needs no copy.
        image = value.unsqueeze(2).permute(0, 3, 1, 2)
        return functional.conv2d(image, kernel, padding=(self.reach, 0), groups=channels).squeeze(3).mT

    def _first_attention(self, windows: Tensor) -> Tensor:
        patches = windows.shape[1] // self.step
        if patches not in self.folded:
            self.folded[patches] = self._fold(patches)
        folded = self.folded[patches]
        layer = self.layers[0]
        signal = windows.mT.reshape(len(windows), -1, self.step)[:, folded.order]
        signal = functional.pad(signal, (0, 0, 1, 0))
        code = torch.cat([signal, folded.context.expand(len(windows), -1, -1)], dim=-1)
        copies = code.repeat(1, 1, self.heads)
        mixed = attend(code @ folded.query, copies, copies, self.heads) + self._convolve(layer, copies)
        bias = self.tensors[f"{layer}.attention.output.dense.bias"]
        return functional.linear(torch.cat([code, mixed], dim=-1), folded.output, bias)

    def _fold(self, patches: int) -> _FoldedAttention:
        """Multiply the weights out, in double precision, for windows of so many patches in time."""

        def stored(name: str) -> Tensor:
            return self.tensors[name].cpu().double()

        order = torch.tensor(token_order(self.order, len(self.coordinates) * patches))
        times = stored(_TIME)[:patches] + stored(f"{_SIGNAL}.bias") + stored(f"{_PLACE}.bias")
        maps = [stored(f"{_SIGNAL}.weight").T, stored(f"{_PLACE}.weight").T]
        basis = torch.cat([*maps, times, stored("vit.embeddings.cls_token")[0]])
        one_hot = slice(self.step + 3, len(basis))
        # Fused attention kernels want a multiple of 8 channels.
        basis = functional.pad(basis, (0, 0, 0, -len(basis) % 8))

        context = torch.zeros(1 + len(order), len(basis) - self.step)
        context[0, 3 + patches] = 1
        context[1:, :3] = self.coordinates[order // patches]
        context[1:, 3 : 3 + patches] = functional.one_hot(order % patches, patches)

        def projected(part: str) -> Tensor:
            name = f"{self.layers[0]}.attention.self.{part}"
            rows = basis @ stored(f"{name}.weight").T
            # Every code has exactly one of these entries set, so they can carry the bias.
            rows[one_hot] += stored(f"{name}.bias")
            return rows.unflatten(1, (self.heads, -1))

        # Attention will divide by the root of the code's width, where the model divides by the head's.
        rescale = math.sqrt(len(basis) * self.heads / self.width)
        query = torch.einsum("ahd,bhd->ahb", projected("query"), projected("key")).flatten(1) * rescale
        dense = stored(f"{self.layers[0]}.attention.output.dense.weight").unflatten(1, (self.heads, -1))
        mixtures = torch.einsum("whd,ahd->wha", dense, projected("value")).flatten(1)
        output = torch.cat([basis.T, mixtures], dim=1)
        return _FoldedAttention(
            order=order.to(self.device),
            context=context.float().to(self.device),
            query=query.float().to(self.device),
            output=output.float().to(self.device),
        )
