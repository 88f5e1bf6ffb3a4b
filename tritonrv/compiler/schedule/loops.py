"""Chooses a nest's loops: which axes to merge, which one the vector runs along, and which one to unroll."""

import math
from dataclasses import dataclass, field

from tritonrv.compiler.analysis.aliasing import Access
from tritonrv.compiler.analysis.expressions import (
    ZERO,
    Atom,
    Expr,
    Index,
    Opaque,
    Quotient,
    Var,
    variables_of,
)
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.analysis.tile_graph import Use
from tritonrv.compiler.codegen.regions import plain_combiner
from tritonrv.compiler.codegen.scope import Context
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.ops import ATOMICS, ELEMENTWISE
from tritonrv.compiler.ir.types import F64, Shape, Symbol
from tritonrv.compiler.schedule.register_tile import tile_registers
from tritonrv.machine.registers import vtype

MOST_FIELDS = 4  # stores of longer segments are slow on the cores that were measured
STRIP_OVERHEAD, RUN_OVERHEAD = 4, 8  # modelled cycles of scalar work
INNER_LOOP_WEIGHT = 16  # a guess at how often a lazy loop goes round


@dataclass
class Plan:
    roots: list[Op]
    index: Index
    uses: list[Use]
    loops: list[Var]  # outermost first, with the lane variable last; without `along`, unless that is the lane
    along: Var | None  # what a reduction or a scan runs along
    needed: list[Condition]  # outside these, nothing reads what the nest writes
    steps: LaneStrides | None = None  # None in a scalar nest
    useful: int = 0  # the longest strip
    count: int = 0  # a `Lanes.count` that is already settled
    limit: int = 64
    jam: Var | None = None
    blocks: list[int] = field(default_factory=lambda: [1])  # how many rows to take at once, most first
    segments: bool = False  # the rows of a block are stored together
    scalar_reason: str = ""


