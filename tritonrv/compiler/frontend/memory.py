"""Loads, stores and atomics."""

from tritonrv.compiler.frontend.rules import Rule, filled, optional_operands
from tritonrv.compiler.frontend.syntax import Operation
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, I64, Type

_COMBINERS = {1: "and", 2: "or", 3: "xor", 4: "add", 5: "fadd", 6: "smax", 7: "smin", 8: "umax", 9: "umin", 10: None}
_RELAXED = 1
_NANOSECONDS_A_POLL = 100  # a kernel has no clock, so a poll's timeout is counted in tries


def _volatile_load(b: Builder, pointer: Value, type_: Type, mask: Value | None, other: Value | None = None) -> Value:
    value = b.load(pointer, type_.dtype, mask, other)
    b.block.ops[-1].attrs["volatile"] = True
    return value


def _load(b: Builder, op: Operation, *operands: Value) -> Value:
    _, mask, other = optional_operands(op, operands)
    if op.flag("isVolatile"):
        return _volatile_load(b, operands[0], op.type, mask, other)
    return b.load(operands[0], op.type.dtype, mask, other)


def _atomic_rmw(b: Builder, op: Operation, pointer: Value, value: Value, mask: Value | None = None) -> Value:
    combiner = _COMBINERS[op.integer("atomic_rmw_op")]
    with b.region(Type(value.dtype), Type(value.dtype)) as combine:
        combine.yields = [b.apply(combiner, *combine.args) if combiner else combine.args[1]]
    return b.emit("atomic_rmw", [pointer, value, mask or b.const(1, I1)], op.types, [combine]).result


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
    """Read until each element has been seen to hold its expected value. Gives the elements that have."""
    state = [op.type, Type(I64)]
    with b.region(*state) as attempt:
        waiting, elapsed = attempt.args
        found = _volatile_load(b, pointer, expected.type, waiting)
        waiting = b.apply("and", waiting, b.apply("icmp", found, expected, predicate="ne"))
        again = b.any_element(waiting)
        if timeout:
            again = b.apply("and", again, b.apply("icmp", elapsed, timeout, predicate="ult"))
        attempt.yields = [again, waiting, elapsed]
    with b.region(*state) as wait:
        wait.yields = [wait.args[0], b.apply("add", wait.args[1], b.const(_NANOSECONDS_A_POLL, I64))]
    missing, _ = b.emit("while", [filled(b, 1, op.type), b.const(0, I64)], state, [attempt, wait]).results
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
