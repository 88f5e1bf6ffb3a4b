"""The rules for loads, stores and atomics."""

from tritonrv.compiler.frontend.rules import Rule, filled, optional_operands
from tritonrv.compiler.frontend.syntax import Operation
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, I64, Type

# These numbers are those of Triton's `RMWOp` and `MemSemantic`.
_COMBINERS = {1: "and", 2: "or", 3: "xor", 4: "add", 5: "fadd", 6: "smax", 7: "smin", 8: "umax", 9: "umin"}
_EXCHANGE = 10
_RELAXED = 1

_NANOSECONDS_PER_POLL = 100  # A kernel has no clock, so a poll's timeout is counted in tries.


def _volatile_load(b: Builder, pointer: Value, type_: Type, mask: Value | None, other: Value | None = None) -> Value:
    value = b.load(pointer, type_.dtype, mask, other)
    assert isinstance(value.op, ops.Load)
    value.op.volatile = True
    return value


def _load(b: Builder, op: Operation, *operands: Value) -> Value:
    pointer, mask, other = optional_operands(op, operands)
    if pointer is None:
        raise ValueError("a load needs a pointer")
    if op.flag("isVolatile"):
        return _volatile_load(b, pointer, op.type, mask, other)
    return b.load(pointer, op.type.dtype, mask, other)


def _atomic_rmw(b: Builder, op: Operation, pointer: Value, value: Value, mask: Value | None = None) -> Value:
    kind = op.integer("atomic_rmw_op")
    if kind == _EXCHANGE:
        with b.region(Type(value.dtype), Type(value.dtype)) as combiner:
            _, new = combiner.args
            combiner.yields = [new]
    else:
        combiner = b.combiner(_COMBINERS[kind], value.dtype)
    return b.emit("atomic_rmw", [pointer, value, mask or b.const(1, I1)], op.types, [combiner]).result


def _fence(b: Builder, op: Operation) -> None:
    if op.integer("sem") != _RELAXED:
        b.emit("fence")


def _atomic_load(b: Builder, op: Operation, pointer: Value, mask: Value | None = None) -> Value:
    value = _volatile_load(b, pointer, op.type, mask)
    _fence(b, op)
    return value


def _atomic_store(b: Builder, op: Operation, pointer: Value, value: Value, mask: Value | None = None) -> list[Value]:
    _fence(b, op)
    return b.store(pointer, value, mask).results


def _atomic_poll(b: Builder, op: Operation, pointer: Value, expected: Value, timeout: Value | None = None) -> Value:
    """Reads until each element has been seen to hold its expected value, or the time is up.

    The result is true for the elements that were seen to hold it.
    """
    carried = [op.type, Type(I64)]  # which elements are still waited for, and the nanoseconds that have passed
    with b.region(*carried) as test:
        waiting, elapsed = test.args
        found = _volatile_load(b, pointer, expected.type, waiting)
        waiting = b.apply("and", waiting, b.apply("icmp", found, expected, predicate="ne"))
        again = b.any_element(waiting)
        if timeout:
            again = b.apply("and", again, b.apply("icmp", elapsed, timeout, predicate="ult"))
        test.yields = [again, waiting, elapsed]
    with b.region(*carried) as body:
        waiting, elapsed = body.args
        body.yields = [waiting, b.apply("add", elapsed, b.const(_NANOSECONDS_PER_POLL, I64))]
    missing, _ = b.emit("while", [filled(b, 1, op.type), b.const(0, I64)], carried, [test, body]).results
    _fence(b, op)
    return b.apply("xor", missing, b.const(1, I1))


RULES: dict[str, Rule] = {
    "tt.load": _load,
    "tt.store": lambda b, op, pointer, value, mask=None: b.store(pointer, value, mask).results,
    "tt.atomic_rmw": _atomic_rmw,
    "tt.atomic_cas": lambda b, op, pointer, old, new: b.emit("atomic_cas", [pointer, old, new], op.types).result,
    "tt.atomic_load": _atomic_load,
    "tt.atomic_store": _atomic_store,
    "tt.atomic_poll": _atomic_poll,
}
