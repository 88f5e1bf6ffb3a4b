"""Reductions. Each lane keeps a partial result, and the lanes meet only once, at the end of a row."""

from collections.abc import Sequence

from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.analysis.tile_graph import Use
from tritonrv.compiler.codegen import bounds, memory
from tritonrv.compiler.codegen.builder import LoopBuilder, held_as
from tritonrv.compiler.codegen.elements import is_settled
from tritonrv.compiler.codegen.regions import RegionRunner, identity_of, plain_combiner
from tritonrv.compiler.codegen.scope import FIRST, Place, Scope
from tritonrv.compiler.codegen.summation import MOST_TERMS_IN_A_ROW, in_blocks
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import F16, F32, I64, DType, Lanes
from tritonrv.compiler.schedule.loops import Plan

SHORT_ROW = 2  # registers; up to this, one reduction instruction on the row itself is the cheapest
SMALL_BODY = 8  # ops; a longer body is not worth a second copy for its first strip


def combine(
    scope: Scope, root: Op, earlier: Sequence[Value], later: Sequence[Value], active: Value | None = None
) -> list[Value]:
    """Apply a reduction's or a scan's region. The results are vectors if `later` are."""
    runner = RegionRunner(scope.b, lambda outer: scope.value((outer, ())))
    results = runner.run(root.regions[0], [*earlier, *later], active)
    return [scope.b.splat(result, bool(like.type.lanes)) for result, like in zip(results, later, strict=True)]


def operands_of(scope: Scope, root: Op, plan: Plan, place: Place) -> list[Value]:
    values = [scope.value(use, place) for use in scope.indexer.inputs(root, plan.index)]
    scope.b.loc = root.loc
    return [scope.b.splat(value, not place.scalar) for value in values]


def write_scan(scope: Scope, plan: Plan, place: Place, values: Sequence[Value]) -> None:
    for result, value in zip(plan.roots[0].results, values, strict=True):
        scope.define((result, plan.index), place, value)
    for store in plan.roots[1:]:
        memory.store(scope, store, plan.index, place)


def reduce_in_lanes(scope: Scope, nest: Op, plan: Plan) -> None:
    """Reduce or scan along an axis that is not the vector's: each lane, or the one scalar, has a result of its own."""
    b, root, along = scope.b, plan.roots[0], plan.along
    assert along
    place = Place(scalar=scope.steps is None)
    scope.load_invariants(plan.uses)
    if root.name == "scan" or (root.name == "reduce" and not plain_combiner(root)):

        def body(at: Value, so_far: list[Value]) -> list[Value]:
            inner = scope.fork(along, at)
            values = operands_of(inner, root, plan, place)
            values = b.branch(
                b.compare("eq", at, b.i64(0)), lambda: values, lambda: combine(inner.fork(), root, so_far, values)
            )
            if root.name == "scan":
                write_scan(inner, plan, place, values)
            return values

        lanes = None if place.scalar else b.strip.lanes
        nothing = [b.undefined(held_as(result.dtype), lanes) for result in root.results]
        totals = b.loop(*bounds.whole(scope, along), b.i64(1), nothing, body)
    else:

        def piece(outer: Scope, span: bounds.Span, totals: list[Value]) -> list[Value]:
            return b.loop(
                *span, b.i64(1), totals, lambda at, totals: _accumulate(outer.fork(along, at), plan, place, totals)
            )

        add_up = (
            in_blocks(piece, MOST_TERMS_IN_A_ROW, _combiners(plan))
            if _is_long_sum(plan, MOST_TERMS_IN_A_ROW)
            else piece
        )
        starts = [b.splat(start, not place.scalar) for start in _identities(scope, plan)]
        totals = bounds.split(scope, along, _conditions(scope, plan), starts, add_up, add_up)
    if root.name != "scan":
        _finish(scope, nest, plan, place, totals)


def reduce_across_lanes(scope: Scope, nest: Op, plan: Plan) -> None:
    """Reduce one row, along which the vector runs."""
    scope.load_invariants(plan.uses)
    plain = plan.roots[0].name == "store" or plain_combiner(plan.roots[0])
    _finish(scope, nest, plan, FIRST, _plain_row(scope, plan) if plain else _general_row(scope, plan))


