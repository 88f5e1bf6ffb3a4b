"""How a quantised matrix is packed. Its values, its scales and its zeros are each cut into the panels of `panels.py`.

At 4 bits, a byte holds the weights of two columns that are half a panel apart. The high nibble is signed, and the low
one has 8 added. Both meet the same activation, which is what lets `blockwise.py` leave the low nibble where it is.

For a dot or a matrix instruction, the bytes of a column stay together for each *step* along K that it takes. A matrix
instruction of n rows also has each step in n *shares*: the last column of every n, then the one before it, and so on.
That is the order in which a single row meets them, as `tiles.py` shows. Such layouts are padded to whole tiles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from tritonrv.machine.dot_instructions import DotInstruction, best_dot_instruction
from tritonrv.machine.target import Target
from tritonrv.models.operators import panels
from tritonrv.models.operators.operator import Tensor, ceil_divide
from tritonrv.models.operators.quantised.activations import RoundActivations
from tritonrv.models.operators.quantised.matrix import LEAST_INT4, Quantised
from tritonrv.models.operators.quantised.tiles import TiledActivations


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
    instruction: DotInstruction | None  # the one that it is packed for
    sums_in_fp16: bool  # Plain RVV sums 8-bit weights in fp16 if it can, since their products overflow int16.

    @staticmethod
    def of(matrix: Quantised, target: Target, dtype: Any) -> "Layout":
        """`dtype` is that of the layer's result.

        The fp32 sums of a panel of integers take eight registers, since one row has all the registers to itself.
        """
        columns, depth = matrix.values.shape
        width = panels.panel_width(target) * (1 if matrix.bits == 16 else 2)
        instruction = best_dot_instruction(target)
        is_scalar_code = dtype == torch.float64 and not target.fp64_vectors
        if matrix.bits == 16 or is_scalar_code or (instruction and matrix.block % instruction.depth):
            instruction = None
        sums_in_fp16 = matrix.bits == 8 and target.has("zvfh") and not instruction
        return Layout(
            columns, depth, matrix.bits, matrix.group, matrix.block,
            matrix.scales is not None, matrix.zeros is not None, width, instruction, sums_in_fp16,
        )  # fmt: skip

    @property
    def side(self) -> int:
        """The instruction's rows, and so the shares of each step."""
        return self.instruction.rows if self.instruction else 1

    @property
    def step(self) -> int:
        return self.instruction.depth if self.instruction else 1

    @property
    def columns_a_lane(self) -> int:
        return 2 if self.bits == 4 else 1

    @property
    def padded_columns(self) -> int:
        """Each share holds pairs of whole tiles. With a dot instruction, a vector needs more than one lane."""
        unit = 2 * self.side * self.side if self.side > 1 else self.columns_a_lane * (2 if self.instruction else 1)
        return self.columns + -self.columns % unit

    @property
    def padded_depth(self) -> int:
        return self.depth + -self.depth % self.block if self.instruction else self.depth

    @property
    def groups(self) -> int:
        return int(ceil_divide(self.depth, self.group))

    @property
    def rounding(self) -> RoundActivations:
        """What a linear layer does to its input."""
        if self.side > 1:
            return TiledActivations(self.block, torch.int8, self.side, self.step)
        return RoundActivations(self.block, torch.float16 if self.sums_in_fp16 else torch.int8)

    def panels(self) -> Iterator[panels.Panels]:
        return panels.panels_of(1, self.depth, self.padded_columns, self.width)

    def pack(self, matrix: Quantised) -> list[Tensor]:
        """Return the values, and then the scales and the zeros as far as there are any."""
        tensors = [each for each in (matrix.values, matrix.scales, matrix.zeros) if each is not None]
        values, *of_groups = (F.pad(each, (0, 0, 0, self.padded_columns - self.columns)) for each in tensors)
        if self.bits == 4:
            values = torch.cat([_two_to_a_byte(panel) for panel in values.split(self.width)])
        lanes = self.width // self.columns_a_lane
        packed_groups = [_in_panels(each, self.width) for each in of_groups]
        if self.instruction:
            whole_blocks = F.pad(values, (0, self.padded_depth - self.depth))
            return [torch.cat([self._in_steps(panel) for panel in whole_blocks.split(lanes)]), *packed_groups]
        # A short last block is read as a whole one, whose further activations are zeros. So it needs no padding of its
        # own: it runs into the next panel, and only the last panel must be followed by something.
        overrun = 0 if self.bits == 16 else -self.depth % self.block * min(lanes, len(values))
        return [F.pad(_in_panels(values, lanes), (0, overrun)), *packed_groups]

    def _in_steps(self, panel: Tensor) -> Tensor:
        by_share = panel.reshape(-1, self.side, self.padded_depth // self.step, self.step).flip(1)
        return by_share.permute(2, 1, 0, 3).flatten()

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
