"""The exponentials and the hyperbolic functions.

Each writes its value as 2^n (1 + m), where n is an integer and m is a polynomial in what is left of the argument.
There are two ways to get there:

- `exp_parts` gives m and n, and `scale` multiplies them out. They serve f64, and most functions that are built on exp.
- The f32 functions that kernels use most take a shorter way. They round with a *carrier*: a float sum whose low bits
  hold n plus the exponent bias, so that one shift turns it into 2^n. These may flush subnormal results to zero.
"""

import math

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import F32
from tritonrv.compiler.numerics.functions.division import finite_quotient, reciprocal
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.number import Num, power_of_two, where

LOG2_E = 1 / math.log(2)

# In f32, an argument below the limit rounds to an n of at most 127, so 2^n is finite. Minus the limit rounds to
# n = -127, whose exponent field is 0, which gives zero.
_EXP_LIMIT = 88
_EXP2_LIMIT = 127
# 2^-60 is lost when it is added to 1, even in f64.
_NEGLIGIBLE_BITS = 60


def _round_with_carrier(x: Num) -> tuple[Num, Num]:
    """Returns the integer n that is nearest to x, as a float, and its carrier."""
    carrier_of_zero = x.rounder + x.bias
    carrier = x + carrier_of_zero
    return carrier - carrier_of_zero, carrier


def _carried_power(carrier: Num) -> Num:
    """2^n. The shift moves the carrier's low bits into the exponent field."""
    return (carrier.bits() << carrier.mantissa_bits).as_float()


def _subtract_ln2_times(n: Num, x: Num) -> Num:
    """x - n ln(2). The constant is taken in two parts, so that the bits which are left after cancelling are right."""
    high, low = x.table("ln2")
    return n.fma(-low, n.fma(-high, x))


def _assemble(m: Num, carrier: Num, is_usual: Num) -> Num:
    """2^n (1 + m) in f32, for any n from -127 up. `is_usual` must be false if n is over 127 or the input was NaN.

    The rare side doesn't look at the input, so that the input needs no register while the polynomial runs. It can
    still tell a NaN: the caller's clamp has turned that into the lowest argument, so n is negative.
    """
    carrier_of_zero = m.rounder + m.bias
    near_overflow = (m + 1) * 2 * _carried_power(carrier - 1)  # 2^128 is not finite, but the result may be.
    overflows = carrier > carrier_of_zero + m.bias + 1
    was_nan = carrier < carrier_of_zero
    unusual = where(overflows, math.inf, where(was_nan, math.nan, near_overflow))
    power = _carried_power(carrier)
    return where(~is_usual, unusual, m.fma(power, power), rare=True)


def _before_negation(x: Num) -> Num | None:
    """Returns u if x was computed as -u or as 0 - u."""
    match x.value.op:
        case ops.FNeg(source=source):
            return Num(x.builder, source)
        case ops.FSub(left=left, right=right) if left.constant == 0:
            return Num(x.builder, right)
    return None


def exp(x: Num) -> Num:
    if x.dtype is not F32:
        return scale(*exp_parts(x))
    minus_x = _before_negation(x)
    if minus_x is None:
        is_usual = x < _EXP_LIMIT
        x = x.max(-_EXP_LIMIT)
        n, carrier = _round_with_carrier(x * LOG2_E)
    else:  # This gives the same numbers, but the negation folds into the constants and the fma, and costs nothing.
        is_usual = minus_x > -_EXP_LIMIT
        minus_x = minus_x.min(_EXP_LIMIT)
        x = -minus_x
        n, carrier = _round_with_carrier(minus_x * -LOG2_E)
    reduced = _subtract_ln2_times(n, x)
    return _assemble(reduced.polynomial("exp") * reduced, carrier, is_usual)


def exp2(x: Num) -> Num:
    if x.dtype is not F32:
        x = _clamp(x, 1.5 * x.bias)  # That is past both overflow and underflow, and still within reach of `scale`.
        whole, n = _round(x)
        return scale((x - whole).polynomial("exp2") * (x - whole), n)
    is_usual = x < _EXP2_LIMIT
    x = x.max(-_EXP2_LIMIT)
    n, carrier = _round_with_carrier(x)
    fraction = x - n
    return _assemble(fraction.polynomial("exp2") * fraction, carrier, is_usual)


def exp_up_to_one(x: Num, base_two: bool) -> Num:
    """exp or exp2 in f32, for an x of which `signs.is_at_most_zero` holds. It can't overflow, so it needs no branch.

    The bits of a negative float grow with its magnitude, so an unsigned minimum clamps it from below. Unlike `fmax`,
    that leaves a positive NaN alone.
    """
    lowest = -_EXP2_LIMIT if base_two else -_EXP_LIMIT
    x = x.bits().unsigned_min(x.const(lowest).bits()).as_float()
    n, carrier = _round_with_carrier(x if base_two else x * LOG2_E)
    if base_two:
        fraction = x - n
        m = fraction.polynomial("exp2") * fraction
    else:
        m = _expm1_of_remainder(n, x)
    power = _carried_power(carrier)
    return m.fma(power, power)


