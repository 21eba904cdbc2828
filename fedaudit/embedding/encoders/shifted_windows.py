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
    """Partition a grid of tokens into attention windows.

    Parameters
    ----------
    grid
        The number of tokens along each axis.
    nominal
        The size of a window along each axis. A shorter axis is one window.
    shifted
        Move the windows by half their size. Those at the far edge then wrap around, and hold tokens of zones that are
        not neighbours. A mask keeps the zones apart.
    most_tokens
        About how many tokens a group may have. None sets no limit.
    device
        Where the groups' tensors go.
    """
    spare_row = math.prod(grid)
    axes = [_along_axis(grid, axis, size, shifted) for axis, size in enumerate(nominal)]
    for parts in itertools.product(*axes):
        rows = torch.zeros(1, 1, dtype=torch.long)
        zones = torch.zeros(1, dtype=torch.long)
        for offsets, axis_zones in parts:
            rows = (rows[:, None, :, None] + offsets[None, :, None, :]).flatten(2).flatten(0, 1)
            zones = (zones[:, None] + axis_zones).flatten()
        mask = None
        if zones.any():
            mask = ((zones[:, None] != zones) * _ACROSS_ZONES).float().to(device)
        rows = rows.clamp(max=spare_row).to(device)
        windows_at_once = max(1, most_tokens // len(zones)) if most_tokens else len(rows)
        for group_rows in rows.split(windows_at_once):
            padding = (group_rows == spare_row).unsqueeze(-1)
            yield Group(group_rows, padding if padding.any() else None, mask)


def _along_axis(grid: Sequence[int], axis: int, size: int, shifted: bool) -> list[tuple[Tensor, Tensor]]:
    """The windows of one axis, in sets that have the same zones.

    Each set is a pair: what its (windows, tokens) add to a row number, and what its tokens add to a zone number.
    """
    length = grid[axis]
    window = min(length, size)
    shift = size // 2 if shifted and length > size else 0
    padded_length = math.ceil(length / window) * window
    positions = torch.arange(padded_length).roll(-shift).view(-1, window)
    stride = math.prod(grid[axis + 1 :])
    offsets = torch.where(positions < length, positions * stride, math.prod(grid))
    one_zone = torch.zeros(window, dtype=torch.long)
    if not shift:
        return [(offsets, one_zone)]
    # Only the last window wraps around. Each axis has its own bit of the zone number.
    two_zones = (torch.arange(window) >= window - shift).long() << axis
    return [(offsets[:-1], one_zone), (offsets[-1:], two_zones)]
