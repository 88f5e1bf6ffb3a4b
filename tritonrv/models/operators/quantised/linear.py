"""A linear layer with int8 or int4 weights. It has a path for one row and a path for many, over the same weights.

Rows are taken in tall blocks, and those that are left over one by one. If only run time knows how many there are, the
layer makes the launches of both paths, and one that isn't needed has an empty grid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.epilogue import Epilogue
from tritonrv.models.operators.operator import Length, Operator, Tensor, most
from tritonrv.models.operators.quantised.blockwise import blockwise_product
from tritonrv.models.operators.quantised.by_instruction import product_by_columns, product_by_tiles
from tritonrv.models.operators.quantised.layout import Layout
from tritonrv.models.operators.quantised.tiles import TiledActivations, repeat_column_scales

_ROWS_AT_ONCE = 4  # The sums of this many rows fit in the registers together.
_ROWS_WITH_WIDE_NIBBLES = 3  # One row fewer fits with a dot instruction, which sums both nibbles in 32 bits.
_OF_GROUPS = ("scales", "zeros")

_Arguments = dict[str, Any]


@dataclass(frozen=True)
class QuantisedLinear(Operator):
    """Takes the results of the layout's `rounding`, the packed matrix, and what the epilogue needs."""

    layout: Layout
    dtype: Any  # of the result
    epilogue: Epilogue = field(default_factory=Epilogue)

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        """A matrix instruction also needs room for the repeated scales and zeros, if there can be a tall block."""
        layout, rounding, rows = self.layout, self.layout.rounding, tensors[0].shape[0]
        out = tensors[0].new_empty(rows, layout.columns, dtype=self.dtype)
        if not (isinstance(rounding, TiledActivations) and most(rounding.split(rows)[0])):
            return [out]
        packed = layout.arguments(list(tensors[rounding.result_count :]))
        of_groups = [packed[name] for name in _OF_GROUPS if packed[name] is not None]
        return [out, *(each.new_empty(each.numel() * layout.side) for each in of_groups)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (out, *repeated), layout, rounding = results, self.layout, self.layout.rounding
        rounded, others, rows = tensors[: rounding.result_count], list(tensors[rounding.result_count :]), out.shape[0]
        arguments = {"out": out, "rows": rows, "BLOCK": layout.block, "BITS": layout.bits} | layout.arguments(others)
        arguments["residual_strides"] = others[-1].stride() if self.epilogue.has_residual else None
        arguments |= self.epilogue.arguments(others)
        if layout.instruction:
            arguments |= {"INSTRUCTION": layout.instruction.name, "SIDE": layout.side, "STEP": layout.step}

        if isinstance(rounding, TiledActivations):
            _, scales, sums, single_bands, *tall = rounded
            tall_blocks, single_rows = rounding.split(rows)
            calls = [*self._by_tiles(arguments | {"rounded": tuple(tall)}, rounding, tall_blocks, repeated)]
            arguments["rounded"] = single_bands, scales, sums
        else:
            height = _ROWS_WITH_WIDE_NIBBLES if layout.instruction and layout.bits == 4 else _ROWS_AT_ONCE
            tall_blocks = rows // height if most(rows) >= height else 0
            single_rows, arguments["rounded"] = rows - tall_blocks * height, rounded
            calls = [*self._by_columns(arguments, 0, height, tall_blocks)]
        calls += self._by_columns(arguments, rows - single_rows, 1, single_rows)
        return (replace(call, continues=number > 0) for number, call in enumerate(calls))

    def _by_columns(self, arguments: _Arguments, first_row: Length, height: int, blocks: Length) -> Iterator[Call]:
        layout = self.layout
        kernel = product_by_columns if layout.instruction else blockwise_product
        for panels in layout.panels() if most(blocks) else ():
            own = {"first_row": first_row, "ROWS": height, "first_column": panels.first_column, "PANEL": panels.width}
            multiply_adds = blocks * height * layout.depth * panels.number * panels.width
            yield Call(kernel, (blocks, panels.number, 1), arguments | own, multiply_adds)

    def _by_tiles(
        self, arguments: _Arguments, rounding: TiledActivations, blocks: Length, repeated: Sequence[Tensor]
    ) -> Iterator[Call]:
        if not most(blocks):
            return
        layout = self.layout
        names = [name for name in _OF_GROUPS if arguments[name] is not None]
        buffers = dict(zip(names, repeated, strict=True))
        rows = torch.sym_min(blocks * rounding.height, arguments["rows"])
        for panels in layout.panels():
            own = arguments | {"first_column": panels.first_column, "PANEL": panels.width, "ROWS": rounding.height}
            parts = panels.number * panels.width // (2 * layout.side)
            for name, buffer in buffers.items():
                grid = torch.sym_min(blocks, 1), parts, 1
                yield Call(repeat_column_scales, grid, own | {"scales": arguments[name], "repeated": buffer})
            multiply_adds = rows * layout.depth * panels.number * panels.width
            yield Call(product_by_tiles, (blocks, parts, 1), own | buffers, multiply_adds)