def _reductions(plan: Plan) -> list[tuple[Op, str]]:
    return [(root, plain_combiner(root) or "") for root in plan.roots if root.name == "reduce"]


def _combiners(plan: Plan) -> list[str]:
    return [name for _, name in _reductions(plan)]


def _is_long_sum(plan: Plan, block_length: int) -> bool:
    assert plan.along
    return "fadd" in _combiners(plan) and plan.along.extent > block_length


def _type_of_total(plan: Plan, root: Op, name: str) -> DType:
    """`numerics` leaves a sum in fp16 only if it is at most 16 full strips long. Short strips need f32."""
    has_full_strips = plan.steps and not plan.steps.runs
    return F32 if name == "fadd" and root.result.dtype is F16 and not has_full_strips else held_as(root.result.dtype)


def _term(scope: Scope, root: Op, plan: Plan, place: Place, total: Value) -> Value:
    """The reduction's operand, in the type of its running total."""
    value = scope.value((root.operands[0], plan.index), place)
    return value if value.dtype is total.dtype else scope.b.op("fext", value, dtype=total.dtype)


def _identities(scope: Scope, plan: Plan) -> list[Value]:
    dtypes = [(name, _type_of_total(plan, root, name)) for root, name in _reductions(plan)]
    return [scope.b.const(identity_of(name, dtype), dtype) for name, dtype in dtypes]


def _conditions(scope: Scope, plan: Plan) -> list[Condition]:
    assert plan.along
    stores = [(root, plan.index) for root in plan.roots if root.name == "store"]
    return bounds.usable(scope, plan.along, bounds.conditions_under(scope.indexer, plan.uses, stores))


def _accumulate(scope: Scope, plan: Plan, place: Place, totals: list[Value]) -> list[Value]:
    """Run every root once. A total that is a scalar takes in the whole strip."""
    b, results = scope.b, list[Value]()
    for root in plan.roots:
        if root.name == "store":
            memory.store(scope, root, plan.index, place)
            continue
        name, total = plain_combiner(root) or "", totals[len(results)]
        value = _term(scope, root, plan, place, total)
        b.loc = root.loc
        product = value.made_by("fmul") if name == "fadd" and scope.context.options.fp_fusion else None
        if not place.scalar and not total.type.lanes:
            results.append(b.scalar("vreduce", [b.splat(value), total, b.strip.vl], total.dtype, combiner=name))
        else:
            new = b.op("fma", *product.operands[:2], total) if product else b.op(name, total, value)
            results.append(b.splat(new, not place.scalar))  # `total & 0` folds to a scalar
    return results


