"""The Bessel functions of orders 0 and 1.

Each uses a polynomial near zero. Further out it uses its asymptotic form, with a fitted polynomial for the series.
"""

import math

from tritonrv.compiler.numerics.functions.division import reciprocal, rsqrt
from tritonrv.compiler.numerics.functions.exponential import exp_parts, scale
from tritonrv.compiler.numerics.functions.logarithm import log
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.functions.trigonometry import cos, sin
from tritonrv.compiler.numerics.number import Num, flip_sign, where

# J and Y change to their asymptotic form above the first of these, and I above the second.
_WAVE_ABOVE = 4
_EXPONENTIAL_ABOVE = 8

# Two of the polynomials were fitted in their variable less a centre.
_SERIES_CENTRE = 4  # of x^2, for J and Y near zero
_EXPONENTIAL_CENTRE = 0.0625  # of 1 / x, for I far from zero


def _series(kind: str, order: int, x: Num) -> Num:
    """J near zero if `kind` is "j". If it is "y", the part of Y that has no singularity."""
    value = x.fma(x, -_SERIES_CENTRE).polynomial(f"{kind}{order}")
    return value * x if order else value


def _wave(order: int, x: Num, quarter_turns: int) -> Num:
    """Hankel's asymptotic form (P cos(t) - Q sin(t)) / sqrt(x), where t = x - pi / 4 - quarter_turns * pi / 2."""
    inverse = reciprocal(x)
    p = (inverse * inverse).polynomial(f"hankel{order}_real")
    q = (inverse * inverse).polynomial(f"hankel{order}_imaginary") * inverse
    sin_x, cos_x = sin(x), cos(x)
    cos_t, sin_t = cos_x + sin_x, sin_x - cos_x  # Each is too large by sqrt(2), which the tables allow for.
    for _ in range(quarter_turns):
        cos_t, sin_t = sin_t, -cos_t
    return where(x.eq(math.inf), 0, p.fma(cos_t, -(q * sin_t)) * rsqrt(x))


def bessel_j(order: int, x: Num) -> Num:
    magnitude = abs(x)
    value = where(magnitude > _WAVE_ABOVE, _wave(order, magnitude, order), _series("j", order, magnitude))
    return flip_sign(value, x) if order else value


def bessel_y(order: int, x: Num) -> Num:
    """Near zero, Y(x) is 2 / pi * (log(x) J(x) - order / x) plus a polynomial."""
    singular = log(x) * _series("j", order, x) * (2 / math.pi)
    if order:
        singular = singular - reciprocal(x * (math.pi / 2))
    near = where(x.eq(0), -math.inf, singular + _series("y", order, x))
    return where(x > _WAVE_ABOVE, _wave(order, x, order + 1), near)


def bessel_i(order: int, x: Num) -> Num:
    """I(x) is x^order P(x^2) near zero, and exp(x) P(1 / x) / sqrt(x) further out."""
    magnitude = abs(x)
    square = Pair.product(magnitude, magnitude)
    near = square.high.polynomial(f"i{order}")
    # The polynomial magnifies the rounding error of the square, so add that error times the derivative.
    relative_derivative = reciprocal(magnitude.fma(2, 3 + 4 * order))  # roughly P' / P
    near = (square.low * relative_derivative).fma(near, near)

    bounded = magnitude.min(x.bias)  # The result has overflowed by then, and an infinite x must not make the factor 0.
    m, n = exp_parts(magnitude)
    factor = (reciprocal(bounded) - _EXPONENTIAL_CENTRE).polynomial(f"i{order}_far") * rsqrt(bounded)
    far = scale(m, n, factor)

    value = where(magnitude > _EXPONENTIAL_ABOVE, far, near * magnitude if order else near)
    return value.copysign(x) if order else value
