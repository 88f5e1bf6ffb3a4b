"""A linear layer with int8 or int4 weights. It has a path for one row and a path for many, over the same weights.

Rows are taken four at a time, and those that are left over one by one. If only run time knows how many there are, the
layer makes the launches of both paths, and one that isn't needed has an empty grid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.epilogue import Epilogue
from tritonrv.models.operators.operator import Operator, Tensor, most
from tritonrv.models.operators.quantised.blockwise import blockwise_product
from tritonrv.models.operators.quantised.layout import Layout

_ROWS_AT_ONCE = 4  # The sums of this many rows fit in the registers together.


@dataclass(frozen=True)
class QuantisedLinear(Operator):
    """Takes the three results of `RoundActivations`, the packed matrix, and what the epilogue needs."""

    layout: Layout
    dtype: Any  # of the result
    epilogue: Epilogue = field(default_factory=Epilogue)

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        rounded, *_ = tensors
        return [rounded.new_empty(rounded.shape[0], self.layout.columns, dtype=self.dtype)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (out,), rounded, others, layout = results, tensors[:3], list(tensors[3:]), self.layout
        arguments = {"rounded": rounded, "out": out, "BLOCK": layout.block, "BITS": layout.bits}
        arguments |= layout.arguments(others)
        arguments["residual_strides"] = others[-1].stride() if self.epilogue.has_residual else None
        arguments |= self.epilogue.arguments(others)

        rows = out.shape[0]
        tall_programs = rows // _ROWS_AT_ONCE if most(rows) >= _ROWS_AT_ONCE else 0
        tall_rows = tall_programs * _ROWS_AT_ONCE
        paths = [(0, _ROWS_AT_ONCE, tall_programs), (tall_rows, 1, rows - tall_rows)]
        needed = [(first_row, height, programs) for first_row, height, programs in paths if most(programs)]
        for number, ((first_row, height, programs), panels) in enumerate(product(needed, layout.panels())):
            own = {"first_row": first_row, "ROWS": height, "first_column": panels.first_column, "PANEL": panels.width}
            multiply_adds = programs * height * layout.depth * panels.number * panels.width
            grid = programs, panels.number, 1
            yield Call(blockwise_product, grid, arguments | own, multiply_adds, continues=number > 0)
