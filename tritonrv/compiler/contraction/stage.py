"""The stage `contract`, which replaces a kernel's matrix product by a grown and blocked one.

    for program { sums = for step { dot }; store }
    ->  list the programs' tiles, and join them;  for each rectangle { cache blocks, packing, microkernel, store }

`finding/hazards.py` says why blocking is sound, and `growth/` why joining is. A sum's terms may be added in another
order, which the language allows.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tritonrv.compiler.analysis.expressions import Opaque
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.contraction.blocking import Rectangle, write_rectangle
from tritonrv.compiler.contraction.builder import ProductBuilder
from tritonrv.compiler.contraction.finding.search import find_product, may_hold_product
from tritonrv.compiler.contraction.growth.collisions import Box, store_layouts
from tritonrv.compiler.contraction.growth.obstacles import obstacle_to_growth
from tritonrv.compiler.contraction.growth.rounds import Rounds
from tritonrv.compiler.contraction.growth.tile_list import SIDES
from tritonrv.compiler.contraction.own_tile import own_tile, replace_roots
from tritonrv.compiler.contraction.planning.planner import Planner
from tritonrv.compiler.contraction.planning.sizes import Forecast
from tritonrv.compiler.contraction.planning.survey import Survey, survey
from tritonrv.compiler.contraction.product import Axis, Product, Refusal
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import F64, I64, Type
from tritonrv.compiler.numerics.number import Num
from tritonrv.compiler.options import Options
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.machine.target import Target

WHOLE_DEPTH = 1 << 30
FALLBACK_BLOCK = 32


@dataclass(frozen=True)
class _Found:
    product: Product
    survey: Survey
    grid: ops.While
    obstacle_to_growth: str | None
    forecast: Forecast


def forecast_product(kernel: Kernel, target: Target, options: Options) -> Forecast | None:
    """What the host needs to choose `Options.product_plans`, for a kernel that is ready for this stage."""
    try:
        return _find(kernel, target, options).forecast
    except Refusal:
        return None


def contract(
    kernel: Kernel, target: Target, options: Options, remarks: list[Remark]
) -> tuple[Kernel, tuple[ProductPlan, ...]]:
    """Returns the new kernel, and the plans that it follows. If it has a product, it changes the old one too."""
    if not may_hold_product(kernel):
        return kernel, ()
    b = ProductBuilder(Block(), kernel.loc)
    try:
        found = _find(kernel, target, options)
        plans = options.product_plans or found.forecast.plans_without_host(target)
        b.loc = found.product.loc
        compute = _write_computation(b.apart(), found, plans)
    except Refusal as refusal:
        reason = f"this product is neither blocked nor grown across programs, since {refusal}"
        remarks += dict.fromkeys(Remark(dot.loc, "unblocked", reason) for dot in kernel.body.find(ops.Dot))
        return kernel, ()
    product = found.product
    if found.obstacle_to_growth:
        reason = f"each program computes its own tile of this product, since {found.obstacle_to_growth}"
        remarks.append(Remark(product.loc, "ungrown", reason))

    if any(found.forecast.planner.grows) and any(plan.joins_tiles for plan in plans):
        block = next(block for block in kernel.body.blocks() if found.grid in block.ops)
        Rounds(b, product, found.grid, compute).write()
        position = block.ops.index(found.grid)
        block.ops[position : position + 1] = b.block.ops
    else:
        (top, bottom), (left, right) = own_tile(b, product)
        sides = dict(zip(compute.args, (side.value for side in (top, bottom, left, right)), strict=True))
        b.when((top < bottom) & (left < right), lambda: b.inline(compute, sides))
        replace_roots(product, b.block)
    return simplify(kernel), plans


def _find(kernel: Kernel, target: Target, options: Options) -> _Found:
    product, grid = find_product(kernel, target, options)
    if product.old_values and not all(all(layout.strides) for layout in store_layouts(product)):
        raise Refusal("it updates its result in place, at addresses that are not evenly spaced")
    facts = survey(product)
    obstacle = obstacle_to_growth(product, grid, Aliasing(kernel, options.overlapping), facts.scalars)
    keys = facts.scalars.intersection(grid.defined_inside())
    rows_grow, columns_grow = (not obstacle and options.enables("grow") and _moves(axis, keys) for axis in product.axes)
    planner = Planner.of(product, facts, (rows_grow, columns_grow), runs_in_ranges=options.concurrent)
    if not target.fp64_vectors and _has_fp64_tiles(kernel):  # The microkernel may then be scalar code.
        planner = replace(planner, has_byte_factors=False)
    return _Found(product, facts, grid, obstacle, Forecast.of(kernel, grid, product, facts, planner))


def _has_fp64_tiles(kernel: Kernel) -> bool:
    return any(value.shape and value.dtype is F64 for op in kernel.body.walk() for value in op.results)


def _moves(axis: Axis, keys: Collection[Value]) -> bool:
    """Whether tiles with the same keys can lie at different places along the axis."""
    terms = [[atom.value for atom in term if isinstance(atom, Opaque)] for term in axis.origin.terms]
    return any(all(scalar not in keys for scalar in scalars) for scalars in terms)


def _write_computation(b: ProductBuilder, found: _Found, plans: Sequence[ProductPlan]) -> Block:
    """Makes the builder's block one that computes a rectangle, given its top, bottom, left and right."""
    product, block = found.product, b.block
    block.args = [Value(Type(I64)) for _ in range(SIDES)]
    top, bottom, left, right = map(b.number, block.args)
    rectangle = (top, bottom), (left, right)

    def follow(plan: ProductPlan, *for_more_rows: ProductPlan) -> None:
        plan = replace(plan, fuses_epilogue=plan.fuses_epilogue and found.survey.has_light_epilogue)
        write = partial(write_rectangle, b, product, found.survey, plan, rectangle, is_fallback=False)
        if plan.most_rows is None:
            write()
        else:
            b.when(bottom - top <= plan.most_rows, write, partial(follow, *for_more_rows))

    fall_back = partial(write_rectangle, b, product, found.survey, _scalar_plan(product), rectangle, is_fallback=True)
    is_unusual = ~_is_usual(b, found, rectangle)
    b.when(is_unusual, fall_back, partial(follow, *plans), rare=True)
    if is_unusual.value.constant is None:
        branch = block.ops[-1]
        assert isinstance(branch, ops.If)
        branch.fallback = True
    return remove_dead_code(Kernel("compute", block, product.loc)).body


def _is_usual(b: ProductBuilder, found: _Found, rectangle: Rectangle) -> Num:
    """Whether what the fast code assumes is true. If it is not, a fallback computes the rectangle with scalar code.

    An index such as `row % M` is only dropped for rows that are not negative. And an update may be split into
    blocks only if no two of its elements have the same address.
    """
    starts, result = [start for start, _ in rectangle], Num(b, b.true())
    for start in starts if found.survey.relies_on_signs else []:
        result &= start >= 0
    for layout in store_layouts(found.product) if found.product.old_values else []:
        result &= layout.is_one_to_one(b, Box(starts, [stop - 1 for _, stop in rectangle]))
    return result


def _scalar_plan(product: Product) -> ProductPlan:
    """In an update, one block is one program's tile, so that all of it is loaded before any of it is stored."""
    rows, columns = (axis.var.extent for axis in product.axes)
    if not product.old_values:
        rows, columns = min(rows, FALLBACK_BLOCK), min(columns, FALLBACK_BLOCK)
    return ProductPlan("outer_products", 1, (1,), rows, columns, WHOLE_DEPTH, panel=columns)
