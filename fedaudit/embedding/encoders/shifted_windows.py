"""Which tokens attend to each other in a Swin block, worked out once as lists of row numbers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# The official penalty. It is not −∞, and with large scores the difference shows.
_ACROSS_ZONES = -100.0


@dataclass(frozen=True)
class Group:
    """Attention windows that share one mask."""

    rows: Tensor
    """(windows, tokens): rows of the flattened grid. Padding points at one spare row after the last."""
    padding: Tensor | None
    """(windows, tokens, 1): true for padding."""
    mask: Tensor | None
    """(tokens, tokens): added to the scores."""


def window_groups(
    grid: Sequence[int], nominal: Sequence[int], shifted: bool, most_tokens: int | None, device: torch.device
) -> Iterator[Group]:
    """Partition a grid into windows, in groups of about ``most_tokens`` tokens or fewer."""
    spare = math.prod(grid)
    axes = []
    for axis, (length, size) in enumerate(zip(grid, nominal, strict=True)):
        window, shift = min(length, size), size // 2 if shifted and length > size else 0
        position = torch.arange(math.ceil(length / window) * window).roll(-shift).view(-1, window)
        offset = torch.where(position < length, position * math.prod(grid[axis + 1 :]), spare)
        whole = torch.zeros(window, dtype=torch.long)
        # Only the last window of a shifted axis wraps around, and so holds two zones.
        wrapped = (torch.arange(window) >= window - shift).long() << axis
        axes.append([(offset[:-1], whole), (offset[-1:], wrapped)] if shift else [(offset, whole)])
    for parts in itertools.product(*axes):
        rows, zones = torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, dtype=torch.long)
        for offset, zone in parts:
            rows = (rows[:, None, :, None] + offset[None, :, None, :]).flatten(2).flatten(0, 1)
            zones = (zones[:, None] + zone).flatten()
        mask = ((zones[:, None] != zones) * _ACROSS_ZONES).float().to(device) if zones.any() else None
        rows = rows.clamp(max=spare).to(device)
        for some in rows.split(max(1, most_tokens // len(zones)) if most_tokens else len(rows)):
            padding = (some == spare).unsqueeze(-1)
            yield Group(some, padding if padding.any() else None, mask)
