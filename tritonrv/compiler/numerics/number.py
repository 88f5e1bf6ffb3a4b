"""Lets arithmetic on IR values be written as Python expressions.

Each operator appends exactly one op, in the order in which Python evaluates it. Nothing is fused or reassociated
afterwards, so an expression rounds just where it is written to. Two idioms recur:

    a.fma(b, c)                          a * b + c, rounded once
    where(unusual, a, b, rare=True)      a select whose `a` is computed only for strips in which some lane needs it
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import F32, FLOATS, INTEGERS, DType
from tritonrv.compiler.numerics.coefficients import TABLES

Operand: TypeAlias = "Num | float"

# These describe f32 and f64, by their width.
MANTISSA_BITS = {32: 23, 64: 52}
EXPONENT_BIAS = {32: 127, 64: 1023}


@dataclass(frozen=True, eq=False)
class Num:
    """A scalar or a tile. A Python number beside it takes its type. Integers compare and shift as signed."""

    builder: Builder
    value: Value

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def width(self) -> int:
        return self.dtype.bits

    @property
    def sign_bit(self) -> int:
        """A mask of the highest bit."""
        return 1 << (self.width - 1)

    def const(self, number: float) -> "Num":
        """A scalar constant of this value's type."""
        exact = float(np.float32(number)) if self.dtype is F32 else number
        return Num(self.builder, self.builder.const(exact, self.dtype))

    def lift(self, other: Operand) -> "Num":
        """Turns a Python number into a constant of this value's type, and leaves a Num as it is."""
        return other if isinstance(other, Num) else self.const(other)

    def apply(self, name: str, *others: Operand, dtype: DType | None = None, **attrs: Any) -> "Num":
        operands = [self.lift(other).value for other in others]
        return Num(self.builder, self.builder.apply(name, self.value, *operands, dtype=dtype, **attrs))

    def _either(self, integer: str, floating: str, other: Operand) -> "Num":
        return self.apply(floating if self.dtype.is_float else integer, other)

    def _compare(self, integer: str, floating: str, other: Operand) -> "Num":
        if self.dtype.is_float:
            return self.apply("fcmp", other, predicate=floating)
        return self.apply("icmp", other, predicate=integer)

    def __add__(self, other: Operand) -> "Num":
        return self._either("add", "fadd", other)

    def __sub__(self, other: Operand) -> "Num":
        return self._either("sub", "fsub", other)

    def __rsub__(self, other: float) -> "Num":
        return self.const(other) - self

    def __mul__(self, other: Operand) -> "Num":
        return self._either("mul", "fmul", other)

    def __neg__(self) -> "Num":
        return self.apply("fneg") if self.dtype.is_float else 0 - self

    def __abs__(self) -> "Num":
        return self.apply("fabs")

    def __and__(self, other: Operand) -> "Num":
        return self.apply("and", other)

    def __or__(self, other: Operand) -> "Num":
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> "Num":
        return self.apply("xor", other)

    def __invert__(self) -> "Num":
        return self ^ -1

    def __lshift__(self, other: Operand) -> "Num":
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> "Num":
        return self.apply("ashr", other)

    def __lt__(self, other: Operand) -> "Num":
        return self._compare("slt", "olt", other)

    def __le__(self, other: Operand) -> "Num":
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Operand) -> "Num":
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Operand) -> "Num":
        return self._compare("sge", "oge", other)

    def __bool__(self) -> bool:
        raise TypeError("an IR value is not known while compiling: use `where`")

    def eq(self, other: Operand) -> "Num":
        return self._compare("eq", "oeq", other)

    def ne(self, other: Operand) -> "Num":
        return self._compare("ne", "une", other)

    def unsigned_above(self, other: Operand) -> "Num":
        return self.apply("icmp", other, predicate="ugt")

    def unsigned_min(self, other: Operand) -> "Num":
        return self.apply("umin", other)

    def lshr(self, other: Operand) -> "Num":
        return self.apply("lshr", other)

    def min(self, other: Operand) -> "Num":
        return self._either("smin", "fmin", other)

    def max(self, other: Operand) -> "Num":
        return self._either("smax", "fmax", other)

    def fma(self, factor: Operand, addend: Operand) -> "Num":
        return self.apply("fma", factor, addend)

    def copysign(self, sign: "Num") -> "Num":
        return self.apply("copysign", sign)

    def bitcast(self, dtype: DType) -> "Num":
        return self if dtype is self.dtype else self.apply("bitcast", dtype=dtype)

    def bits(self) -> "Num":
        """Reads a float's bits as an integer."""
        return self.bitcast(INTEGERS[self.width])

    def as_float(self) -> "Num":
        """Reads an integer's bits as a float."""
        return self.bitcast(FLOATS[self.width])

    def to_float(self) -> "Num":
        """Converts a signed integer to a float of the same width and value."""
        return self.apply("sitofp", dtype=FLOATS[self.width])

    def resize(self, width: int, extend: str = "sext") -> "Num":
        if width == self.width:
            return self
        return self.apply(extend if width > self.width else "trunc", dtype=INTEGERS[width])

    def convert(self, dtype: DType) -> "Num":
        """Converts to another float type, rounding to nearest."""
        if dtype is self.dtype:
            return self
        if dtype.bits > self.width and self.value.defined_by(ops.Const):
            return Num(self.builder, self.builder.const(self.value.constant, dtype))
        if dtype.bits > self.width:
            return self.apply("fext", dtype=dtype)
        return self.apply("ftrunc", dtype=dtype, rounding="rne")

    # The rest describes f32 or f64, whichever has this value's width.

    @property
    def mantissa_bits(self) -> int:
        """How many bits follow the binary point."""
        return MANTISSA_BITS[self.width]

    @property
    def bias(self) -> int:
        return EXPONENT_BIAS[self.width]

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this to a small float rounds it to an integer, which the sum then holds in its low bits.

        The last place of floats of this size is 1. The factor of 1.5 keeps that so when the other term is negative.
        """
        return 1.5 * 2.0**self.mantissa_bits

    def bits_of(self, number: float) -> int:
        """The bits of a float constant, as a signed integer."""
        size = self.dtype.size
        return int(np.array(number, f"f{size}").view(f"i{size}"))

    def table(self, name: str) -> tuple[float, ...]:
        """The coefficients of a polynomial, or the parts of a constant. `scripts/make_coefficients.py` defines them."""
        return TABLES[self.width][name]

    def polynomial(self, table: str | Sequence[float]) -> "Num":
        """Evaluates a polynomial by Horner's rule. Its coefficients start at the lowest power.

        The first step is left unfused. With two constants it takes two instructions anyway, and this needs no register.
        """
        *lower, second, highest = self.table(table) if isinstance(table, str) else table
        total = self * highest + second
        for coefficient in reversed(lower):
            total = total.fma(self, coefficient)
        return total

    def odd_polynomial(self, table: str) -> "Num":
        """Evaluates x + x^3 P(x^2), where the table holds P."""
        square = self * self
        return (square.polynomial(table) * square).fma(self, self)


def where(condition: Num, a: Operand, b: Operand, rare: bool = False) -> Num:
    """Selects `a` where the condition holds, and `b` elsewhere. At least one of them must be a Num."""
    typed = a if isinstance(a, Num) else b
    assert isinstance(typed, Num)
    attrs: dict[str, Any] = {"rare": True} if rare else {}
    return condition.apply("select", typed.lift(a), typed.lift(b), **attrs)


def flip_sign(x: Num, source: Num) -> Num:
    """x, negated where `source` has its sign bit set."""
    return (x.bits() ^ (source.bits() & x.sign_bit)).as_float()


def power_of_two(n: Num) -> Num:
    """2^n, for an integer within the range of normal exponents."""
    return ((n + n.bias) << n.mantissa_bits).as_float()
