"""Bessel functions of orders 0 and 1: a polynomial near zero, and the asymptotic form with a fitted series beyond."""

import math

from tritonrv.compiler.numerics.functions.division import reciprocal, rsqrt
from tritonrv.compiler.numerics.functions.exponential import exp_parts, scale
from tritonrv.compiler.numerics.functions.logarithm import log
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.functions.trigonometry import cos, sin
from tritonrv.compiler.numerics.number import Num, flip_sign, where


def _series(table: str, order: int, x: Num) -> Num:
    value = x.fma(x, -4).polynomial(f"{table}{order}")
    return value * x if order else value


def _wave(order: int, x: Num, quarter_turns: int) -> Num:
    """Hankel's form, P cos(t) - Q sin(t) over sqrt(x), at t = x - pi / 4 - quarter_turns * pi / 2."""
    r = reciprocal(x)
    real = (r * r).polynomial(f"hankel{order}_real")
    imaginary = (r * r).polynomial(f"hankel{order}_imaginary") * r
    sine, cosine = sin(x), cos(x)
    along, across = cosine + sine, sine - cosine  # each is sqrt(2) too large, which the tables allow for
    for _ in range(quarter_turns):
        along, across = across, -along
    return where(x.eq(math.inf), 0, real.fma(along, -(imaginary * across)) * rsqrt(x))


def bessel_j(order: int, x: Num) -> Num:
    size = abs(x)
    value = where(size > 4, _wave(order, size, order), _series("j", order, size))
    return flip_sign(value, x) if order else value


def bessel_y(order: int, x: Num) -> Num:
    singular = log(x) * _series("j", order, x) * (2 / math.pi)
    if order:
        singular = singular - reciprocal(x * (math.pi / 2))
    near = where(x.eq(0), -math.inf, singular + _series("y", order, x))
    return where(x > 4, _wave(order, x, order + 1), near)


def bessel_i(order: int, x: Num) -> Num:
    size = abs(x)
    square = Pair.product(size, size)
    near = square.high.polynomial(f"i{order}")
    # The square's rounding grows with the slope, which is about this fraction of the value.
    near = (square.low * reciprocal(size.fma(2, 3 + 4 * order))).fma(near, near)
    bounded = size.min(x.bias)
    far = scale(*exp_parts(size), (reciprocal(bounded) - 0.0625).polynomial(f"i{order}_far") * rsqrt(bounded))
    value = where(size > 8, far, near * size if order else near)
    return value.copysign(x) if order else value
