"""The stage `contract`, which replaces a kernel's matrix product by a grown and blocked one.

    for program { sums = for step { dot }; store }
    ->  list the programs' tiles, and join them;  for each rectangle { cache blocks, packing, microkernel, store }

`finding.py` says why blocking is sound, and `growth.py` why joining is. The terms of a sum may be added in another
order, which the language allows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tritonrv.compiler.analysis.expressions import ZERO
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.contraction.blocking import Blocking, Interval, Rectangle
from tritonrv.compiler.contraction.builder import ProductBuilder
from tritonrv.compiler.contraction.finding import find_product, may_hold_product
from tritonrv.compiler.contraction.growth import Box, obstacle_to_growth, store_layouts
from tritonrv.compiler.contraction.joining import SIDES, Joining
from tritonrv.compiler.contraction.planning import Planner
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Axis, Product, Refusal
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.contraction.sizes import Forecast
from tritonrv.compiler.contraction.survey import Survey, locate, survey
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import I64, Type
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.compiler.options import Options
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.machine.product_costs import ProductCosts
from tritonrv.machine.target import Target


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


def contract(kernel: Kernel, target: Target, options: Options, remarks: list[Remark]) -> Kernel:
    """Changes the kernel in place, and returns a simplified copy if it has a product."""
    if not may_hold_product(kernel):
        return kernel
    fallbacks = {op for branch in kernel.body.find(ops.If) if branch.fallback for op in branch.then.walk()}
    try:
        found = _find(kernel, target, options)
    except Refusal as refusal:
        reason = f"this product is neither blocked nor grown across programs, since {refusal}"
        remarks += dict.fromkeys(Remark(op.loc, "unblocked", reason) for op in kernel.body.find(ops.Dot) if op not in fallbacks)
        return kernel
    product, forecast = found.product, found.forecast
    if found.obstacle_to_growth:
        reason = f"each program computes its own tile of this product, since {found.obstacle_to_growth}"
        remarks.append(Remark(product.loc, "ungrown", reason))
    plans = options.product_plans or forecast.planner.choose(forecast.constant_sizes, ProductCosts(target))
    compute = _write_computation(found, plans)
    if forecast.planner.can_grow and any(plan.joins_tiles for plan in plans):
        _run_across_programs(kernel, found, compute)
    else:
        _run_within_program(product, compute)
    return simplify(kernel)


def _find(kernel: Kernel, target: Target, options: Options) -> _Found:
    product = find_product(kernel, target, options)
    grid = next(op for op in kernel.body.find(ops.While) if product.block in op.body.blocks())
    product = locate(product, set(grid.defined_inside()))
    if product.in_place and not all(all(layout.strides) for layout in store_layouts(product)):
        raise Refusal("it updates its result in place, at addresses that are not evenly spaced")
    facts = survey(product)
    obstacle = obstacle_to_growth(product, grid, Aliasing(kernel, options.overlapping), facts.scalars)
    moves = any(axis.origin is not ZERO for axis in product.axes)
    planner = Planner.of(product, facts, can_grow=moves and not obstacle and options.enables("grow"), runs_in_ranges=options.concurrent)
    return _Found(product, facts, grid, obstacle, Forecast.of(kernel, grid, product, facts, planner))


def _write_computation(found: _Found, plans: Sequence[ProductPlan]) -> Block:
    """A block that computes a rectangle, given its top, bottom, left and right."""
    product, block = found.product, Block([Value(Type(I64)) for _ in range(SIDES)])
    b = ProductBuilder(block, product.loc)
    top, bottom, left, right = map(b.number, block.args)
    rectangle = (top, bottom), (left, right)

    def follow(plans: Sequence[ProductPlan]) -> None:
        plan, *others = plans
        plan = replace(plan, fuses_epilogue=plan.fuses_epilogue and found.survey.has_light_epilogue)
        write = partial(Blocking(b, product, found.survey, plan, is_fallback=False).write, rectangle)
        if plan.most_rows is None:
            write()
        else:
            b.when(bottom - top <= plan.most_rows, write, lambda: follow(others))

    as_written = Blocking(b, product, found.survey, _plan_as_written(product), is_fallback=True)
    is_unusual = ~_is_usual(b, found, rectangle)
    b.when(is_unusual, partial(as_written.write, rectangle), lambda: follow(plans), rare=True)
    if is_unusual.value.constant is None:
        branch = block.ops[-1]
        assert isinstance(branch, ops.If)
        branch.fallback = True
    return remove_dead_code(Kernel("compute", block, product.loc)).body


def _is_usual(b: ProductBuilder, found: _Found, rectangle: Rectangle) -> Num:
    """Whether what `Blocking` assumes is true. If it is not, a fallback computes the rectangle with scalar code."""
    product, result = found.product, Num(b, b.true())
    if found.survey.relies_on_signs:
        result &= (rectangle[ROWS][0] >= 0) & (rectangle[COLUMNS][0] >= 0)
    for layout in store_layouts(product) if product.in_place else []:
        result &= layout.is_one_to_one(b, Box([start for start, _ in rectangle], [stop - 1 for _, stop in rectangle]))
    return result


def _plan_as_written(product: Product) -> ProductPlan:
    """One block is one program's tile, so all of that is loaded before any of it is stored."""
    rows, columns = (axis.var.extent for axis in product.axes)
    return ProductPlan("outer_products", False, 1, (1,), rows, columns, 1 << 30, columns)


