"""Chooses a product's plan: every microkernel proposes a few, either way round, and the cheapest wins."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tritonrv.compiler.contraction.microkernels import MICROKERNELS
from tritonrv.compiler.contraction.planning.survey import Survey
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.machine.product_costs import ASSUMED_SIZE, FEW_ROWS, Factor, ProductCosts, ProductWork


class Sizes(NamedTuple):
    """Those of the largest rectangle that a launch could have. None stands for unknown."""

    rows: int | None = None
    columns: int | None = None
    depth: int | None = None
    left_pitch: int | None = None
    right_pitch: int | None = None


@dataclass(frozen=True)
class Planner:
    """What the choice depends on, beside the sizes. It is plain data, so that the host can keep it."""

    factors: tuple[Factor, Factor]
    total_bits: int
    is_float: bool
    has_byte_factors: bool  # in every term
    sums_bytes: int  # in scratch, for each element of the result
    tile: tuple[int, int]  # the lengths of one program's own
    periods: tuple[int, int]
    has_light_epilogue: bool
    grows: tuple[bool, bool]  # whether tiles may be joined along each axis
    runs_in_ranges: bool  # A call may get only a part of the grid, as it does on several harts.

    @staticmethod
    def of(product: Product, survey: Survey, grows: tuple[bool, bool], runs_in_ranges: bool) -> "Planner":
        rows, columns = product.axes
        dtype = product.terms[0].sum_dtype
        grand_totals = sum(term.sum_dtype.size for term in product.terms if term.is_compensated)
        return Planner(
            survey.factors,
            dtype.bits,
            dtype.is_float,
            all(term.byte_signs for term in product.terms),
            sum(total.result.value.dtype.size for total in product.all_totals) + grand_totals,
            (rows.var.extent, columns.var.extent),
            (rows.period, columns.period),
            survey.has_light_epilogue,
            grows,
            runs_in_ranges,
        )

    def choose(self, sizes: Sizes, costs: ProductCosts, least_rows: int | None = None) -> tuple[ProductPlan, ...]:
        """One plan, or else several from which the kernel picks by the number of rows, if that may be smaller."""
        for_most_rows = self._best(sizes, costs)
        if self.tile[ROWS] <= FEW_ROWS and not self.grows[ROWS]:
            return (for_most_rows,)
        least, most = least_rows or sizes.rows or 1, math.inf if sizes.rows is None else sizes.rows
        few = [rows for rows in (1, FEW_ROWS) if least <= rows < most]
        return *(replace(self._best(sizes._replace(rows=rows), costs), most_rows=rows) for rows in few), for_most_rows

    def _best(self, sizes: Sizes, costs: ProductCosts) -> ProductPlan:
        plan, _ = min(self.proposals(sizes, costs), key=lambda proposal: proposal[1])
        is_for_many_rows = sizes.rows is None or sizes.rows > FEW_ROWS
        if self.runs_in_ranges and plan.joins_tiles and is_for_many_rows:  # a rectangle may be as narrow as one tile
            axis = ROWS if plan.transposed else COLUMNS
            return MICROKERNELS[plan.microkernel].for_any_width(plan, self.tile[axis] // self.periods[axis], costs)
        return plan

    def proposals(self, sizes: Sizes, costs: ProductCosts) -> Iterator[tuple[ProductPlan, float]]:
        """Each with its modelled cycles."""
        lengths = [ASSUMED_SIZE if size is None else max(size, 1) for size in (sizes.rows, sizes.columns)]
        for axis in (ROWS, COLUMNS):
            if not self.grows[axis]:
                lengths[axis] = min(lengths[axis], self.tile[axis])
        joins_tiles = any(length > own for length, own in zip(lengths, self.tile, strict=True))
        words = [math.ceil(length / period) for length, period in zip(lengths, self.periods, strict=True)]
        depth = ASSUMED_SIZE if sizes.depth is None else max(sizes.depth, 1)
        pitches = sizes.left_pitch, sizes.right_pitch
        for left, right in ((ROWS, COLUMNS), (COLUMNS, ROWS)):
            work = ProductWork(
                self.factors[left], self.factors[right], self.total_bits, self.is_float, self.has_byte_factors,
                words[left], words[right], depth, pitches[left], pitches[right], self.sums_bytes,
            )  # fmt: skip
            transposed = left == COLUMNS
            for microkernel in MICROKERNELS.values():
                fuses = self.has_light_epilogue and microkernel.can_fuse_epilogue and not transposed
                epilogue = 0.0 if fuses else costs.separate_epilogue(work, transposed)
                for plan, cycles in microkernel.plans(work, costs):
                    complete = replace(plan, transposed=transposed, fuses_epilogue=fuses, joins_tiles=joins_tiles)
                    yield complete, cycles + epilogue
