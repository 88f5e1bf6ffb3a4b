"""The layout of packed weights. A matrix of K by N is cut into *panels* of a few columns, and each is contiguous.

A microkernel then reads a panel from start to end, and the compiler has nothing to pack at run time. The columns that
are left over make one narrower panel, which gets a launch of its own and needs no padding.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from tritonrv.machine.target import Target
from tritonrv.models.operators.copying import dense
from tritonrv.models.operators.operator import Tensor

_PANEL_REGISTERS = 4  # Seven rows of such sums fill the registers, which is the cheapest register tile.


class Panels(NamedTuple):
    """Some panels of one width, which lie one after another, group by group."""

    first_column: int
    width: int
    number: int  # in each group
    first_weight: int


def panel_width(target: Target) -> int:
    return _PANEL_REGISTERS * target.vlen // 32


def panels_of(groups: int, depth: int, columns: int, width: int) -> Iterator[Panels]:
    whole, rest = divmod(columns, width)
    if whole:
        yield Panels(0, width, whole, 0)
    if rest:
        yield Panels(whole * width, rest, 1, groups * depth * whole * width)


def pack(weights: Tensor, width: int) -> Tensor:
    """Lay out weights of the shape [groups, columns, taps, channels], whose last two axes are K, as one flat tensor."""
    groups, columns, taps, channels = weights.shape
    parts = []
    for panels in panels_of(groups, taps * channels, columns, width):
        part = weights.narrow(1, panels.first_column, panels.number * panels.width)
        by_panel = part.reshape(groups * panels.number, panels.width, taps, channels)
        parts.append(dense(by_panel.permute(0, 2, 3, 1)).flatten())
    return torch.cat(parts) if len(parts) > 1 else parts[0]
