"""An upper bound on an integer's magnitude, as a formula in scalars that are known only at run time.

Bounds are computed in fp64, where they can't overflow. Its rounding can't hide an overflow either: an integer that is
past the limit of i32 is past it by at least 1, which is far more than fp64 loses there, and the limit of i64 has room
to spare.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import DType

# The two sides of a comparison are subtracted to give a loop's start or stop, and those two are subtracted in turn.
# All of that must fit an i64 register, even when one side of each is clamped to twice this limit.
LARGEST_I64_INDEX = 2**60
TYPICAL_SCALAR = 2.0**14  # a generous size or stride
BEFORE_LAUNCH = -1  # the position at which the host knows a scalar, before any point of the kernel

# A scalar is read for its magnitude, as unsigned, or as a modulus: its magnitude, but infinity for zero.
Reading = Literal["signed", "unsigned", "modulus"]
Operator = Literal["fadd", "fmul", "fdiv", "fmin", "fmax"]

_OPERATORS: dict[Operator, Callable[[float, float], float]] = {
    "fadd": operator.add, "fmul": operator.mul, "fdiv": operator.truediv, "fmin": min, "fmax": max,
}  # fmt: skip


def limit_of(dtype: DType) -> int:
    """The largest magnitude that an integer of this type may have if it is to count as one that never wraps."""
    return min((1 << (dtype.bits - 1)) - 1, LARGEST_I64_INDEX)


@dataclass(frozen=True, eq=False)
class Bound:
    """A constant, a reading of one scalar, or an operator applied to two other bounds."""

    kind: Literal["constant"] | Reading | Operator
    optimistic: float  # the bound's value if every scalar were 1; for a constant, simply its value
    typical: float  # its value if every scalar were `TYPICAL_SCALAR`
    operands: tuple["Bound", ...] = ()
    scalar: Value | None = None
    known_after: int = BEFORE_LAUNCH  # the position of its last scalar, before which it can't be checked
    of_any_value: bool = False  # It stems from the whole range of an i32 or i64, so it says nothing of real values.

    @staticmethod
    def of(number: float) -> "Bound":
        return Bound("constant", float(number), float(number))

    @staticmethod
    def of_type(dtype: DType) -> "Bound":
        largest = 2.0 ** (dtype.bits - 1)
        return Bound("constant", largest, largest, of_any_value=dtype.bits >= 32)

    @staticmethod
    def reading(kind: Reading, scalar: Value, known_after: int) -> "Bound":
        return Bound(kind, 1.0, TYPICAL_SCALAR, scalar=scalar, known_after=known_after)

    @property
    def is_constant(self) -> bool:
        return self.kind == "constant"

    @property
    def is_known_to_host(self) -> bool:
        return self.known_after == BEFORE_LAUNCH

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

    def _combine(self, kind: Operator, other: "Bound | float") -> "Bound":
        other = other if isinstance(other, Bound) else Bound.of(other)
        apply = _OPERATORS[kind]
        optimistic, typical = apply(self.optimistic, other.optimistic), apply(self.typical, other.typical)
        if kind == "fmin":
            of_any_value = self.of_any_value and other.of_any_value
        else:
            of_any_value = self.of_any_value or other.of_any_value
        if self.is_constant and other.is_constant:
            return Bound("constant", optimistic, typical, of_any_value=of_any_value)
        known_after = max(self.known_after, other.known_after)
        return Bound(kind, optimistic, typical, (self, other), known_after=known_after, of_any_value=of_any_value)
