"""What the BrainLM models share: transformer settings, and windows of region time series."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt, model_validator

from fedaudit.embedding.encoders.encoder import Array, Input, Scan
from fedaudit.embedding.encoders.network import Network
from fedaudit.embedding.encoders.threads import one_thread
from fedaudit.embedding.encoders.weights import Architecture, Slot, Tensors, digest, linear, norm
from fedaudit.errors import InputError

# The operations of a model this narrow are too short to share between threads.
_NARROW = 128


class TransformerConfig(Architecture):
    unused: ClassVar[str] = r"decoder\..*"

    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    intermediate_size: PositiveInt
    layer_norm_eps: PositiveFloat
    hidden_act: Literal["gelu"]

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"{self.num_attention_heads} heads do not divide the width {self.hidden_size}")
        return self

    @property
    def layers(self) -> list[str]:
        return [f"vit.encoder.layer.{index}" for index in range(self.num_hidden_layers)]

    def common_slots(self, attention: str, norms: tuple[str, str], qkv_bias: bool = True) -> dict[str, Slot]:
        width = self.hidden_size
        slots = {"vit.embeddings.cls_token": Slot((1, 1, width), 0.5)} | norm("vit.layernorm", width)
        for layer in self.layers:
            for part in ("query", "key", "value"):
                slots |= linear(f"{layer}.{attention}.{part}", width, width, bias=qkv_bias)
            for name in norms:
                slots |= norm(f"{layer}.{name}", width)
            slots |= linear(f"{layer}.attention.output.dense", width, width)
            slots |= linear(f"{layer}.intermediate.dense", self.intermediate_size, width)
            slots |= linear(f"{layer}.output.dense", width, self.intermediate_size)
        return slots


class RegionNetwork(Network):
    """A model of (frames, regions) windows. A shorter scan is one window, in multiples of ``step`` frames."""

    input: Input = "regions"

    def __init__(
        self,
        config: TransformerConfig,
        tensors: Tensors,
        device: torch.device,
        coordinates: Array,
        frames: int,
        step: int,
    ) -> None:
        super().__init__(config, tensors, device, config.layer_norm_eps)
        self.width = config.hidden_size
        self.heads = config.num_attention_heads
        self.layers = config.layers
        self.coordinates = torch.tensor(coordinates, dtype=torch.float32)
        self.frames = frames
        self.step = step
        self.fingerprint |= {
            "coordinates": digest({"coordinates": self.coordinates}),
            "windows": f"{frames} frames, consecutive; a shorter scan in multiples of {step}",
        }

    def encode(self, windows: Array) -> Array:
        with one_thread() if self.width <= _NARROW else nullcontext():
            return super().encode(windows)

    def windows(self, scan: Scan) -> Iterator[Array]:
        if tuple(scan.shape[1:]) != (len(self.coordinates),):
            raise InputError(
                f"The time series have the shape {scan.shape}, not (frames, {len(self.coordinates)}). "
                "Give one column for each region that has coordinates."
            )
        length = min(self.frames, len(scan) - len(scan) % self.step)
        if not length:
            raise InputError(
                f"The scan has {len(scan)} frames, and the model needs at least {self.step}. Leave it out."
            )
        for start in range(0, len(scan) - length + 1, length):
            window = np.array(scan[start : start + length], np.float32)
            if not np.isfinite(window).all():
                raise InputError("The time series hold NaN or infinite values. Check how they were made.")
            yield window
