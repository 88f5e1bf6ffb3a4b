"""Logarithms, and what is built on them: powers, cube roots and the inverse hyperbolic functions."""

import math

from tritonrv.compiler.ir.types import FLOATS
from tritonrv.compiler.numerics.functions.division import finite_quotient, quotient, reciprocal, sqrt
from tritonrv.compiler.numerics.functions.exponential import LOG2_E, exp2, exp_parts, scale
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.functions.rounding import normalised_bits, rint
from tritonrv.compiler.numerics.number import Num, where

LN2 = math.log(2)


def _exponent(bits: Num) -> Num:
    """The e that puts x / 2^e between sqrt(1/2) and sqrt(2)."""
    return (bits - bits.bits_of(math.sqrt(0.5))) >> bits.mantissa


def _edge_value(x: Num, inside: Num) -> Num:
    """The logarithm of zero, infinity, NaN or a negative number; `inside` for any other x."""
    return where(x > 0, where(x.eq(math.inf), x, inside), where(x.eq(0), -math.inf, x.const(math.nan)))


def _split(x: Num) -> tuple[Num, Num]:
    """Floats e and f with x = 2^e (1 + f). Where the logarithm isn't finite, e is the logarithm."""
    tiny = x.bits_of(x.tiny)
    unusual = (x.bits() - tiny).unsigned_above(x.bits_of(math.inf) - tiny - 1)
    bits = where(unusual, normalised_bits(x), x.bits(), rare=True)
    e = _exponent(bits)
    whole = e.to_float()
    f = (bits - (e << x.mantissa)).as_float() - 1
    return where(unusual, _edge_value(x, whole), whole, rare=True), f


def _log_near_one(f: Num) -> Num:
    return (f.polynomial("log") * f).fma(f, f)


def log(x: Num) -> Num:
    e, f = _split(x)
    return e.fma(LN2, _log_near_one(f))


def log2(x: Num) -> Num:
    e, f = _split(x)
    return _log_near_one(f).fma(LOG2_E, e)


def log10(x: Num) -> Num:
    e, f = _split(x)
    # Through a pair, so that powers of ten give whole numbers.
    natural = (Pair.constant(x, "ln2") * e).plus_smaller(Pair.ordered_sum(f, f.polynomial("log") * f * f))
    value = natural.high * math.log10(math.e)
    error = natural + -(Pair.constant(x, "ln10") * value)
    return where(abs(e) < math.inf, error.rounded().fma(math.log10(math.e), value), e)


def log1p(x: Num) -> Num:
    e = _exponent((x + 1).bits())
    shift = e << x.mantissa
    # f = x / 2^e + (1 / 2^e - 1) never rounds 1 + x. The 4 keeps the power normal for the largest x.
    f = (x.bits() - shift).as_float() + ((x.bits_of(4) - shift).as_float() * 0.25 - 1)
    value = e.to_float().fma(LN2, _log_near_one(f)).copysign(x)
    return where(~((x > -1) & (x < math.inf)), _edge_value(x + 1, x), value, rare=True)


def log_pair(x: Num) -> Pair:
    """log(x) to about 11 extra bits, from log(1 + f) = 2 atanh(f / (2 + f)). Only `high` is right if it is infinite."""
    e, f = _split(x)
    d = Pair.ordered_sum(x.const(2), f)
    r = reciprocal(d.high)
    rough = f * r
    s = Pair(rough, (-rough).fma(d.low, (-rough).fma(d.high, f)) * r)
    z = s * s
    third = Pair.constant(x, "two_thirds")
    cubic = z * s * Pair.ordered_sum(third.high, z.high.polynomial("atanh").fma(z.high, third.low))
    total = (Pair.constant(x, "ln2") * e).plus_smaller(Pair(s.high * 2, s.low * 2)).plus_smaller(cubic)
    return Pair(where(abs(e) < math.inf, total.high, e), total.low)


def _small_power(x: Num, n: float | None) -> Num | None:
    """x^n for the constants that a few roundings can serve."""
    if n == 0.5:
        return where(x.eq(-math.inf), math.inf, abs(sqrt(x)))
    if n not in (-2, -1, 0, 1, 2, 3, 4):
        return None
    base = reciprocal(x) if n < 0 else x
    square = base * base
    return [x.const(1), base, square, square * base, square * square][int(abs(n))]


def _power_of_magnitude(x: Num, y: Num | Pair) -> Num:
    size = abs(x)
    value = scale(*exp_parts(log_pair(size) * y))
    return where(size.eq(1) | (y.high if isinstance(y, Pair) else y).eq(0), 1, value)


def power(x: Num, y: Num) -> Num:
    if (simple := _small_power(x, y.value.constant)) is not None:
        return simple
    value = _power_of_magnitude(x, y)
    whole, half = rint(y).eq(y), y * 0.5
    signed = where(whole & rint(half).ne(half), -value, value)
    return where(x.bits() < 0, where(~whole & (x < 0) & (x > -math.inf), math.nan, signed), value, rare=True)


def integer_power(x: Num, n: Num) -> Num:
    if (simple := _small_power(x, n.value.constant)) is not None:
        return simple
    upper, lower = (part.apply("sitofp", dtype=FLOATS[x.width]) for part in (n & -256, n & 255))
    value = _power_of_magnitude(x, Pair.ordered_sum(upper, lower))
    return where((n & 1).ne(0), value.copysign(x), value)


def cbrt(x: Num) -> Num:
    size = abs(x)
    rough = exp2(log2(size) * (1 / 3))
    root = (quotient(size, rough * rough) - rough).fma(1 / 3, rough)
    return where(size.eq(0) | size.eq(math.inf), x, root.copysign(x))


def _log1p_or_doubled(x: Num, argument: Num) -> Num:
    """log1p(argument), or log(2 x) where x is so large that its square might overflow."""
    large = x > 2.0**60
    return log1p(where(large, x, argument)) + where(large, LN2, x.const(0))


def asinh(x: Num) -> Num:
    size, square = abs(x), x * x
    return _log1p_or_doubled(size, size + finite_quotient(square, sqrt(square + 1) + 1)).copysign(x)


def acosh(x: Num) -> Num:
    over = x - 1
    return where(x < 1, math.nan, _log1p_or_doubled(x, over + sqrt(over.fma(over, over * 2))))


def atanh(x: Num) -> Num:
    size = abs(x)
    return (log1p(quotient(size * 2, 1 - size)) * 0.5).copysign(x)