def _expm1_of_remainder(n: Num, x: Num) -> Num:
    """exp(x - n ln(2)) - 1, in one instruction fewer than `exp` takes, but with one more coefficient in a register.

    RVV's multiply-add overwrites one of its operands. So the first step of Horner's rule is given the remainder as it
    was before the low part of ln(2) was subtracted, which nothing else needs any more. The two remainders differ by
    less than 2^-21, and that moves the polynomial's highest term by less than 2^-33.
    """
    high, low = x.table("ln2")
    rough = n.fma(-high, x)
    remainder = n.fma(-low, rough)
    *lower, second, highest = x.table("exp")
    total = rough.fma(highest, second)
    for coefficient in reversed(lower):
        total = remainder.fma(total, coefficient)  # Operands are computed in order, so `remainder` reads `rough` first.
    return total * remainder


def _clamp(x: Num, limit: float) -> Num:
    """Clamps x to [-limit, limit]. Unlike `min` and `max`, this keeps a NaN."""
    return where(abs(x) > limit, x.const(limit).copysign(x), x)


def _round(x: Num) -> tuple[Num, Num]:
    """Returns the nearest integer, both as a float and as an integer."""
    total = x + x.rounder
    return total - x.rounder, total.bits() - x.bits_of(x.rounder)


def exp_parts(x: Num | Pair) -> tuple[Num, Num]:
    """Returns m and the integer n with exp(x) = 2^n (1 + m).

    It is slower than `exp` but more accurate, which leaves room for the caller's own roundings.
    """
    x_high = x.high if isinstance(x, Pair) else x
    limit = x_high.bias  # exp has overflowed or underflowed by then, and n is still within reach of `scale`.
    clamped = _clamp(x_high, limit)
    whole, n = _round(clamped * LOG2_E)
    # The reduced argument x - n ln(2) is kept in two parts.
    ln2_high, ln2_low = x_high.table("ln2")
    high, low = whole.fma(-ln2_high, clamped), whole * -ln2_low
    if isinstance(x, Pair):
        low = where(abs(x_high) > limit, low, low + x.low)  # Beyond the limit, `x.low` may be huge or NaN.
    reduced = high + low
    return high + (reduced * reduced).fma(reduced.polynomial("expm1"), low), n


def scale(m: Num, n: Num, factor: Num | None = None) -> Num:
    """2^n (1 + m) * factor. The power is applied in two halves, so the result can be subnormal or infinite."""
    half = n >> 1
    unscaled = m + 1 if factor is None else m.fma(factor, factor)
    return unscaled * power_of_two(half) * power_of_two(n - half)


def exp10(x: Num) -> Num:
    return scale(*exp_parts(Pair.constant(x, "ln10") * x))


def _scale_minus_one(m: Num, n: Num) -> Num:
    """2^n (1 + m) - 1, provided that 2^n is finite."""
    power = power_of_two(n.max(1 - n.bias))
    return m.fma(power, power - 1)


def expm1(x: Num) -> Num:
    m, n = exp_parts(x)
    return where(n > n.bias, scale(m, n), _scale_minus_one(m, n), rare=True).copysign(x)


def exp2m1_of_negative(x: Num) -> Num:
    """2^x - 1 for x <= 0.

    It clamps as `exp_up_to_one` does. So a NaN in x must be positive, as any that RISC-V's arithmetic gives is.
    """
    x = x.bits().unsigned_min(x.bits_of(-_NEGLIGIBLE_BITS)).as_float()
    n, carrier = _round_with_carrier(x)
    fraction, power = x - n, _carried_power(carrier)
    return fraction.polynomial("exp2m1").fma(fraction * power, power - 1)


def tanh(x: Num) -> Num:
    """With m = exp(-2 |x|) - 1, tanh(|x|) is -m / (m + 2)."""
    m = exp2m1_of_negative(abs(x) * (-2 * LOG2_E))
    return finite_quotient(m, m + 2).copysign(x)


def sinh(x: Num) -> Num:
    """With u = exp(|x|) - 1, sinh(|x|) is (u + u / (u + 1)) / 2, in which nothing cancels."""
    m, n = exp_parts(abs(x))
    u = _scale_minus_one(m, n)
    is_large = n > _NEGLIGIBLE_BITS
    half_exp = scale(m, n - 1)  # This is finite for a little longer than u is.
    return where(is_large, half_exp, (u + finite_quotient(u, u + 1)) * 0.5, rare=True).copysign(x)


def cosh(x: Num) -> Num:
    m, n = exp_parts(abs(x))
    half_exp = scale(m, n - 1)
    return reciprocal(half_exp).fma(0.25, half_exp)
