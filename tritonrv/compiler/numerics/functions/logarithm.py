"""The logarithms, and what is built on them: powers, cube roots and the inverse hyperbolic functions.

Each logarithm splits x into 2^e (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Then log(x) is e ln(2) + log(1 + f),
and a polynomial gives the second term.
"""

import math

from tritonrv.compiler.ir.types import FLOATS
from tritonrv.compiler.numerics.functions.division import finite_quotient, quotient, reciprocal, sqrt
from tritonrv.compiler.numerics.functions.exponential import LOG2_E, exp2, exp_parts, scale
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.functions.rounding import normalised_bits, rint
from tritonrv.compiler.numerics.number import Num, where

LN2 = math.log(2)
LOG10_E = math.log10(math.e)

_SQUARE_IS_SAFE_UP_TO = 2.0**60  # The square is finite in f32, and beyond this a 1 beside it is lost even in f64.


def _exponent(bits: Num) -> Num:
    """Given the bits of x, returns the integer e that puts x / 2^e between sqrt(1/2) and sqrt(2)."""
    return (bits - bits.bits_of(math.sqrt(0.5))) >> bits.mantissa_bits


def _special_logarithm(x: Num, otherwise: Num) -> Num:
    """The logarithm if x is zero, infinite, NaN or negative, and `otherwise` for any other x."""
    return where(x > 0, where(x.eq(math.inf), x, otherwise), where(x.eq(0), -math.inf, x.const(math.nan)))


def _split(x: Num) -> tuple[Num, Num]:
    """Returns floats e and f with x = 2^e (1 + f). Where the logarithm isn't finite, e is the logarithm itself."""
    # One unsigned comparison finds every x that is not a positive normal number, as lower bits wrap around.
    smallest_normal, largest_normal = x.bits_of(x.tiny), x.bits_of(math.inf) - 1
    is_unusual = (x.bits() - smallest_normal).unsigned_above(largest_normal - smallest_normal)
    bits = where(is_unusual, normalised_bits(x), x.bits(), rare=True)
    exponent = _exponent(bits)
    e = exponent.to_float()
    f = (bits - (exponent << x.mantissa_bits)).as_float() - 1
    return where(is_unusual, _special_logarithm(x, e), e, rare=True), f


def _log_near_one(f: Num) -> Num:
    """log(1 + f), as f + f^2 P(f)."""
    return (f.polynomial("log") * f).fma(f, f)


def log(x: Num) -> Num:
    e, f = _split(x)
    return e.fma(LN2, _log_near_one(f))


def log2(x: Num) -> Num:
    e, f = _split(x)
    return _log_near_one(f).fma(LOG2_E, e)


def log10(x: Num) -> Num:
    """This divides log(x) by ln(10) in twice the precision, so that powers of ten give whole numbers."""
    e, f = _split(x)
    log_of_power = Pair.constant(x, "ln2") * e
    log_x = log_of_power.plus_smaller(Pair.ordered_sum(f, f.polynomial("log") * f * f))
    rough = log_x.high * LOG10_E
    residual = log_x + -(Pair.constant(x, "ln10") * rough)
    return where(abs(e) < math.inf, residual.rounded().fma(LOG10_E, rough), e)


def log1p(x: Num) -> Num:
    """Only e is taken from the rounded sum 1 + x. f is x / 2^e + (1 / 2^e - 1), which keeps the low bits of x."""
    e = _exponent((x + 1).bits())
    exponent_field = e << x.mantissa_bits  # Subtracting this from a float's bits divides it by 2^e.
    scaled_x = (x.bits() - exponent_field).as_float()
    scaled_one = (x.bits_of(4) - exponent_field).as_float() * 0.25  # 4 / 2^e is a normal number even for the largest x.
    f = scaled_x + (scaled_one - 1)
    value = e.to_float().fma(LN2, _log_near_one(f)).copysign(x)
    is_usual = (x > -1) & (x < math.inf)
    return where(~is_usual, _special_logarithm(x + 1, x), value, rare=True)


