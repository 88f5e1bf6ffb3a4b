"""Looks rows up in a quantised matrix. A row of the table is a column of a panel, so it is read with a stride."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, no_type_check

import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import Operator, Tensor, block_length, ceil_divide
from tritonrv.models.operators.quantised.layout import Layout

_LONGEST_BLOCK = 4096


@dataclass(frozen=True)
class QuantisedEmbedding(Operator):
    """Takes a vector of indices, and then the packed matrix."""

    layout: Layout
    dtype: Any  # of the result

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        indices, *_ = tensors
        return [indices.new_empty(indices.shape[0], self.layout.depth, dtype=self.dtype)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (indices, *packed), (out,), layout = tensors, results, self.layout
        block = block_length(layout.depth, _LONGEST_BLOCK)
        arguments = {
            "indices": indices, "index_stride": indices.stride(0), "out": out, **layout.arguments(packed),
            "PADDED_COLUMNS": layout.padded_columns, "BITS": layout.bits, "PANEL": layout.width, "BLOCK": block,
            "PADDED_DEPTH": layout.padded_depth, "SIDE": layout.side, "STEP": layout.step,
        }  # fmt: skip
        yield Call(embedding, (ceil_divide(layout.depth, block), indices.shape[0], 1), arguments, checks_asserts=True)


@no_type_check
@triton.jit
def embedding(
    indices, index_stride, values, scales, zeros, out,
    COLUMNS: tl.constexpr, DEPTH: tl.constexpr, GROUP: tl.constexpr, GROUPS: tl.constexpr,
    PADDED_COLUMNS: tl.constexpr, BITS: tl.constexpr, PANEL: tl.constexpr, BLOCK: tl.constexpr,
    PADDED_DEPTH: tl.constexpr, SIDE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(1).to(tl.int64)
    column = tl.load(indices + token * index_stride).to(tl.int64)
    tl.device_assert((column >= 0) & (column < COLUMNS), "index out of bounds for the embedding's table")
    in_panel = column % PANEL
    first_column = column - in_panel
    width = tl.minimum(PADDED_COLUMNS - first_column, PANEL)

    k = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    lanes, lane = width, in_panel
    if BITS == 4:
        lanes, lane = width // 2, in_panel % (width // 2)
    values += (first_column // 2 if BITS == 4 else first_column) * PADDED_DEPTH
    if STEP == 1:
        row = tl.load(values + lane + k * lanes, k < DEPTH)
    else:  # It is packed for a dot or a matrix instruction.
        in_step = ((SIDE - 1 - lane % SIDE) * (lanes // SIDE) + lane // SIDE) * STEP + k % STEP
        row = tl.load(values + k // STEP * STEP * lanes + in_step, k < DEPTH)
    if BITS == 4:
        row = tl.where(in_panel < lanes, (row & 15) - 8, row >> 4)
    group = first_column * GROUPS + in_panel + k // GROUP * width
    row = row.to(tl.float32)
    if zeros is not None:
        row -= tl.load(zeros + group, k < DEPTH).to(tl.float32)
    if scales is not None:
        row *= tl.load(scales + group, k < DEPTH).to(tl.float32)
    tl.store(out + token * DEPTH + k, row, k < DEPTH)
