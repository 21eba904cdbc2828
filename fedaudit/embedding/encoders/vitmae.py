"""BrainLM's ViT-MAE models: vision transformers that read a recording as a picture."""

import math
from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, PositiveInt
from torch import Tensor
from torch.nn import functional

from fedaudit.embedding.encoders.encoder import Array
from fedaudit.embedding.encoders.network import attend
from fedaudit.embedding.encoders.regions import RegionNetwork, TransformerConfig
from fedaudit.embedding.encoders.weights import Slot, Tensors, linear
from fedaudit.errors import InputError

_PATCHES = "vit.embeddings.patch_embeddings.projection"
_POSITIONS = "vit.embeddings.position_embeddings"
# These three are constants of the official code. The checkpoints do not record them.
_FRAMES = 200
_DIVISOR = 5.6430855
_MARGIN = -1.0


class ViTMAEConfig(TransformerConfig):
    model_type: Literal["vit_mae"] = "vit_mae"
    image_size: Annotated[
        tuple[PositiveInt, PositiveInt],
        BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size),
    ]
    patch_size: PositiveInt
    num_channels: PositiveInt
    qkv_bias: bool

    def slots(self) -> dict[str, Slot]:
        width = self.hidden_size
        patch = self.patch_size
        tokens = 1 + math.prod(side // patch for side in self.image_size)
        return (
            self.common_slots("attention.attention", ("layernorm_before", "layernorm_after"), self.qkv_bias)
            | linear(_PATCHES, width, self.num_channels, patch, patch)
            | {_POSITIONS: Slot((1, tokens, width), 0.2)}
        )


class ViTMAE(RegionNetwork):
    def __init__(self, config: ViTMAEConfig, tensors: Tensors, device: torch.device, coordinates: Array) -> None:
        self.size = config.image_size
        rows, columns = self.size
        if len(coordinates) > rows:
            raise InputError(
                f"The model's picture has room for {rows} regions, not {len(coordinates)}. "
                "Use the A424 atlas, or the model old_13M."
            )
        super().__init__(config, tensors, device, coordinates, min(_FRAMES, columns), step=1)
        self.patch = config.patch_size
        # Many regions share a Y coordinate, so the sort must be stable.
        self.back_to_front = self.coordinates[:, 1].argsort(stable=True).to(device)
        # All colour channels hold the same picture.
        self.kernel = self.tensors[f"{_PATCHES}.weight"].sum(dim=1, keepdim=True)

    def forward(self, windows: Tensor) -> Tensor:
        picture = windows.float().mT[:, None, self.back_to_front] / _DIVISOR
        spare_rows = self.size[0] - picture.shape[2]
        spare_columns = self.size[1] - picture.shape[3]
        left = spare_columns // 2
        top = spare_rows // 2
        margins = (left, spare_columns - left, top, spare_rows - top)
        picture = functional.pad(picture, margins, value=_MARGIN)
        patches = functional.conv2d(picture, self.kernel, self.tensors[f"{_PATCHES}.bias"], self.patch)
        cls = self.tensors["vit.embeddings.cls_token"].expand(len(windows), -1, -1)
        h = torch.cat([cls, patches.flatten(2).mT], dim=1) + self.tensors[_POSITIONS]
        for layer in self.layers:
            # Only CLS is read at the end, so the last layer updates no other row.
            rows = 1 if layer == self.layers[-1] else h.shape[1]
            h = self._layer(layer, h, rows)
        return self.norm("vit.layernorm", h[:, 0])

    def _layer(self, layer: str, h: Tensor, rows: int) -> Tensor:
        name = f"{layer}.attention.attention"
        x = self.norm(f"{layer}.layernorm_before", h)
        query = self.linear(f"{name}.query", x[:, :rows])
        mixed = attend(query, self.linear(f"{name}.key", x), self.linear(f"{name}.value", x), self.heads)
        h = self.linear(f"{layer}.attention.output.dense", mixed).add_(h[:, :rows])
        x = self.norm(f"{layer}.layernorm_after", h)
        return self.mlp(f"{layer}.intermediate.dense", f"{layer}.output.dense", x).add_(h)