def _own_tile(product: Product, b: ProductBuilder) -> Rectangle:
    """The part of the whole result that the current program stores. It may end before it starts."""
    reindexer = Reindexer(b, product, {})

    def interval(axis: Axis) -> Interval:
        start, stop = b.number(0), b.number(axis.var.extent)
        for edge in product.edges:
            coefficient = edge.expr.coefficient(axis.var) or 0
            if edge.expr.variables <= {axis.var}:
                rest = b.number(reindexer.integer(edge.expr - axis.var.expr * coefficient))
                start = start.max(-rest) if coefficient > 0 else start
                stop = stop.min(rest + 1) if coefficient < 0 else stop if coefficient else where(rest >= 0, stop, 0)
        origin = b.number(reindexer.integer(axis.origin))
        return origin + start, origin + stop

    rows, columns = map(interval, product.axes)
    return rows, columns


def _replace_roots(product: Product, new: Block) -> None:
    last = product.block.ops.index(product.roots[-1])
    before: list[Op] = [op for op in product.block.ops[:last] if op not in product.roots]
    product.block.ops[: last + 1] = before + new.ops


def _run_within_program(product: Product, compute: Block) -> None:
    b = ProductBuilder(Block(), product.loc)
    (top, bottom), (left, right) = _own_tile(product, b)
    sides = dict(zip(compute.args, (side.value for side in (top, bottom, left, right)), strict=True))
    b.when((top < bottom) & (left < right), lambda: b.inline(compute, sides))
    _replace_roots(product, b.block)


def _run_across_programs(kernel: Kernel, found: _Found, compute: Block) -> None:
    per_program = set(found.grid.defined_inside())
    used = dict.fromkeys(value for block in compute.blocks() for op in block.ops for value in op.operands)
    used.update(dict.fromkeys(value for block in compute.blocks() for value in block.yields))
    layouts = store_layouts(found.product)
    used.update(dict.fromkeys(scalar for layout in layouts for scalar in layout.scalars))
    keys = [value for value in used if value in per_program]
    block = next(block for block in kernel.body.blocks() if found.grid in block.ops)
    position = block.ops.index(found.grid)
    joining = Joining(found.product, found.grid, compute, keys, layouts)
    block.ops[position : position + 1] = joining.write(partial(_own_tile, found.product), partial(_replace_roots, found.product))
