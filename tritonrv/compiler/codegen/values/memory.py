"""Writes the loads, stores and atomics of one strip, each in the cheapest form that its address and its mask allow.

An address with a stride gives a contiguous or a strided access, and any other an indexed one. A condition of the mask
that the loop's bounds have not decided shortens `vl` where it can, and otherwise goes into a mask register.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Index
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.codegen.bounds import divided_up
from tritonrv.compiler.codegen.builder import LoopBuilder, lowered_dtype
from tritonrv.compiler.codegen.indices import all_hold, index_value, opaque_inputs
from tritonrv.compiler.codegen.position import Part
from tritonrv.compiler.codegen.scope import Evaluation, Request, Scope
from tritonrv.compiler.codegen.values.regions import run_region
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.types import I1, I8, I16, DType

# Writes the instruction, given the first lane's address and a stride, or a base address and a vector of offsets.
_AccessWriter = Callable[[Value, Value], list[Value]]


@dataclass(frozen=True)
class _ActiveLanes:
    """The lanes that an access touches: those among the first `vl` where `mask` is true."""

    vl: Value
    mask: Value


def load(scope: Scope, op: ops.Load, index: Index, part: Part) -> Evaluation:
    b, dtype, origin = scope.b, _dtype_in_memory(op), _origin(scope, op)
    conditions = scope.facts.undecided(scope.indexer.guards(op, index))
    if conditions is None:  # it is masked off throughout
        (masked_off,) = yield [scope.request(element_of(op.other, index), part)]
        return masked_off
    address = scope.indexer.address(op, index)
    if (address, part.row) in scope.stored:
        return scope.stored[address, part.row]
    other = None
    if conditions:
        (other,) = yield [scope.request(element_of(op.other, index), part)]
        b.loc = op.loc
        other = _as_in_memory(b, other)
    yield _inputs_of_mask_and_address(scope, op, index, part, conditions)
    b.loc = op.loc

    if part.is_scalar:
        at = index_value(scope, address, part.row)
        (loaded,) = b.branch(
            all_hold(scope, conditions, part.row),
            lambda: [b.scalar("scalar_load", [at], dtype, volatile=op.volatile, origin=origin)],
            lambda: [other or b.undefined(dtype, None)],
        )
    else:
        active = _active_lanes(scope, conditions, part)
        fill = b.splat(other) if other else b.undefined(dtype, b.strip.lanes)

        def write(base: Value, stride: Value) -> list[Value]:
            return [_vector_load(b, base, stride, active, fill, origin)]

        (loaded,) = _with_address(scope, op, index, part, write)
    return b.compare("ne", loaded, b.const(0, I8)) if op.dtype is I1 else loaded


def store(scope: Scope, op: ops.Store, index: Index, part: Part, fields: int = 1) -> None:
    """With several `fields`, it stores that many rows at once, as segments."""
    b = scope.b
    b.loc = op.loc
    conditions = scope.facts.undecided(scope.indexer.guards(op, index))
    if conditions is None:
        return
    source, address = element_of(op.value, index), scope.indexer.address(op, index)
    rows = [scope.value(source, Part(part.row + field, part.is_scalar)) for field in range(fields)]
    if not conditions and scope.context.aliasing.buffer(op):
        scope.stored[address, part.row] = rows[0]
    if is_unread(scope, op):
        return
    if op.remark:
        scope.context.remarks[op.remark] = None
    rows = [_as_in_memory(b, row) for row in rows]
    if part.is_scalar:
        operands = [index_value(scope, address, part.row), rows[0]]
        b.branch(all_hold(scope, conditions, part.row), lambda: b.emit("scalar_store", operands).results)
        return
    active, vectors = _active_lanes(scope, conditions, part), [b.splat(row) for row in rows]

    def write(base: Value, stride: Value) -> list[Value]:
        return b.emit("vstore", [base, stride, active.mask, *vectors, active.vl], origin=_origin(scope, op)).results

    _with_address(scope, op, index, part, write, is_segment=fields > 1)


def is_unread(scope: Scope, op: ops.Store) -> bool:
    """Whether nothing will read from memory what a store to scratch would write here."""
    return op.forwarded or scope.facts.undecided(scope.context.demand.get(op, [])) is None


def atomic(scope: Scope, op: ops.Atomic, index: Index, part: Part) -> Value:
    """Returns the old value. Unless the op is `shared`, no other hart runs, so a load and a store will do.

    A nest with an atomic has a vector axis only if that is so, and if its lanes are known not to collide.
    """
    b, dtype = scope.b, lowered_dtype(op.dtype)
    b.loc = op.loc
    conditions = scope.facts.undecided(scope.indexer.guards(op, index))
    zero = b.const(0, dtype)
    if conditions is None:
        return zero
    assert isinstance(op, (ops.AtomicRmw, ops.AtomicCas))
    operands = [op.expected, op.value] if isinstance(op, ops.AtomicCas) else [op.value]
    data = [scope.value(element_of(operand, index), part) for operand in operands]

    def updated(old: Value) -> Value:
        if isinstance(op, ops.AtomicRmw):
            return run_region(scope, op.combiner, [old, *data])[0]
        expected, value = data
        return b.apply("select", b.compare("eq", b.bits(old), b.bits(expected)), value, old)

    if not part.is_scalar:
        active = _active_lanes(scope, conditions, part)

        def update_strip(base: Value, stride: Value) -> list[Value]:
            fill = b.splat(zero) if conditions else b.undefined(dtype, b.strip.lanes)
            old = _vector_load(b, base, stride, active, fill)
            b.emit("vstore", [base, stride, active.mask, b.splat(updated(old)), active.vl])
            return [old]

        return _with_address(scope, op, index, part, update_strip)[0]

    address = index_value(scope, scope.indexer.address(op, index))

    def update_one() -> list[Value]:
        if not op.shared:
            old = b.scalar("scalar_load", [address], dtype, volatile=not op.domain)  # it may be a spin lock
            b.emit("scalar_store", [address, updated(old)])
            return [old]
        if isinstance(op, ops.AtomicCas):
            return [b.scalar("scalar_cas", [address, *data], dtype)]
        with b.region(zero.type, zero.type, conditional=True) as combiner:
            combiner.yields = run_region(scope, op.combiner, combiner.args)
        return b.emit("scalar_rmw", [address, *data], [zero.type], [combiner]).results

    return b.branch(all_hold(scope, conditions), update_one, lambda: [zero])[0]


def _dtype_in_memory(op: ops.Access) -> DType:
    return I8 if op.dtype is I1 else lowered_dtype(op.dtype)


def _as_in_memory(b: LoopBuilder, value: Value) -> Value:
    return b.resize(value, I8) if value.dtype is I1 else value


def _origin(scope: Scope, op: ops.Access) -> str:
    """The name of the one parameter that the access goes to, or an empty string. Only parameters have names."""
    origin, *others = scope.context.aliasing.origins(op.pointer)
    return "" if others else origin.name


def _vector_load(
    b: LoopBuilder, base: Value, stride: Value, active: _ActiveLanes, fill: Value, origin: str = ""
) -> Value:
    with b.over(b.strip.lanes, active.vl):
        return b.vector("vload", [base, stride, active.mask, fill], fill.dtype, origin=origin)


def _inputs_of_mask_and_address(
    scope: Scope, op: ops.Load, index: Index, part: Part, conditions: Sequence[Condition]
) -> list[Request]:
    """What a load is about to ask for. It is requested ahead, so that a chain of dependent loads does not recurse."""
    strides = None if part.is_scalar else scope.position.strides
    requests = []
    for condition in conditions:
        if strides and not _lane_coefficient(scope, condition):
            requests.append(_mask_element(scope, condition, part))
        else:
            requests += opaque_inputs(scope, condition.expr, part.row)
    address = scope.indexer.address(op, index)
    if strides and strides.of(address) is None:
        return [*requests, scope.request(Element(op.pointer, index), part)]
    return requests + opaque_inputs(scope, address, part.row)


def _stride_of_condition(scope: Scope, condition: Condition) -> Expr | None:
    assert scope.position.strides
    return scope.position.strides.of(condition.expr) if scope.masks_as_bounds else None


def _lane_coefficient(scope: Scope, condition: Condition) -> int | None:
    """How much the condition's expression grows from lane to lane, if that is a constant."""
    stride = _stride_of_condition(scope, condition)
    return stride.constant if stride else None


