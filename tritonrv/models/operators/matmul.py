"""Matrix products: linear layers, pointwise convolutions, and products of two activations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import no_type_check

import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.epilogue import Epilogue, activate, first_sums
from tritonrv.models.operators.operator import Length, Operator, Tensor, block_length, ceil_divide, most
from tritonrv.models.operators.panels import Panels, panel_width, panels_of

_ROWS_OF_A_REGISTER_TILE = 7
_BLOCKS_OF_ROWS = 16  # These are enough for a few harts to get equal shares.
_MOST_BLOCK_ROWS = 896


@dataclass(frozen=True)
class Matmul(Operator):
    """Takes x of [batch, rows, depth], then the right operand, then what the epilogue needs.

    The right operand is [batch, depth, columns], or else flat if it is packed. It may have a narrower type than x.
    """

    epilogue: Epilogue = field(default_factory=Epilogue)
    packed_width: int = 0  # of the panels, if the right operand is packed
    packed_columns: int = 0
    transposes_result: bool = False  # The result is contiguous along its rows, as a channels-first image is.

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        x, right, *_ = tensors
        (batch, rows, _), columns = x.shape, self.packed_columns if self.packed_width else right.shape[2]
        return [x.new_empty(batch, columns, rows).mT if self.transposes_result else x.new_empty(batch, rows, columns)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (x, right, *extras), (out,) = tensors, results
        (batch, rows, depth), columns = x.shape, out.shape[2]
        epilogue, block = self.epilogue.arguments(extras), block_of_rows(rows)
        arguments = {
            "x": x, "right": right, "out": out, **epilogue, "rows": rows, "columns": columns, "depth": depth,
            "x_strides": x.stride(), "out_strides": out.stride(), "BLOCK_ROWS": block,
            "bias_stride": extras[0].stride(0) if self.epilogue.has_bias else None,
            "residual_strides": extras[-1].stride() if self.epilogue.has_residual else None,
        }  # fmt: skip

        def call(panels: Panels, right_strides: tuple[Length, ...], columns_done: Length) -> Call:
            own = {"first_column": panels.first_column, "first_weight": panels.first_weight, "PANEL": panels.width}
            grid = ceil_divide(rows, block), panels.number, batch
            multiply_adds = batch * rows * depth * columns_done
            return Call(
                matmul,
                grid,
                arguments | own | {"right_strides": right_strides},
                multiply_adds,
                continues=panels.first_column > 0,
            )

        if self.packed_width:
            for panels in panels_of(1, depth, columns, self.packed_width):
                yield call(panels, (0, depth * panels.width, panels.width, 1), panels.number * panels.width)
        else:
            width = block_length(columns, panel_width(target))
            along_batch, along_depth, along_columns = right.stride()
            strides = along_batch, width * along_columns, along_depth, along_columns
            yield call(Panels(0, width, ceil_divide(columns, width), 0), strides, columns)


def block_of_rows(rows: Length) -> int:
    tiles = ceil_divide(most(rows), _BLOCKS_OF_ROWS * _ROWS_OF_A_REGISTER_TILE)
    return max(min(tiles * _ROWS_OF_A_REGISTER_TILE, most(rows), _MOST_BLOCK_ROWS), 1)


@no_type_check
@triton.jit
def matmul(
    x, right, out, bias, residual, activation, rows, columns, depth, first_column, first_weight,
    x_strides, right_strides, out_strides, bias_stride, residual_strides,
    BLOCK_ROWS: tl.constexpr, PANEL: tl.constexpr,
):  # fmt: skip
    """`right_strides` are those of the batch, the panels, K, and the columns within a panel."""
    panel, batch = tl.program_id(1), tl.program_id(2)
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    in_panel = tl.arange(0, PANEL)[None, :]
    column = first_column + panel * PANEL + in_panel
    x += batch * x_strides[0] + row * x_strides[1]
    right += first_weight + batch * right_strides[0] + panel * right_strides[1] + in_panel * right_strides[3]

    sums = first_sums(
        out, bias, column if bias is None else column * bias_stride, column < columns, (BLOCK_ROWS, PANEL)
    )
    for start in range(0, depth, 32):
        k = start + tl.arange(0, 32)
        left_block = tl.load(x + k[None, :] * x_strides[2], (row < rows) & (k[None, :] < depth), other=0)
        right_block = tl.load(right + k[:, None] * right_strides[2], (k[:, None] < depth) & (column < columns), other=0)
        sums = tl.dot(left_block, right_block.to(left_block.dtype), sums, out_dtype=sums.dtype)

    inside = (row < rows) & (column < columns)
    if residual is not None:
        offsets = batch * residual_strides[0] + row * residual_strides[1] + column * residual_strides[2]
        sums += tl.load(residual + offsets, inside)
    offsets = batch * out_strides[0] + row * out_strides[1] + column * out_strides[2]
    tl.store(out + offsets, activate(sums, activation), inside)
