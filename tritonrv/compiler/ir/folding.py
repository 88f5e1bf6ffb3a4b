"""Constant folding and algebraic identities for elementwise ops, at any level. Float arithmetic is never folded."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import OPS_BY_NAME, Value
from tritonrv.compiler.ir.types import F16, F32, F64, DType

# By the name of an op, or the predicate of an `icmp`.
_ON_SIGNED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_, "or": operator.or_,
    "xor": operator.xor, "smin": min, "smax": max, "eq": operator.eq, "ne": operator.ne,
    "slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge,
}  # fmt: skip
_ON_UNSIGNED: dict[str, Callable[[int, int], int]] = {
    "umin": min, "umax": max, "ult": operator.lt, "ule": operator.le, "ugt": operator.gt, "uge": operator.ge,
    "udiv": lambda a, b: a // b if b else -1, "urem": lambda a, b: a % b if b else a,
}  # fmt: skip
_RIGHT_IDENTITY = {
    "add": 0, "sub": 0, "addptr": 0, "or": 0, "xor": 0, "shl": 0, "lshr": 0, "ashr": 0, "and": -1,
    "mul": 1, "sdiv": 1, "udiv": 1,
}  # fmt: skip
_ABSORBING = {"mul": 0, "and": 0, "or": -1}
_EXACT_IN_ANY_FLOAT = frozenset(range(-256, 257))  # such as a masked load's `other=0`
_IDEMPOTENT = frozenset({"and", "or", "smin", "smax", "umin", "umax"})
_REFLEXIVE_PREDICATES = frozenset({"eq", "sle", "sge", "ule", "uge"})


def in_canonical_order(name: str, operands: Sequence[Value]) -> list[Value]:
    """For a commutative op, tiles and vectors come first, then scalars, then constants."""
    if not issubclass(OPS_BY_NAME[name], ops.Commutative):
        return list(operands)
    return sorted(operands, key=_rank)


def _rank(value: Value) -> int:
    if value.constant is not None:
        return 2
    return 0 if value.shape or value.is_vector else 1


def fold(name: str, operands: Sequence[Value], dtype: DType, attrs: Mapping[str, Any]) -> Value | float | None:
    """An existing value or a number that equals the op's result, or None. `operands` must be in canonical order."""
    if name == "select":
        condition, if_true, if_false = operands
        if condition.constant is not None:
            return if_true if condition.constant else if_false
        return if_false if if_true is if_false else None
    if name in ("sext", "zext", "trunc", "bitcast", "fext"):
        return _fold_cast(name, operands[0], dtype)
    if name in ("sitofp", "ftrunc") and (number := operands[0].constant) is not None and dtype in (F16, F32, F64):
        number = number if name == "ftrunc" else _signed(operands[0])
        return float(number) if number in _EXACT_IN_ANY_FLOAT else None
    if operands[0].dtype.is_float or len(operands) != 2:
        return None
    return _fold_integers(attrs.get("predicate", name), operands[0], operands[1])


def _fold_integers(name: str, left: Value, right: Value) -> Value | int | None:
    if left is right:
        if name in _IDEMPOTENT:
            return left
        if name in _REFLEXIVE_PREDICATES:
            return 1
        if name in ("sub", "xor", "ne", "slt", "sgt", "ult", "ugt"):
            return 0
    number = right.constant
    if number is None:
        return None
    if name in _RIGHT_IDENTITY and number == right.dtype.wrap(_RIGHT_IDENTITY[name]):
        return left
    if name in _ABSORBING and number == right.dtype.wrap(_ABSORBING[name]):
        return _ABSORBING[name]
    if left.constant is None:
        return None
    if name in _ON_SIGNED:
        return int(_ON_SIGNED[name](_signed(left), _signed(right)))
    if name in _ON_UNSIGNED:
        return int(_ON_UNSIGNED[name](_unsigned(left), _unsigned(right)))
    return int(left.constant << (number % left.dtype.bits)) if name == "shl" else None


def _fold_cast(name: str, source: Value, dtype: DType) -> Value | float | None:
    if source.dtype is dtype:
        return source
    undone: ops.Cast | None = None
    if name == "trunc":
        undone = source.defined_by(ops.SExt, ops.ZExt)
    elif name == "bitcast":
        undone = source.defined_by(ops.Bitcast)
    if undone and undone.source.dtype is dtype:
        return undone.source
    if source.constant is None or name == "bitcast":
        return None
    if name == "fext":
        return float(source.constant)
    return _unsigned(source) if name == "zext" else _signed(source)


def _signed(value: Value) -> int:
    """A constant i1 holds 1 for true, which is -1 when read as signed."""
    return int(-value.constant if value.dtype.bits == 1 else value.constant)


def _unsigned(value: Value) -> int:
    return int(value.constant % (1 << value.dtype.bits))