def _plain_row(scope: Scope, plan: Plan) -> list[Value]:
    """The row's totals, as scalars. On the way they are vectors, unless the row is very short or very long."""
    b, steps, along = scope.b, plan.steps, plan.along
    assert steps and along
    lanes, seeds, conditions = Lanes(plan.useful, plan.limit), _identities(scope, plan), _conditions(scope, plan)
    in_two_registers = SHORT_ROW * scope.context.target.vlen // max(seed.dtype.bits for seed in seeds)
    short = along.extent <= in_two_registers
    block_length = MOST_TERMS_IN_A_ROW * min(
        plan.useful, in_two_registers
    )  # LMUL is not known yet, but is seldom under 2
    operands = [(root.operands[0], plan.index) for root in plan.roots if root.name == "reduce"]
    only_reduces = len(operands) == len(plan.roots)

    def body(strip: Scope, totals: list[Value]) -> list[Value]:
        results = _accumulate(strip, plan, Place(), totals)
        if short:
            return results
        return [b.vector("keep_tail", pair, pair[0].dtype) for pair in zip(results, totals, strict=True)]

    def go_on(outer: Scope, span: bounds.Span, totals: list[Value]) -> list[Value]:
        return outer.strips(steps, lanes, span, totals, body)

    def begin(outer: Scope, span: bounds.Span, _: list[Value]) -> list[Value]:
        if not only_reduces or steps.runs or outer.not_all or not _is_small(outer, operands):
            return go_on(outer, span, _splat_all(outer, lanes, seeds))
        start, *totals = _first_strip(outer, plan, lanes, span, operands, seeds)
        return go_on(outer, (start, span[1]), totals)

    def across_lanes(vectors: list[Value]) -> list[Value]:
        return [
            b.scalar("vreduce", [vector, seed, b.i64(0)], seed.dtype, combiner=name, whole=True)
            for name, vector, seed in zip(_combiners(plan), vectors, seeds, strict=True)
        ]

    def add_block(outer: Scope, span: bounds.Span, totals: list[Value]) -> list[Value]:
        parts = across_lanes(begin(outer, span, []))
        return [b.op(name, total, part) for name, total, part in zip(_combiners(plan), totals, parts, strict=True)]

    def cover(main: bounds.Piece, rest: bounds.Piece) -> list[Value]:
        outside = scope.assuming(conditions, hold=False)
        if conditions and _is_alike(outside, plan):
            span = bounds.narrow(scope, along, conditions, bounds.whole(scope, along))
            return _fold_in_rest(outside, plan, span, main(scope.assuming(conditions), span, seeds))
        return bounds.split(scope, along, conditions, seeds, main, rest)

    if short:
        return cover(go_on, go_on)
    if _is_long_sum(plan, block_length):
        blocked = in_blocks(add_block, block_length, _combiners(plan))
        return cover(blocked, blocked)
    return across_lanes(cover(begin, go_on))


def _is_alike(scope: Scope, plan: Plan) -> bool:
    """Whether the nest writes nothing here, and reduces the same scalar in every lane."""
    stored: list[Expr] = []
    for root in plan.roots:
        if root.name == "store" and scope.open_conditions(scope.indexer.guards(root, plan.index)) is None:
            continue
        if root.name == "store" and not memory.is_idle(scope, root):
            return False
        if not is_settled(scope, scope.indexer.inputs(root, plan.index)[root.name == "store"], stored):
            return False
        stored += [scope.indexer.address(root, plan.index)] if root.name == "store" else []
    return True


def _is_small(scope: Scope, operands: list[Use]) -> bool:
    made = [value.op for value, _ in scope.indexer.reach(operands) if value.shape and value.op]
    return sum(op.results[0].dtype.is_float or op.name == "load" for op in made) <= SMALL_BODY and not any(
        op.regions for op in made
    )


def _splat_all(scope: Scope, lanes: Lanes, seeds: list[Value]) -> list[Value]:
    with scope.b.over(lanes, scope.b.scalar("vlmax", (), I64, lanes=lanes)):
        return [scope.b.splat(seed) for seed in seeds]


def _first_strip(
    scope: Scope, plan: Plan, lanes: Lanes, span: bounds.Span, operands: list[Use], seeds: list[Value]
) -> list[Value]:
    """Where to go on, and the totals so far. A full first strip is the totals, which saves a splat and a combine."""
    b, (start, stop) = scope.b, span
    full = b.scalar("capacity", (), I64, lanes=lanes)

    def take() -> list[Value]:
        assert plan.steps
        strip = scope.fork(plan.steps.lane, start)
        strip.steps = plan.steps
        with b.over(lanes, full):
            totals = [b.splat(strip.value(use, Place())) for use in operands]
        # Moving on only after the loads lets the position stay in one register.
        return [b.op("add", start, b.scalar("capacity", (), I64, lanes=lanes)), *totals]

    too_short = b.compare("slt", b.op("sub", stop, start), full)
    return b.branch(too_short, lambda: [start, *_splat_all(scope, lanes, seeds)], take, rare=True)


