"""An upper bound on an integer's magnitude, as an expression in scalars that are known only at run time.

Bounds are computed in fp64, where they can't overflow. Its rounding can't hide an overflow either: an integer that is
past the limit of i32 is past it by at least 1, which is far more than fp64 loses there, and the limit of i64 has room
to spare.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import F64, DType

# Two sides of a comparison are subtracted in an i64 register, so an i64 may use only a quarter of its range.
LARGEST_I64_INDEX = 2**61
TYPICAL_SCALAR = 2.0**14  # a generous size or stride

_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "fadd": operator.add, "fmul": operator.mul, "fdiv": operator.truediv, "fmin": min, "fmax": max,
}  # fmt: skip


def limit_of(dtype: DType) -> int:
    """The largest magnitude with which an integer of this type counts as exact."""
    return min(2 ** (dtype.bits - 1) - 1, LARGEST_I64_INDEX)


@dataclass(frozen=True, eq=False)
class Bound:
    """A constant, a reading of one scalar, or one of `_OPERATORS` on two other bounds.

    A scalar is read as "signed" (its magnitude), as "unsigned", or as a "modulus" (its magnitude, or infinity for 0).
    """

    kind: str
    optimistic: float  # the bound's value if every scalar were 1
    typical: float  # its value if every scalar were `TYPICAL_SCALAR`
    operands: tuple["Bound", ...] = ()
    scalar: Value | None = None
    # The position of the last scalar in it that the host does not know, or -1. It can't be checked before that point.
    known_after: int = -1
    of_any_value: bool = False  # it stems from the whole range of an i32 or i64, so it says nothing of real values

    @staticmethod
    def of(number: float) -> "Bound":
        return Bound("constant", float(number), float(number))

    @staticmethod
    def of_type(dtype: DType) -> "Bound":
        largest = 2.0 ** (dtype.bits - 1)
        return Bound("constant", largest, largest, of_any_value=dtype.bits >= 32)

    @staticmethod
    def reading(kind: str, scalar: Value, known_after: int) -> "Bound":
        return Bound(kind, 1.0, TYPICAL_SCALAR, scalar=scalar, known_after=known_after)

    @property
    def is_constant(self) -> bool:
        return self.kind == "constant"

    def _combine(self, kind: str, other: "Bound | float") -> "Bound":
        other = other if isinstance(other, Bound) else Bound.of(other)
        apply = _OPERATORS[kind]
        optimistic = apply(self.optimistic, other.optimistic)
        of_any_value = (all if kind == "fmin" else any)([self.of_any_value, other.of_any_value])
        if self.is_constant and other.is_constant:
            return Bound("constant", optimistic, optimistic, of_any_value=of_any_value)
        typical, known_after = apply(self.typical, other.typical), max(self.known_after, other.known_after)
        return Bound(kind, optimistic, typical, (self, other), None, known_after, of_any_value)

    def __add__(self, other: "Bound | float") -> "Bound":
        return self._combine("fadd", other)

    def __mul__(self, other: "Bound | float") -> "Bound":
        return self._combine("fmul", other)

    def __truediv__(self, other: "Bound") -> "Bound":
        return self._combine("fdiv", other)

    def at_most(self, other: "Bound | float") -> "Bound":
        return self._combine("fmin", other)

    def at_least(self, other: "Bound | float") -> "Bound":
        return self._combine("fmax", other)


class BoundWriter:
    """Appends the scalar ops that compute bounds. `fetch` gives the value that stands here for a bound's scalar."""

    def __init__(self, builder: Builder, fetch: Callable[[Value], Value]) -> None:
        self.builder, self.fetch = builder, fetch
        self._written: dict[Bound, Value] = {}

    def is_within(self, bound: Bound, limit: int) -> Value:
        return self.builder.apply("fcmp", self._write(bound), self.builder.const(limit, F64), predicate="ole")

    def _write(self, bound: Bound) -> Value:
        if bound not in self._written:
            if bound.scalar:
                value = self._read(bound.kind, self.fetch(bound.scalar))
            elif bound.is_constant:
                value = self.builder.const(bound.optimistic, F64)
            else:
                value = self.builder.apply(bound.kind, *[self._write(operand) for operand in bound.operands])
            self._written[bound] = value
        return self._written[bound]

    def _read(self, kind: str, scalar: Value) -> Value:
        b = self.builder
        if kind == "unsigned":
            return b.apply("uitofp", scalar, dtype=F64)
        magnitude = b.apply("fabs", b.apply("sitofp", scalar, dtype=F64))
        if kind == "signed":
            return magnitude
        is_zero = b.apply("icmp", scalar, b.const(0, scalar.dtype), predicate="eq")
        return b.apply("select", is_zero, b.const(math.inf, F64), magnitude)
