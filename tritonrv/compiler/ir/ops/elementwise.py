"""The ops that compute each element of their result from the same element of their operands.

In the tile IR, each operand is a scalar or has the result's shape. In the loop IR, each is a scalar or a vector, and an
op with a vector operand has one more operand, last: `vl`, the number of lanes that it works on. What lies beyond those
lanes is undefined.
"""

from typing import Literal

from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import Op, Operand, Operands, Region

IntegerPredicate = Literal["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
FloatPredicate = Literal["oeq", "olt", "ole", "ogt", "oge", "une"]


class Elementwise(Op):
    """Any op of this file."""


class Unary(Elementwise):
    source = Operand(0)


class Binary(Elementwise):
    left = Operand(0)
    right = Operand(1)


class Commutative(Binary):
    """The operands may be swapped."""


class MayWrap(Elementwise):
    """The result wraps around, unless `no_wrap` promises that it fits its type as a signed integer."""

    no_wrap: bool = False


class IntegerBinary(Binary):
    """Integers have no sign, as in LLVM. Each op says how it reads them."""


class Shift(IntegerBinary):
    """The amount is taken modulo the width."""


class Division(IntegerBinary):
    """These give what RISC-V's instructions give: x / 0 is -1, x % 0 is x, and MIN / -1 is MIN."""

    non_negative: bool = False  # promises a result from 0 to 2**31 - 1


class FloatArithmetic(Elementwise):
    """IEEE arithmetic, rounded to nearest even."""


class Estimate(FloatArithmetic, Unary):
    """RVV's 7-bit estimates. In the tile IR they work only on tiles, as there is no scalar instruction for them."""


class Cast(Unary):
    """The result's type says what the source is converted to."""


class Add(IntegerBinary, Commutative, MayWrap, name="add"):
    """left + right"""


class Sub(IntegerBinary, MayWrap, name="sub"):
    """left - right"""


class Mul(IntegerBinary, Commutative, MayWrap, name="mul"):
    """left * right"""


class And(IntegerBinary, Commutative, name="and"):
    """left & right"""


class Or(IntegerBinary, Commutative, name="or"):
    """left | right"""


class Xor(IntegerBinary, Commutative, name="xor"):
    """left ^ right"""


class SMin(IntegerBinary, Commutative, name="smin"):
    """The smaller, read as signed."""


class SMax(IntegerBinary, Commutative, name="smax"):
    """The larger, read as signed."""


class UMin(IntegerBinary, Commutative, name="umin"):
    """The smaller, read as unsigned."""


class UMax(IntegerBinary, Commutative, name="umax"):
    """The larger, read as unsigned."""


class SMulHi(IntegerBinary, Commutative, name="smulhi"):
    """The high half of the signed product."""


class UMulHi(IntegerBinary, Commutative, name="umulhi"):
    """The high half of the unsigned product."""


class SDiv(Division, name="sdiv"):
    """The signed quotient, rounded towards zero."""


class UDiv(Division, name="udiv"):
    """The unsigned quotient."""


class SRem(Division, name="srem"):
    """The signed remainder, which has the dividend's sign."""


class URem(Division, name="urem"):
    """The unsigned remainder."""


class Shl(Shift, MayWrap, name="shl"):
    """left << right"""


class LShr(Shift, name="lshr"):
    """left >> right, shifting in zeros."""


class AShr(Shift, name="ashr"):
    """left >> right, shifting in the sign."""


class FAdd(FloatArithmetic, Commutative, name="fadd"):
    """left + right"""


class FSub(FloatArithmetic, Binary, name="fsub"):
    """left - right"""


class FMul(FloatArithmetic, Commutative, name="fmul"):
    """left * right"""


class FDiv(FloatArithmetic, Binary, name="fdiv"):
    """left / right"""


class FMin(FloatArithmetic, Commutative, name="fmin"):
    """The smaller. It skips a NaN, and orders -0 before +0."""


class FMax(FloatArithmetic, Commutative, name="fmax"):
    """The larger. It skips a NaN, and orders -0 before +0."""


class CopySign(FloatArithmetic, Binary, name="copysign"):
    """`left` with the sign bit of `right`."""


class FNeg(FloatArithmetic, Unary, name="fneg"):
    """Flips the sign bit."""


class FAbs(FloatArithmetic, Unary, name="fabs"):
    """Clears the sign bit."""


class FSqrt(FloatArithmetic, Unary, name="fsqrt"):
    """The square root."""


class FRec7(Estimate, name="frec7"):
    """About 1 / source."""


class FRsqrt7(Estimate, name="frsqrt7"):
    """About 1 / sqrt(source)."""


class SExt(Cast, name="sext"):
    """Widens a signed integer."""


class ZExt(Cast, name="zext"):
    """Widens an unsigned integer."""


class SIToFP(Cast, name="sitofp"):
    """Converts a signed integer to a float."""


class UIToFP(Cast, name="uitofp"):
    """Converts an unsigned integer to a float."""


class FExt(Cast, name="fext"):
    """Widens a float."""


class Bitcast(Cast, name="bitcast"):
    """Reads the same bits as another type. It also goes between ptr and i64."""


class Trunc(Cast, MayWrap, name="trunc"):
    """Keeps the low bits of an integer."""

    lossless: bool = False  # The compiler made this op, and knows without any check that the value fits.
    grid_axis: int | None = None  # The result is the program's id on this axis.


class FTrunc(Cast, name="ftrunc"):
    """Narrows a float: to nearest even, towards zero, or to odd. A conversion to fp8 saturates."""

    rounding: Literal["rne", "rtz", "rod"]


class FloatToInteger(Cast):
    """The result is an i32 or an i64. It saturates, and NaN gives the largest integer."""

    rounding: Literal["rtz", "rne", "rdn", "rup"]


class FPToSI(FloatToInteger, name="fptosi"):
    """Converts a float to a signed integer."""


class FPToUI(FloatToInteger, name="fptoui"):
    """Converts a float to an unsigned integer."""


class Fma(FloatArithmetic, name="fma"):
    """left * right + addend, rounded once."""

    left = Operand(0)
    right = Operand(1)
    addend = Operand(2)
    in_place: bool = False  # The result must take the addend's register, as in a register tile.


class Comparison(Binary):
    """The result is an i1."""

    predicate: str


class ICmp(Comparison, name="icmp"):
    """Compares integers or pointers."""

    predicate: IntegerPredicate
    checks_step: bool = False  # This is the front end's test that a loop's step, `left`, is not zero.

    @property
    def is_ordering(self) -> bool:
        """Whether it asks which side is larger, rather than whether they are equal."""
        return self.predicate not in ("eq", "ne")


class FCmp(Comparison, name="fcmp"):
    """Compares floats. Only "une" holds for a NaN."""

    predicate: FloatPredicate


class Select(Elementwise, name="select"):
    """`if_true` where the condition holds, and `if_false` elsewhere."""

    condition = Operand(0)
    if_true = Operand(1)
    if_false = Operand(2)
    rare: bool = False  # The condition seldom holds, so what only `if_true` needs is computed behind a branch.


class AddPtr(Elementwise, name="addptr", until=Level.SCHEDULED):
    """Moves a pointer by `size` bytes times the signed offset."""

    pointer = Operand(0)
    offset = Operand(1)
    size: int


class Lookup(Elementwise, name="lookup", until=Level.SCHEDULED):
    """Reads a table of constants. The index is an i32, and must be in range."""

    index = Operand(0)
    table: tuple[int | float, ...]


class Math(Elementwise, name="math", until=Level.PARSED):
    """One of the functions that `math.FUNCTIONS` lists, within its stated error."""

    arguments = Operands(0)
    function: str


class Map(Elementwise, name="map", until=Level.SCHEDULED):
    """Runs its body on each element. The body computes on scalars. It may branch and loop, but touches no memory."""

    arguments = Operands(0)
    body = Region(0)
