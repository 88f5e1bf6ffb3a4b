"""The parts of a plan that are the same for every microkernel whose vectors run along a panel of columns."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tritonrv.compiler.contraction.microkernels.microkernel import block_length
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.machine.product_costs import ProductCosts, ProductWork

MAX_NARROW_MICROKERNELS = 2


def with_blocks_of_sums(plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> Iterator[ProductPlan]:
    """A tall block of one panel, and a square block. Either fills the share of L2 that the sums have."""
    height, elements = plan.heights[0], costs.sums_bytes // work.sums_bytes
    square = block_length(max(work.columns, plan.panel), max(math.isqrt(elements) // plan.panel, 1) * plan.panel)
    reuses_left = plan.packs_left or work.rows > height
    for columns in sorted({plan.panel, square} if reuses_left else {plan.panel}):
        most_rows = max(elements // columns // height, 1) * height
        rows = block_length(work.rows, most_rows) if work.rows > height else height
        yield replace(plan, row_block=rows, column_block=columns)


def with_narrow_panels(plan: ProductPlan, least_width: int, costs: ProductCosts) -> ProductPlan:
    """Adds microkernels for half and a quarter of a panel, as far as a rectangle could be so narrow."""
    halves = [plan.count >> halvings for halvings in range(MAX_NARROW_MICROKERNELS, 0, -1)]
    useful = [count for count in halves if count >= costs.count_for(least_width) or count in plan.narrow_counts]
    return replace(plan, narrow_counts=tuple(useful) or plan.narrow_counts)