def log_pair(x: Num) -> Pair:
    """log(x) to about 11 extra bits. Where it is not finite, only `high` is right.

    With s = f / (2 + f), log(1 + f) = 2 atanh(s) = 2 s + s^3 (2/3 + s^2 P(s^2)).
    """
    e, f = _split(x)
    divisor = Pair.ordered_sum(x.const(2), f)
    inverse = reciprocal(divisor.high)
    rough = f * inverse
    residual = (-rough).fma(divisor.low, (-rough).fma(divisor.high, f))
    s = Pair(rough, residual * inverse)

    square = s * s
    two_thirds = Pair.constant(x, "two_thirds")
    cube = square * s
    small_terms = square.high.polynomial("atanh").fma(square.high, two_thirds.low)
    higher_terms = cube * Pair.ordered_sum(two_thirds.high, small_terms)

    log_of_power = Pair.constant(x, "ln2") * e
    twice_s = Pair(s.high * 2, s.low * 2)
    total = log_of_power.plus_smaller(twice_s).plus_smaller(higher_terms)
    return Pair(where(abs(e) < math.inf, total.high, e), total.low)


def _small_power(x: Num, n: float | None) -> Num | None:
    """x^n, if n is a constant for which a root or a few products are accurate enough."""
    if n == 0.5:  # Unlike sqrt, pow gives +inf for -inf, and +0 for -0.
        return where(x.eq(-math.inf), math.inf, abs(sqrt(x)))
    if n not in (-2, -1, 0, 1, 2, 3, 4):
        return None
    base = reciprocal(x) if n < 0 else x
    square = base * base
    powers = [x.const(1), base, square, square * base, square * square]  # The unused ones are dead code.
    return powers[int(abs(n))]


def _power_of_magnitude(x: Num, y: Num | Pair) -> Num:
    """|x|^y, as exp(y log |x|). 1^y and x^0 are 1, even if the other operand is infinite or NaN."""
    magnitude = abs(x)
    value = scale(*exp_parts(log_pair(magnitude) * y))
    y_high = y.high if isinstance(y, Pair) else y
    return where(magnitude.eq(1) | y_high.eq(0), 1, value)


def power(x: Num, y: Num) -> Num:
    if (simple := _small_power(x, y.value.constant)) is not None:
        return simple
    value = _power_of_magnitude(x, y)
    # The rest is for an x whose sign bit is set. An odd y negates the value, and a fraction has no real power.
    y_is_integer = rint(y).eq(y)
    half_y = y * 0.5
    y_is_odd = y_is_integer & rint(half_y).ne(half_y)
    signed = where(y_is_odd, -value, value)
    has_sign_bit = x.bits() < 0
    is_undefined = ~y_is_integer & (x < 0) & (x > -math.inf)
    return where(has_sign_bit, where(is_undefined, math.nan, signed), value, rare=True)


def integer_power(x: Num, n: Num) -> Num:
    if (simple := _small_power(x, n.value.constant)) is not None:
        return simple
    # f32 can't hold every i32, but it does hold the upper 24 bits and the lower 8 separately.
    upper, lower = (part.apply("sitofp", dtype=FLOATS[x.width]) for part in (n & ~0xFF, n & 0xFF))
    value = _power_of_magnitude(x, Pair.ordered_sum(upper, lower))
    return where((n & 1).ne(0), value.copysign(x), value)


def cbrt(x: Num) -> Num:
    magnitude = abs(x)
    rough = exp2(log2(magnitude) * (1 / 3))
    root = (quotient(magnitude, rough * rough) - rough).fma(1 / 3, rough)  # one Newton step
    return where(magnitude.eq(0) | magnitude.eq(math.inf), x, root.copysign(x))


def _log1p_or_doubled(x: Num, argument: Num) -> Num:
    """log1p(argument), or log(2 x) where x is so large that its square might overflow."""
    is_large = x > _SQUARE_IS_SAFE_UP_TO
    return log1p(where(is_large, x, argument)) + where(is_large, LN2, x.const(0))


def asinh(x: Num) -> Num:
    """log(x + sqrt(x^2 + 1)), with the argument of log1p arranged so that nothing cancels near x = 0."""
    magnitude, square = abs(x), x * x
    root_minus_one = finite_quotient(square, sqrt(square + 1) + 1)
    return _log1p_or_doubled(magnitude, magnitude + root_minus_one).copysign(x)


def acosh(x: Num) -> Num:
    """log(x + sqrt(x^2 - 1)), which is log1p(t + sqrt(t^2 + 2 t)) with t = x - 1."""
    t = x - 1
    return where(x < 1, math.nan, _log1p_or_doubled(x, t + sqrt(t.fma(t, t * 2))))


def atanh(x: Num) -> Num:
    """log((1 + x) / (1 - x)) / 2, which is log1p(2 x / (1 - x)) / 2."""
    magnitude = abs(x)
    return (log1p(quotient(magnitude * 2, 1 - magnitude)) * 0.5).copysign(x)
