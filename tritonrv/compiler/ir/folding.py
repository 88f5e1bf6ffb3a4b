"""What an elementwise op comes to when some of its operands are constants. Serves tile IR and loop IR alike."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import OPS_BY_NAME, Value
from tritonrv.compiler.ir.types import DType

SIGNED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_, "or": operator.or_,
    "xor": operator.xor, "smin": min, "smax": max, "eq": operator.eq, "ne": operator.ne,
    "slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge,
}  # fmt: skip
UNSIGNED: dict[str, Callable[[int, int], int]] = {
    "umin": min, "umax": max, "ult": operator.lt, "ule": operator.le, "ugt": operator.gt, "uge": operator.ge,
    "udiv": lambda a, b: a // b if b else -1, "urem": lambda a, b: a % b if b else a,
}  # fmt: skip
NEUTRAL = {
    "add": 0, "sub": 0, "addptr": 0, "or": 0, "xor": 0, "shl": 0, "lshr": 0, "ashr": 0, "and": -1,
    "mul": 1, "sdiv": 1, "udiv": 1,
}  # fmt: skip
ABSORBING = {"mul": 0, "and": 0, "or": -1}


def ordered(name: str, operands: Sequence[Value]) -> list[Value]:
    """The operands with a tile or vector first and a constant last, where their order is free."""
    if not issubclass(OPS_BY_NAME[name], ops.Commutative):
        return list(operands)
    return sorted(operands, key=lambda v: 2 if v.constant is not None else not (v.shape or v.type.lanes))


def fold(name: str, operands: Sequence[Value], dtype: DType, attrs: Mapping[str, Any]) -> Value | float | None:
    """An existing value or a number that equals the op's result, or None. `operands` must be `ordered`."""
    first, last = operands[0], operands[-1]
    if name == "select":
        if first.constant is not None:
            return operands[1] if first.constant else last
        return last if operands[1] is last else None
    if name in ("sext", "zext", "trunc", "bitcast", "fext"):
        return _fold_cast(name, first, dtype)
    if first.dtype.is_float or len(operands) != 2:
        return None
    if name in ("and", "or", "smin", "smax", "umin", "umax") and first is last:
        return first
    if name == "icmp" and first is last:
        return int(attrs["predicate"] in ("eq", "sle", "sge", "ule", "uge"))
    if last.constant is None:
        return 0 if name in ("sub", "xor") and first is last else None
    if name in NEUTRAL and last.constant == last.dtype.wrap(NEUTRAL[name]):
        return first
    if name in ABSORBING and last.constant == dtype.wrap(ABSORBING[name]):
        return ABSORBING[name]
    if first.constant is None:
        return None
    key, bits = attrs.get("predicate", name), first.dtype.bits
    if key in SIGNED:
        return int(SIGNED[key](_signed(first), _signed(last)))
    if key in UNSIGNED:
        return int(UNSIGNED[key](first.constant % (1 << bits), last.constant % (1 << bits)))
    return int(first.constant << last.constant % bits) if name == "shl" else None


def _fold_cast(name: str, source: Value, dtype: DType) -> Value | float | None:
    if source.dtype is dtype:
        return source
    undone = {"trunc": ("sext", "zext"), "bitcast": ("bitcast",)}.get(name, ())
    if (inner := source.made_by(*undone)) and inner.operands[0].dtype is dtype:
        return inner.operands[0]
    if source.constant is None or name == "bitcast":
        return None
    if name == "fext":
        return float(source.constant)
    return int(source.constant % (1 << source.dtype.bits)) if name == "zext" else _signed(source)


def _signed(value: Value) -> int:
    return int(-value.constant if value.dtype.bits == 1 else value.constant)