def _mask_element(scope: Scope, condition: Condition, part: Part) -> Request:
    """The condition as the kernel wrote it."""
    assert condition.source
    return scope.request(condition.source, Part(part.row, is_scalar=_stride_of_condition(scope, condition) is ZERO))


def _active_lanes(scope: Scope, conditions: Sequence[Condition], part: Part) -> _ActiveLanes:
    b = scope.b
    vl, mask = b.strip.vl, b.true()
    for condition in conditions:
        coefficient = _lane_coefficient(scope, condition) or 0
        if coefficient < 0:  # it holds up to some lane
            lanes = divided_up(b, index_value(scope, condition.expr + 1, part.row), -coefficient)
            vl = b.apply("smin", vl, b.apply("smax", lanes, b.i64(0)))
        elif coefficient > 0:  # it holds from some lane on
            skipped = divided_up(b, index_value(scope, -condition.expr, part.row), coefficient)
            last_skipped = b.apply("smax", b.apply("sub", b.apply("smin", skipped, b.strip.vl), b.i64(1)), b.i64(-1))
            # Lane numbers fit 16 bits, and the same vector of them serves every such mask.
            mask = b.apply("and", mask, b.compare("sgt", b.lane_index(I16), b.resize(last_skipped, I16)))
        else:
            holds = scope.value(*_mask_element(scope, condition, part))
            if holds.is_vector:
                mask = b.apply("and", mask, holds)
            else:
                vl = b.apply("select", holds, vl, b.i64(0))
    return _ActiveLanes(vl, mask)


def _with_address(
    scope: Scope, op: ops.Access, index: Index, part: Part, write: _AccessWriter, is_segment: bool = False
) -> list[Value]:
    """Computes the addresses of a vector access, and has `write` emit the access."""
    b, context, size = scope.b, scope.context, op.dtype.size
    assert scope.position.strides
    address = scope.indexer.address(op, index)
    stride = scope.position.strides.of(address)
    if stride is None:
        offsets, base = b.split_sum(b.splat(scope.value(Element(op.pointer, index), part)))
        assert offsets
        reason = f"the addresses in {context.aliasing.describe(op)} are not evenly spaced"
        context.remarks[Remark(op.loc, "indexed", reason)] = None
        b.loc = op.loc
        return write(base or b.i64(0), offsets)

    if stride in scope.position.tested_strides:
        stride = Expr.of(scope.position.tested_strides[stride])
    first, stride_value = index_value(scope, address, part.row), index_value(scope, stride, part.row)
    b.loc = op.loc
    if stride.constant != size:
        why = "is not known to be 1" if stride.constant is None else f"is {stride.constant / size:g}, not 1"
        context.remarks[Remark(op.loc, "strided", f"stride of {context.aliasing.describe(op)} {why}")] = None
    if stride.constant is not None or is_segment:
        return write(first, stride_value)
    is_contiguous = b.compare("eq", stride_value, b.i64(size))  # a strided instruction is slow even then
    return b.branch(is_contiguous, lambda: write(first, b.i64(size)), lambda: write(first, stride_value))
