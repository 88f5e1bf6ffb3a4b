"""The error function, its complement, their inverses and the normal distribution."""

import math

from tritonrv.compiler.numerics.functions.division import finite_quotient, reciprocal, rsqrt, sqrt
from tritonrv.compiler.numerics.functions.exponential import exp2m1_of_negative, exp_parts, scale
from tritonrv.compiler.numerics.functions.logarithm import log
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.number import Num, where

_ERF_IS_ONE_FROM = {32: 4, 64: 6}  # for each width
_ERFC_IS_ZERO_FROM = 32  # in either width
_ERFCX_PIVOT = 3  # (x - 3) / (x + 3) maps all x >= 0 onto [-1, 1).
_ERFCX_ASYMPTOTIC_ABOVE = 2.0**60  # From here, erfcx(x) is 1 / (x sqrt(pi)) to the last bit.

# The two polynomials of erfinv meet at w = 6. Each takes its variable less a centre.
_ERFINV_TAIL_ABOVE = 6
_ERFINV_CENTRE = 3  # of w
_ERFINV_TAIL_CENTRE = 0.4375  # of w^-0.25


def erf(x: Num) -> Num:
    """One formula, 1 - 2^(x P(x)), serves the whole range, so no lane pays for a second one."""
    magnitude = abs(x)
    bounded = magnitude.min(_ERF_IS_ONE_FROM[x.width])
    lowest, *higher = x.table("erf")
    # The linear term takes the magnitude itself, which passes on a NaN that `min` has dropped.
    exponent = magnitude.fma(lowest, bounded.polynomial(higher) * (bounded * bounded))
    return exp2m1_of_negative(exponent).copysign(x)


def _erfcx_of_magnitude(x: Num) -> Num:
    """erfcx of a finite x >= 0, in Shepherd and Laframboise's form (1 + P(q)) / (1 + 2 x)."""
    q = finite_quotient(x, x + _ERFCX_PIVOT).fma(2, -1)
    p = q.polynomial("erfcx")
    inverse = reciprocal(x + 0.5) * 0.5
    rough = p.fma(inverse, inverse)
    # The residual is (1 + p) - rough * (1 + 2 x). It is arranged so that neither of those two sums is rounded.
    residual = (-rough).fma(x, 0.5).fma(2, -rough) + p
    return residual.fma(inverse, rough)


def _scaled_erfc(sign: Num, magnitude: Num, square: Pair, limit: float) -> Num:
    """erfc(x) * limit / 2, for the x that has this magnitude and the sign of `sign`. It tends to `limit` at -inf.

    erfc(x) is exp(-x^2) erfcx(x). exp magnifies any error in x^2, so the caller passes the exact square.
    """
    m, n = exp_parts(-square)
    tail = scale(m, n, _erfcx_of_magnitude(magnitude.min(_ERFC_IS_ZERO_FROM)) * (limit / 2))
    return where(sign < 0, limit - tail, tail)


def erfc(x: Num) -> Num:
    return _scaled_erfc(x, abs(x), Pair.product(x, x), limit=2)


def normcdf(x: Num) -> Num:
    """normcdf(x) = erfc(-x / sqrt(2)) / 2."""
    return _scaled_erfc(-x, abs(x) * math.sqrt(0.5), Pair.product(x, x * 0.5), limit=1)


def erfcx(x: Num) -> Num:
    """A negative x uses erfcx(x) = 2 exp(x^2) - erfcx(-x)."""
    magnitude = abs(x)
    is_huge = magnitude > _ERFCX_ASYMPTOTIC_ABOVE
    asymptotic = reciprocal(magnitude) * (1 / math.sqrt(math.pi))
    of_magnitude = where(is_huge, asymptotic, _erfcx_of_magnitude(magnitude), rare=True)
    m, n = exp_parts(Pair.product(x, x))
    return where(x < 0, scale(m, n + 1) - of_magnitude, of_magnitude, rare=True)


def _inverse_erf(y: Num, w: Num) -> Num:
    """erfinv(y), given w = -log(1 - y^2), in which it is nearly a polynomial (Giles's method)."""
    root = sqrt(w)
    tail = (rsqrt(root) - _ERFINV_TAIL_CENTRE).polynomial("erfinv_tail") * root
    is_tail = w > _ERFINV_TAIL_ABOVE
    tail = where(w.eq(math.inf), w, tail).copysign(y)
    central = (w - _ERFINV_CENTRE).polynomial("erfinv") * y
    return where(is_tail, tail, central, rare=True)


def erfinv(y: Num) -> Num:
    return _inverse_erf(y, -log((-y).fma(y, 1)))


def erfcinv(complement: Num) -> Num:
    """This is erfinv(y) at y = 1 - complement. 1 - y^2 comes from the complement, so a tiny one keeps its bits."""
    return _inverse_erf(1 - complement, -log(complement * (2 - complement)))


def normcdfinv(p: Num) -> Num:
    return erfcinv(p * 2) * -math.sqrt(2)
