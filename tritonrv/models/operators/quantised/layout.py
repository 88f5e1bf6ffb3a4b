"""How a quantised matrix is packed. Its values, its scales and its zeros are each cut into the panels of `panels.py`.

At 4 bits, a byte holds the weights of two columns that are half a panel apart. The high nibble is signed, and the low
one has 8 added. Both meet the same activation, which is what lets `blockwise.py` leave the low nibble where it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from tritonrv.machine.target import Target
from tritonrv.models.operators import panels
from tritonrv.models.operators.operator import Tensor, ceil_divide
from tritonrv.models.operators.quantised.activations import RoundActivations
from tritonrv.models.operators.quantised.matrix import LEAST_INT4, Quantised


@dataclass(frozen=True)
class Layout:
    columns: int  # the outputs
    depth: int  # the inputs
    bits: int
    group: int
    block: int
    has_scales: bool
    has_zeros: bool
    width: int  # of a whole panel

    @staticmethod
    def of(matrix: Quantised, target: Target) -> "Layout":
        """The fp32 sums of a panel of integers take eight registers, since one row has all the registers to itself."""
        columns, depth = matrix.values.shape
        width = panels.panel_width(target) * (1 if matrix.bits == 16 else 2)
        has_scales, has_zeros = matrix.scales is not None, matrix.zeros is not None
        return Layout(columns, depth, matrix.bits, matrix.group, matrix.block, has_scales, has_zeros, width)

    @property
    def columns_a_lane(self) -> int:
        return 2 if self.bits == 4 else 1

    @property
    def padded_columns(self) -> int:
        return self.columns + -self.columns % self.columns_a_lane

    @property
    def groups(self) -> int:
        return int(ceil_divide(self.depth, self.group))

    def rounding(self, target: Target) -> RoundActivations:
        """What a linear layer does to its input. Products with 8-bit weights are too large to be summed in int16."""
        return RoundActivations(self.block, torch.float16 if self.bits == 8 and target.has("zvfh") else torch.int8)

    def panels(self) -> Iterator[panels.Panels]:
        return panels.panels_of(1, self.depth, self.padded_columns, self.width)

    def pack(self, matrix: Quantised) -> list[Tensor]:
        """Return the values, and then the scales and the zeros as far as there are any."""
        tensors = [each for each in (matrix.values, matrix.scales, matrix.zeros) if each is not None]
        values, *of_groups = (F.pad(each, (0, 0, 0, self.padded_columns - self.columns)) for each in tensors)
        if self.bits == 4:
            values = torch.cat([_two_to_a_byte(panel) for panel in values.split(self.width)])
        lanes = self.width // self.columns_a_lane
        # A short last block is read as a whole one, whose further activations are zeros. So it needs no padding of its
        # own: it runs into the next panel, and only the last panel must be followed by something.
        overrun = 0 if self.bits == 16 else -self.depth % self.block * min(lanes, len(values))
        return [F.pad(_in_panels(values, lanes), (0, overrun)), *(_in_panels(each, self.width) for each in of_groups)]

    def arguments(self, tensors: list[Tensor]) -> dict[str, Any]:
        """Take what `pack` gave from the start of the list, and return it as a kernel's arguments."""
        return {
            "values": tensors.pop(0),
            "scales": tensors.pop(0) if self.has_scales else None,
            "zeros": tensors.pop(0) if self.has_zeros else None,
            "COLUMNS": self.columns, "DEPTH": self.depth, "GROUP": self.group, "GROUPS": self.groups,
        }  # fmt: skip


def _two_to_a_byte(panel: Tensor) -> Tensor:
    low, high = panel.chunk(2)
    return 16 * high + (low - LEAST_INT4)


def _in_panels(by_column: Tensor, width: int) -> Tensor:
    return panels.pack(by_column[None, :, None, :], width)