def plan_nest(context: Context, nest: Op) -> Plan:
    roots = nest.regions[0].ops
    axis = next((root.attrs["axis"] for root in roots if "axis" in root.attrs), None)
    shape, needed = nest.attrs["shape"], context.needed.get(nest, [])
    index = context.indexer.identity(shape) if needed else _merge_axes(context, roots, shape, axis)
    variables = list(dict.fromkeys(var for position in index for var in position.variables))
    along = None if axis is None else index[axis].variable
    uses = [use for root in roots for use in context.indexer.inputs(root, index)]
    plan = Plan(roots, index, uses, [var for var in variables if var is not along], along, needed)
    plan.scalar_reason = _why_scalar(context, plan, variables)
    if plan.scalar_reason or not variables:
        return plan

    dots = context.indexer.made_by(uses, "dot")
    if dots and roots[0] in context.indexer.fallback:
        return plan
    if dots and (lane := dots[0][1][-1].variable) in variables:
        plan.jam = dots[0][1][-2].variable
        _vectorise(context, plan, lane)
        plan.count, plan.blocks = tile_registers(context, plan.uses, plan.useful, plan.jam)
    else:
        choices = variables[-1:] if roots[0].name in ATOMICS else variables[::-1]
        _vectorise(context, plan, min(choices, key=lambda lane: _cost(context, plan, lane)))
        assert plan.steps
        if jam := _outer_product_axis(context, plan, plan.steps):
            plan.jam = jam
            plan.count, plan.blocks = tile_registers(context, plan.uses, plan.useful, jam)
        elif jam := _segment_axis(context, plan, plan.steps):
            plan.jam, plan.segments, plan.blocks = jam, True, [min(jam.extent, MOST_FIELDS), 1]
            plan.limit = 64 * (8 // plan.blocks[0] & -(8 // plan.blocks[0])) // (8 * roots[0].operands[1].dtype.size)
    if plan.jam:
        plan.loops.remove(plan.jam)
        plan.loops.insert(-1, plan.jam)
    return plan


def _accesses(context: Context, roots: list[Op], index: Index) -> list[Access]:
    return list(dict.fromkeys(access for root in roots for access in context.aliasing.of_root(root, index)))


def _merge_axes(context: Context, roots: list[Op], shape: Shape, fixed: int | None) -> Index:
    """Treat neighbouring axes as one wherever no address or index is any the worse for it."""
    indexer = context.indexer
    index, groups = indexer.identity(shape), [[axis] for axis, extent in enumerate(shape) if extent != 1]
    if "merge_axes" in context.options.disabled or len(groups) < 2:
        return index
    if indexer.made_by([use for root in roots for use in indexer.inputs(root, index)], "dot"):
        return index
    for at in range(len(groups) - 1, 0, -1):
        if fixed in groups[at - 1] + groups[at] or isinstance(shape[groups[at][0]], Symbol):
            continue
        merged = [*groups[: at - 1], groups[at - 1] + groups[at], *groups[at + 1 :]]
        trial = indexer.flattened(shape, merged)
        if _is_plain(context, roots, trial):
            index, groups = trial, merged
    return index


def _is_plain(context: Context, roots: list[Op], index: Index) -> bool:
    """Whether all quotients cancel out of the addresses, and out of the indices that are used as numbers."""
    indexer = context.indexer
    forms: list[Expr] = []
    pending = [(root, index) for root in roots]
    seen = set(pending)
    while pending:
        op, place = pending.pop()
        inputs = indexer.inputs(op, place)
        if op.name == "iota":
            forms.append(place[0])
        elif op.name in ("load", "store", *ATOMICS):
            # An address or a mask that is linear in the variables is never computed lane by lane.
            address, bounds = indexer.address(op, place), [guard.expr for guard in indexer.guards(op, place)]
            forms.append(address)
            skipped = [0] if _is_linear([address], index) else []
            skipped += [1 if op.name == "load" else 2] if op.name != "atomic_cas" and _is_linear(bounds, index) else []
            inputs = [use for at, use in enumerate(inputs) if at not in skipped]
        producers = {(v.op, i) for v, i in inputs if v.op and indexer.is_lazy(v.op)} - seen
        seen |= producers
        pending += producers
    return not any(isinstance(atom, Quotient) for form in forms for atom in form.atoms())


def _is_linear(forms: list[Expr], index: Index) -> bool:
    return all(form.coefficient(var) is not None for form in forms for var in variables_of(index))


def _why_scalar(context: Context, plan: Plan, variables: list[Var]) -> str:
    root = plan.roots[0]
    if not variables:
        return ""
    if not context.target.fp64_vectors:
        values = [value for value, _ in context.indexer.reach(plan.uses) if value.shape]
        values += [value for op in [*plan.roots, *(v.op for v in values if v.op)] for value in _region_values(op)]
        if any(value.dtype is F64 for value in values):
            return f"{context.target.name} has no fp64 vectors"
    if root.name in ATOMICS:
        if root.attrs["shared"]:
            return "RVV has no atomic instructions, and other harts may be running"
        if not context.indexer.address(root, plan.index).coefficient(variables[-1]):
            return "the lanes of this atomic may collide"
    return ""


def _region_values(op: Op) -> list[Value]:
    regions = [] if op.name in ("for", "if") else op.regions
    return [value for region in regions for inner in region.walk() for value in inner.results]


def _find_runs(context: Context, plan: Plan, lane: Var) -> LaneStrides:
    """LaneStrides that split into runs just where that gives some access an even step."""
    indexer, root = context.indexer, plan.roots[0]
    available = variables_of(plan.index) - {plan.jam, None if lane is plan.along else plan.along}
    ordered = (
        lane is plan.along and root.name == "reduce" and not plain_combiner(root)
    )  # its first strip is its longest
    # A lane that every root's mask leaves out is never run, if that mask is sure to become a loop's bound.
    known = plan.needed + [
        guard
        for guard in indexer.guards(root, plan.index)
        if guard.expr.variables == {lane} and guard.expr.coefficient(lane) and "bounds" not in context.options.disabled
        if all(guard in indexer.guards(other, plan.index) for other in plan.roots)
    ]
    chosen: dict[Atom, None] = {}
    accesses = _accesses(context, plan.roots, plan.index)
    for access in [] if ordered or "runs" in context.options.disabled else accesses:
        trial = LaneStrides(indexer, lane, lambda atom: atom.variables <= available, known)
        if trial.of(indexer.address(access.op, access.index)) is not None:
            chosen.update(dict.fromkeys(trial.runs))
    steps = LaneStrides(indexer, lane, chosen.__contains__, known)
    for atom in chosen:
        steps.of(atom.expr)
    return steps


def _longest_strip(steps: LaneStrides) -> int:
    return min([steps.lane.extent, *(run.divisor for run in steps.runs.values() if isinstance(run.divisor, int))])


def _vectorise(context: Context, plan: Plan, lane: Var) -> None:
    plan.steps = _find_runs(context, plan, lane)
    plan.useful = _longest_strip(plan.steps)
    for access in _accesses(context, plan.roots, plan.index):
        step = plan.steps.of(context.indexer.address(access.op, access.index))
        # The test comes before the loop, where a stride from a masked tile may not be read.
        if step and step.constant is None and not any(isinstance(a, Opaque) and a.value.shape for a in step.atoms()):
            plan.steps.hoped[step] = access.size
    if not all(isinstance(run.divisor, int) for run in plan.steps.runs.values()):
        plan.limit = 8  # a run of unknown length may be short, and a long group costs the same however full it is
    plan.loops = [var for var in plan.loops if var is not lane] + [lane]


def _outer_product_axis(context: Context, plan: Plan, steps: LaneStrides) -> Var | None:
    """The axis whose rows all read the same vectors in a lazy loop, as those of a dot do."""
    indexer = context.indexer
    if any(root.name != "store" for root in plan.roots) or "outer_products" in context.options.disabled:
        return None
    loops = {indexer.inner(loop) for loop, _ in indexer.made_by(plan.uses, "for")}
    loads = [
        variables_of(index)
        for op, index in indexer.made_by(plan.uses, "load")
        if loops & indexer.within.get(op.result, frozenset())
    ]
    vectors = [variables for variables in loads if steps.lane in variables]
    taken = frozenset().union(*vectors, *(atom.variables for atom in steps.runs))
    return next((var for var in reversed(plan.loops) if vectors and var not in taken), None)


def _segment_axis(context: Context, plan: Plan, steps: LaneStrides) -> Var | None:
    """The axis along which the nest's one store is contiguous, if it is strided along the lanes."""
    store = plan.roots[0]
    if len(plan.roots) > 1 or store.name != "store" or "segments" in context.options.disabled:
        return None
    if "bounds" in context.options.disabled and context.indexer.guards(store, plan.index):
        return None  # a segment can't be masked
    address, size = context.indexer.address(store, plan.index), store.operands[1].dtype.size
    if steps.of(address) in (None, ZERO, Expr.of(size)):
        return None
    for condition in context.indexer.guards(store, plan.index):
        if len(condition.expr.variables) > 1 or any(
            condition.expr.coefficient(var) is None for var in condition.expr.variables
        ):
            return None
    running = variables_of(atom.expr for atom in steps.runs)
    return next(
        (
            var
            for var in plan.loops
            if var not in running and var is not steps.lane and address.coefficient(var) == size
        ),
        None,
    )


def _cost(context: Context, plan: Plan, lane: Var) -> float:
    """Modelled cycles for each element, with the vector along `lane`."""
    indexer, costs, vlen = context.indexer, context.target.costs, context.target.vlen
    steps = _find_runs(context, plan, lane)
    length = min(_longest_strip(steps), vlen // 16)
    shape = vtype(32, max(-(-length * 64 // vlen), 1))
    segment = _segment_axis(context, plan, steps)
    total = float(STRIP_OVERHEAD + RUN_OVERHEAD * len(steps.runs))
    for access in _accesses(context, plan.roots, plan.index):
        step = steps.of(indexer.address(access.op, access.index))
        direction = "s" if access.writes else "l"
        unit, strided = (costs.cost(f"v{direction}{kind}e32.v", shape) for kind in ("", "s"))
        if step is None:
            cost = strided * 1.5
        elif step.constant in (0, access.size):
            cost = unit if step.constant else 1
        elif access.writes and segment:
            cost = costs.cost("vssseg4e32.v", shape) / min(segment.extent, MOST_FIELDS)
        else:  # a stride that is unknown is most often 1 on the last axis
            cost = strided / 2 if step.constant is None and lane in plan.index[-1].variables else strided
        total += cost * (INNER_LOOP_WEIGHT if access.op.results and access.op.result in indexer.within else 1)
    arithmetic = [v for v, _ in indexer.reach(plan.uses) if v.shape and v.dtype.is_float and v.made_by(*ELEMENTWISE)]
    total += (len(arithmetic) + len(plan.roots)) * costs.cost("vfadd.vv", shape)
    if lane is plan.along and plan.roots[0].name == "scan":
        total += math.log2(length) * 2 * costs.cost("vslideup.vx", shape)
    elif lane is plan.along:
        total += 3 * costs.cost("vfredusum.vs", "e32m1") * length / lane.extent
    return total / length
