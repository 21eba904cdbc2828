"""SwiFT: a Swin transformer over space and time. The embedding is the mean of its last stage's tokens."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from fedaudit.embedding.encoders.encoder import Array, Input, Scan
from fedaudit.embedding.encoders.network import Network, attend
from fedaudit.embedding.encoders.shifted_windows import Group, window_groups
from fedaudit.embedding.encoders.threads import workers
from fedaudit.embedding.encoders.volumes import CUBE, cube_windows
from fedaudit.embedding.encoders.weights import Architecture, Slot, Tensors, linear, norm
from fedaudit.errors import InputError

_PATCHES = "model.patch_embed.fc"
# A CPU takes a block in pieces: enough for several cores, and small enough to stay in a core's cache.
_CPU_PIECES = 8
_CPU_TOKENS = 2048

XYZT = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]


class SwiFTConfig(Architecture):
    # The backbone is ``model``. All that lies beside it is a head, whatever its name.
    unused: ClassVar[str] = r"model\.(norm|head)\..*|(?!model\.).*"

    img_size: XYZT
    in_chans: Literal[1]
    patch_size: tuple[PositiveInt, PositiveInt, PositiveInt, Literal[1]]
    embed_dim: PositiveInt
    c_multiplier: PositiveInt
    depths: tuple[PositiveInt, ...] = Field(min_length=1)
    num_heads: tuple[PositiveInt, ...]
    first_window_size: XYZT
    window_size: XYZT
    last_layer_full_MSA: bool

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        stages = len(self.depths)
        if len(self.num_heads) < stages or any(self.width(i) % self.num_heads[i] for i in range(stages)):
            widths = tuple(map(self.width, range(stages)))
            raise ValueError(f"num_heads {self.num_heads} must divide the stages' widths {widths}")
        shrinkage = 2 ** (stages - 1)
        if any(self.img_size[axis] % (self.patch_size[axis] * shrinkage) for axis in range(3)):
            raise ValueError(
                f"img_size {self.img_size} in patches of {self.patch_size} cannot halve {stages - 1} times"
            )
        return self

    def width(self, stage: int) -> int:
        return self.embed_dim * self.c_multiplier**stage

    def grid(self, stage: int) -> tuple[int, ...]:
        """The number of tokens along x, y and z. Each stage halves them."""
        return tuple(self.img_size[axis] // self.patch_size[axis] // 2**stage for axis in range(3))

    def slots(self) -> dict[str, Slot]:
        slots = linear(_PATCHES, self.embed_dim, math.prod(self.patch_size))
        for stage, depth in enumerate(self.depths):
            width = self.width(stage)
            layer = f"model.layers.{stage}"
            slots[f"model.pos_embeds.{stage}.pos_embed"] = Slot((1, width, *self.grid(stage), 1), 0.2)
            slots[f"model.pos_embeds.{stage}.time_embed"] = Slot((1, width, 1, 1, 1, self.img_size[3]), 0.2)
            for index in range(depth):
                block = f"{layer}.blocks.{index}"
                slots |= norm(f"{block}.norm1", width) | norm(f"{block}.norm2", width)
                slots |= linear(f"{block}.attn.qkv", 3 * width, width)
                slots |= linear(f"{block}.attn.proj", width, width)
                slots |= linear(f"{block}.mlp.linear1", 4 * width, width)
                slots |= linear(f"{block}.mlp.linear2", width, 4 * width)
            if stage + 1 < len(self.depths):
                slots |= norm(f"{layer}.downsample.norm", 8 * width)
                slots |= linear(f"{layer}.downsample.reduction", self.width(stage + 1), 8 * width, bias=False)
        return slots


class SwiFT(Network):
    """Windows are (frames, x, y, z), and tokens keep that order of axes."""

    input: Input = "volume"

    def __init__(self, config: SwiFTConfig, tensors: Tensors, device: torch.device) -> None:
        super().__init__(config, tensors, device, eps=1e-5)
        self.config = config
        self.last = len(config.depths) - 1
        self.width = config.width(self.last)
        self.groups: dict[tuple[int, int, bool], list[Group]] = {}
        self.fingerprint["windows"] = f"{config.img_size[3]} frames, consecutive; z-scored over the scan"

    def windows(self, scan: Scan) -> Iterator[Array]:
        if self.config.img_size[:3] != CUBE:
            raise InputError(
                f"This checkpoint reads volumes of {self.config.img_size[:3]}, but scans are prepared as "
                f"{CUBE}. Use the contrastive checkpoint."
            )
        return cube_windows(scan, self.config.img_size[3])

    def forward(self, windows: Tensor) -> Tensor:
        if not windows.is_cpu:
            return self._stages(self._patches(windows), map)
        with workers() as pool:
            frames = pool.map(self._patches, windows.split(1, dim=1))
            return self._stages(torch.cat(list(frames), dim=1), pool.map)

    def _patches(self, windows: Tensor) -> Tensor:
        patch_x, patch_y, patch_z, _ = self.config.patch_size
        # With a patch's x slices as channels this is a 2D convolution, and the input is never rearranged.
        slabs = windows.float().reshape(-1, patch_x, *windows.shape[3:])
        kernel = self.tensors[f"{_PATCHES}.weight"].view(-1, patch_x, patch_y, patch_z)
        h = functional.conv2d(slabs, kernel, self.tensors[f"{_PATCHES}.bias"], stride=(patch_y, patch_z))
        return h.unflatten(0, (*windows.shape[:2], -1)).movedim(3, -1).contiguous()

    def _stages(self, h: Tensor, map_groups: Callable[..., Iterator[None]]) -> Tensor:
        """Run all stages. ``map_groups`` is ``map``, or that of a pool of threads."""
        frames = h.shape[1]
        for stage, depth in enumerate(self.config.depths):
            place = self.tensors[f"model.pos_embeds.{stage}.pos_embed"].transpose(1, -1).contiguous()
            time = self.tensors[f"model.pos_embeds.{stage}.time_embed"].transpose(1, -1).contiguous()
            # One spare row receives the results for padding.
            rows = h.new_zeros(len(h), h.shape[1:-1].numel() + 1, h.shape[-1])
            h = torch.add(h, place, out=rows[:, :-1].view(h.shape)).add_(time[:, :frames])
            for index in range(depth):
                block = f"model.layers.{stage}.blocks.{index}"
                update = partial(self._block, block, self.config.num_heads[stage], rows)
                list(map_groups(update, self._groups(stage, frames, shifted=index % 2 == 1)))
            if stage < self.last:
                h = self._merge(stage, h)
        return h.flatten(1, -2).mean(dim=1)

    def _block(self, block: str, heads: int, rows: Tensor, group: Group) -> None:
        """Update a group's rows in place. Gathering them stands in for padding, rolling and partitioning."""
        h = rows.index_select(1, group.rows.flatten()).unflatten(1, group.rows.shape)
        x = self.norm(f"{block}.norm1", h)
        if group.padding is not None:
            x.masked_fill_(group.padding, 0)
        query, key, value = self.linear(f"{block}.attn.qkv", x.flatten(0, 1)).chunk(3, dim=-1)
        h += self.linear(f"{block}.attn.proj", attend(query, key, value, heads, group.mask)).view(h.shape)
        h += self.mlp(f"{block}.mlp.linear1", f"{block}.mlp.linear2", self.norm(f"{block}.norm2", h))
        rows.index_copy_(1, group.rows.flatten(), h.flatten(1, 2))

    def _groups(self, stage: int, frames: int, shifted: bool) -> list[Group]:
        key = (stage, frames, shifted)
        if key not in self.groups:
            self.groups[key] = self._partition(stage, frames, shifted)
        return self.groups[key]

    def _partition(self, stage: int, frames: int, shifted: bool) -> list[Group]:
        config = self.config
        grid = config.grid(stage)
        *space, time = config.window_size if stage else config.first_window_size
        if stage == self.last and config.last_layer_full_MSA:
            space = list(grid)
            time = config.window_size[3]
            shifted = False
        most_tokens = None
        if self.device.type == "cpu":
            tokens = frames * math.prod(grid)
            most_tokens = min(_CPU_TOKENS, max(_CPU_TOKENS, tokens) // _CPU_PIECES)
        return list(window_groups((frames, *grid), (time, *space), shifted, most_tokens, self.device))

    def _merge(self, stage: int, h: Tensor) -> Tensor:
        """Join each 2 × 2 × 2 block of tokens into one token of the next stage."""
        batch, frames, x, y, z, width = h.shape
        octants = h.reshape(batch, frames, x // 2, 2, y // 2, 2, z // 2, 2, width)
        joined = octants.permute(0, 1, 2, 4, 6, 3, 5, 7, 8).flatten(5)
        name = f"model.layers.{stage}.downsample"
        return self.linear(f"{name}.reduction", self.norm(f"{name}.norm", joined))
