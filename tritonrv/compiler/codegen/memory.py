"""Loads, stores and atomics of one strip, each in the cheapest form that its address and mask allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Index
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.codegen.bounds import divided_up
from tritonrv.compiler.codegen.builder import held_as
from tritonrv.compiler.codegen.regions import RegionRunner
from tritonrv.compiler.codegen.scope import Place, Scope
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.types import I1, I8, I16, I64, DType


@dataclass(frozen=True)
class _Window:
    """The lanes that an access touches: the first `vl`, where `mask` is true."""

    vl: Value
    mask: Value


def load(scope: Scope, op: Op, index: Index, place: Place) -> Value:
    b, dtype = scope.b, _in_memory(op.result.dtype)
    other = scope.indexer.inputs(op, index)[2]
    conditions = scope.open_conditions(scope.indexer.guards(op, index))
    if conditions is None:
        return scope.value(other, place)
    address = scope.indexer.address(op, index)
    if (address, place.row) in scope.stored:
        return scope.stored[address, place.row]
    fallback = _to_memory(scope, scope.value(other, place)) if conditions else None
    if place.scalar:
        at, volatile = scope.number(address, place.row), op.attrs.get("volatile", False)
        (loaded,) = b.branch(
            scope.holds(conditions, place.row),
            lambda: [b.scalar("scalar_load", [at], dtype, volatile=volatile)],
            lambda: [fallback or b.undefined(dtype, None)],
        )
    else:
        window = _window(scope, conditions, place)
        fill = b.splat(fallback) if fallback else b.undefined(dtype, b.strip.lanes)

        def access(base: Value, step: Value) -> list[Value]:
            with b.over(b.strip.lanes, window.vl):
                return [b.vector("vload", [base, step, window.mask, fill], dtype)]

        (loaded,) = _locate(scope, op, index, place, dtype, access)
    return b.compare("ne", loaded, b.const(0, I8)) if op.result.dtype is I1 else loaded


def store(scope: Scope, op: Op, index: Index, place: Place, fields: int = 1) -> None:
    """With several `fields`, store that many rows at once: their elements are neighbours in memory."""
    b = scope.b
    b.loc = op.loc
    conditions = scope.open_conditions(scope.indexer.guards(op, index))
    if conditions is None:
        return
    source = scope.indexer.inputs(op, index)[1]
    values = [scope.value(source, Place(place.row + field, place.scalar)) for field in range(fields)]
    address = scope.indexer.address(op, index)
    if not conditions and scope.context.aliasing.buffer(op):
        scope.stored[address, place.row] = values[0]
    if is_idle(scope, op):
        return
    if remark := op.attrs.get("remark"):
        scope.context.remarks[remark] = None
    values = [_to_memory(scope, value) for value in values]
    if place.scalar:
        operands = [scope.number(address, place.row), values[0]]
        b.branch(scope.holds(conditions, place.row), lambda: b.emit("scalar_store", operands).results)
        return
    window, vectors = _window(scope, conditions, place), [b.splat(value) for value in values]

    def access(base: Value, step: Value) -> list[Value]:
        return b.emit("vstore", [base, step, window.mask, *vectors, window.vl]).results

    _locate(scope, op, index, place, values[0].dtype, access, fields)


def is_idle(scope: Scope, store: Op) -> bool:
    """Whether nothing will read from memory what a store to scratch would write here."""
    return bool(store.attrs.get("forwarded")) or scope.open_conditions(scope.context.needed.get(store, [])) is None


def atomic(scope: Scope, op: Op, index: Index, place: Place) -> Value:
    """In a strip, the lanes are known not to collide and no other hart runs, so a load and a store will do."""
    b, dtype = scope.b, held_as(op.result.dtype)
    b.loc = op.loc
    conditions = scope.open_conditions(scope.indexer.guards(op, index))
    zero = b.const(0, dtype)
    if conditions is None:
        return zero
    inputs = scope.indexer.inputs(op, index)
    given = [scope.value(use, place) for use in inputs[1 : 2 if op.name == "atomic_rmw" else 3]]

    def update(old: Value, value: Value) -> Value:
        if op.name == "atomic_rmw":
            return RegionRunner(b, lambda outer: scope.value((outer, ()))).run(op.regions[0], [old, value])[0]
        return b.op("select", b.compare("eq", b.bits(old), b.bits(value)), given[1], old)

    if not place.scalar:
        window = _window(scope, conditions, place)

        def access(base: Value, step: Value) -> list[Value]:
            fill = b.splat(zero) if conditions else b.undefined(dtype, b.strip.lanes)
            with b.over(b.strip.lanes, window.vl):
                old = b.vector("vload", [base, step, window.mask, fill], dtype)
            b.emit("vstore", [base, step, window.mask, b.splat(update(old, given[0])), window.vl])
            return [old]

        return _locate(scope, op, index, place, dtype, access)[0]

    address = scope.number(scope.indexer.address(op, index))

    def once() -> list[Value]:
        if not op.attrs["shared"]:
            old = b.scalar("scalar_load", [address], dtype, volatile=not op.operands[0].shape)
            b.emit("scalar_store", [address, update(old, given[0])])
            return [old]
        if op.name == "atomic_cas":
            return [b.scalar("scalar_cas", [address, *given], dtype)]
        with b.region(given[0].type, given[0].type, conditional=True) as region:
            region.yields = [update(*region.args)]
        return b.emit("scalar_rmw", [address, given[0]], [given[0].type], [region]).results

    return b.branch(scope.holds(conditions), once, lambda: [zero])[0]


def _in_memory(dtype: DType) -> DType:
    return I8 if dtype is I1 else held_as(dtype)


def _to_memory(scope: Scope, value: Value) -> Value:
    return scope.b.resize(value, I8) if value.dtype is I1 else value


def _window(scope: Scope, conditions: Sequence[Condition], place: Place) -> _Window:
    """A condition that is the same in all lanes, or that holds up to some lane, shortens vl and needs no mask."""
    b, steps = scope.b, scope.steps
    assert steps
    vl, mask = b.strip.vl, b.const(1, I1)
    for condition in conditions:
        step = None if "bounds" in scope.context.options.disabled else steps.of(condition.expr)
        slope = (step.constant or 0) if step else 0
        if slope < 0:
            count = divided_up(scope, scope.number(condition.expr + 1, place.row), -slope)
            vl = b.op("smin", vl, b.op("smax", count, b.i64(0)))
            continue
        if slope > 0:  # lane numbers fit 16 bits, and the same vector of them serves every such mask
            skipped = divided_up(scope, scope.number(condition.expr * -1, place.row), slope)
            last = b.op("smax", b.op("sub", b.op("smin", skipped, b.strip.vl), b.i64(1)), b.i64(-1))
            mask = b.op("and", mask, b.compare("sgt", b.vector("lane_index", [], I16), b.resize(last, I16)))
            continue
        test = scope.value(condition.source, Place(place.row, scalar=step == ZERO))
        if test.type.lanes:
            mask = b.op("and", mask, test)
        else:
            vl = b.op("select", test, vl, b.i64(0))
    return _Window(vl, mask)


def _locate(
    scope: Scope,
    op: Op,
    index: Index,
    place: Place,
    dtype: DType,
    access: Callable[[Value, Value], list[Value]],
    fields: int = 1,
) -> list[Value]:
    """Call `access` with the first lane's address and a stride, or with a base and a vector of offsets."""
    b, context = scope.b, scope.context
    assert scope.steps
    address = scope.indexer.address(op, index)
    step = scope.steps.of(address)
    name = context.aliasing.name(op)
    if step is None:
        offsets, base = b.split_sum(b.splat(scope.value((op.operands[0], index), place)))
        context.remarks[Remark(op.loc, "indexed", f"the addresses in {name} are not evenly spaced")] = None
        assert offsets
        b.loc = op.loc
        return access(base or b.i64(0), offsets)
    step = Expr.of(scope.known_steps[step]) if step in scope.known_steps else step
    base, stride = scope.number(address, place.row), scope.number(step, place.row)
    b.loc = op.loc
    if step.constant != dtype.size:
        why = "is not known to be 1" if step.constant is None else f"is {step.constant / dtype.size:g}, not 1"
        context.remarks[Remark(op.loc, "strided", f"stride of {name} {why}")] = None
    if step.constant is not None or fields > 1:
        return access(base, stride)
    unit = b.const(dtype.size, I64)
    return b.branch(b.compare("eq", stride, unit), lambda: access(base, unit), lambda: access(base, stride))
