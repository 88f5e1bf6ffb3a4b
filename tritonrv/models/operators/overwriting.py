"""Writes new values over a part of a tensor, where it lies. That is how a cache of keys and values grows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, no_type_check

import triton
import triton.language as tl
from torch.multiprocessing.reductions import StorageWeakRef

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import Operator, Tensor, block_length, ceil_divide, with_four_axes

_MOST_ROWS, _MOST_COLUMNS = 64, 1024  # in a block


@dataclass(frozen=True)
class Overwrite(Operator):
    """Takes a tensor, a view of a part of it, and the new values of that part. They have up to four axes.

    To torch the result is a new tensor, so the caller must see to it that nothing else reads the old one.
    """

    is_in_place: ClassVar[bool] = True

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        whole, _, _ = tensors
        return [whole.new_empty_strided(whole.shape, whole.stride())]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (_, part, values), (whole,) = tensors, results
        assert StorageWeakRef(part.untyped_storage()) == StorageWeakRef(whole.untyped_storage())
        part, values = with_four_axes(part), with_four_axes(values.expand(part.shape))
        batch, planes, rows, columns = part.shape
        block_rows = block_length(rows, _MOST_ROWS)
        arguments = {
            "values": values, "part": part, "value_strides": values.stride(), "part_strides": part.stride(),
            "rows": rows, "columns": columns,
            "BLOCK_ROWS": block_rows, "BLOCK_COLUMNS": block_length(columns, _MOST_COLUMNS),
        }  # fmt: skip
        yield Call(overwrite, (ceil_divide(rows, block_rows), planes, batch), arguments)


@no_type_check
@triton.jit
def overwrite(
    values, part, value_strides, part_strides, rows, columns, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr
):
    """A program copies a block of rows."""
    plane, batch = tl.program_id(1), tl.program_id(2)
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    values += batch * value_strides[0] + plane * value_strides[1] + row * value_strides[2]
    part += batch * part_strides[0] + plane * part_strides[1] + row * part_strides[2]
    if columns == 1:  # The vectors must then run down the column.
        tl.store(part, tl.load(values, row < rows), row < rows)
    else:
        for start in range(0, columns, BLOCK_COLUMNS):
            column = start + tl.arange(0, BLOCK_COLUMNS)[None, :]
            inside = (row < rows) & (column < columns)
            tl.store(part + column * part_strides[3], tl.load(values + column * value_strides[3], inside), inside)