def _fold_in_rest(scope: Scope, plan: Plan, span: bounds.Span, totals: list[Value]) -> list[Value]:
    """The elements outside `span` are all alike, so compute one, and count it as often as there are of them."""
    b, along = scope.b, plan.along
    assert along
    everything = bounds.whole(scope, along)

    def rest() -> list[Value]:
        start, stop = bounds.inside(scope, span, everything)
        count, results = b.op("sub", everything[1], b.op("sub", stop, start)), []
        for store in [root for root in plan.roots if root.name == "store"]:
            memory.store(scope, store, plan.index, FIRST)
        for (root, name), total in zip(_reductions(plan), totals, strict=True):
            value = _repeated(b, name, _term(scope, root, plan, FIRST, total), count)
            if total.type.lanes:  # into its first lane
                with b.over(total.type.lanes, b.i64(1)):
                    results.append(b.vector("keep_tail", [b.op(name, total, value), total], total.dtype))
            else:
                results.append(b.op(name, total, value))
        return results

    return b.branch(b.negate(bounds.covers(scope, span, everything)), rest, lambda: totals, rare=True)


def _repeated(b: LoopBuilder, name: str, value: Value, count: Value) -> Value:
    """What `count` copies of a scalar reduce to, for a count of at least one."""
    if name == "fadd" and value.constant != 0:
        wide = F32 if value.dtype.bits < 32 else value.dtype  # fp16 can't count far enough
        product = b.op("fmul", b.op("fext", value, dtype=wide), b.op("sitofp", count, dtype=wide))
        return product if wide is value.dtype else b.op("ftrunc", product, dtype=value.dtype, rounding="rne")
    if name in ("add", "xor"):
        return b.op("mul", value, b.resize(count if name == "add" else b.op("and", count, b.i64(1)), value.dtype))
    return value


def _general_row(scope: Scope, plan: Plan) -> list[Value]:
    """With no identity to start from, the first strip is the start. Then halve until one lane is left."""
    b, root, steps, along = scope.b, plan.roots[0], plan.steps, plan.along
    assert steps and along
    # Each halving costs a slide of the whole group, so a long group pays only for a long row.
    lanes = Lanes(plan.useful, max_count=max(2, along.extent * 8 // scope.context.target.vlen))

    def merged(where: Scope, totals: Sequence[Value], values: Sequence[Value]) -> list[Value]:
        return [
            b.vector("keep_tail", pair, pair[0].dtype)
            for pair in zip(combine(where, root, totals, values), totals, strict=True)
        ]

    def body(strip: Scope, carried: list[Value]) -> list[Value]:
        filled, *totals = carried
        values = operands_of(strip, root, plan, Place())
        first = b.compare("eq", filled, b.i64(0))
        return b.branch(first, lambda: [b.strip.vl, *values], lambda: [filled, *merged(strip.fork(), totals, values)])

    nothing = [b.undefined(held_as(result.dtype), lanes) for result in root.results]
    state = scope.strips(steps, lanes, bounds.whole(scope, along), [b.i64(0), *nothing], body)

    def halve(carried: list[Value]) -> list[Value]:
        filled, *totals = carried
        half = b.op("lshr", filled, b.i64(1))
        left = b.op("sub", filled, half)
        with b.over(lanes, half):
            return [left, *merged(scope.fork(), totals, [b.vector("slide_down", [t, left], t.dtype) for t in totals])]

    _, *totals = b.repeat(state, lambda carried: b.compare("ugt", carried[0], b.i64(1)), halve)
    return [b.scalar("extract", [total, b.i64(0)], total.dtype) for total in totals]


def _finish(scope: Scope, nest: Op, plan: Plan, place: Place, totals: Sequence[Value]) -> None:
    results = [result for root, _ in _reductions(plan) for result in root.results]
    axis = _reductions(plan)[0][0].attrs["axis"]
    index = plan.index[:axis] + plan.index[axis + 1 :]
    for result, total in zip(results, totals, strict=True):
        if total.dtype is not held_as(result.dtype):
            total = scope.b.op("ftrunc", total, dtype=result.dtype, rounding="rne")
        if result.shape:
            scope.define((result, index), place, total)
        else:
            scope.context.scalars[result] = total
    for region in nest.regions[1:]:
        for store in region.ops:
            memory.store(scope, store, index, place)
