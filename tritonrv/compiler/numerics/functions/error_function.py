"""The error function, its complement, their inverses and the normal distribution."""

import math

from tritonrv.compiler.numerics.functions.division import finite_quotient, reciprocal, rsqrt, sqrt
from tritonrv.compiler.numerics.functions.exponential import exp2m1_of_negative, exp_parts, scale
from tritonrv.compiler.numerics.functions.logarithm import log
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.number import Num, where


def erf(x: Num) -> Num:
    """1 - 2^(x P(x)) serves the whole range, so no lane pays for a second formula."""
    size = abs(x)
    inside = size.min(4 if x.width == 32 else 6)
    constant, *others = x.table("erf")
    return exp2m1_of_negative(size.fma(constant, inside.polynomial(others) * (inside * inside))).copysign(x)


def _scaled_tail(size: Num) -> Num:
    """erfcx of a finite size >= 0, in Shepherd and Laframboise's form: (1 + P(q)) / (1 + 2 size)."""
    q = finite_quotient(size, size + 3).fma(2, -1)
    p = q.polynomial("erfcx")
    r = reciprocal(size + 0.5) * 0.5
    rough = p.fma(r, r)
    residual = ((-rough).fma(size, 0.5).fma(2, -rough)) + p
    return residual.fma(r, rough)


def _tail(x: Num, size: Num, square: Pair, total: float) -> Num:
    """total / 2 * erfc at +-size, whichever has the sign of x. The square comes apart, as it must be exact."""
    m, n = exp_parts(-square)
    tail = scale(m, n, _scaled_tail(size.min(32)) * (total / 2))
    return where(x < 0, total - tail, tail)


def erfc(x: Num) -> Num:
    return _tail(x, abs(x), Pair.product(x, x), 2)


def normcdf(x: Num) -> Num:
    return _tail(-x, abs(x) * math.sqrt(0.5), Pair.product(x, x * 0.5), 1)


def erfcx(x: Num) -> Num:
    size = abs(x)
    tail = where(size > 2.0**60, reciprocal(size) * (1 / math.sqrt(math.pi)), _scaled_tail(size), rare=True)
    m, n = exp_parts(Pair.product(x, x))
    return where(x < 0, scale(m, n + 1) - tail, tail, rare=True)


def _invert(y: Num, w: Num) -> Num:
    """erfinv(y), given w = -log(1 - y^2), in which it is nearly a polynomial (Giles's method)."""
    root = sqrt(w)
    far = (rsqrt(root) - 0.4375).polynomial("erfinv_tail") * root
    return where(w > 6, where(w.eq(math.inf), w, far).copysign(y), (w - 3).polynomial("erfinv") * y, rare=True)


def erfinv(y: Num) -> Num:
    return _invert(y, -log((-y).fma(y, 1)))


def erfcinv(rest: Num) -> Num:
    return _invert(1 - rest, -log(rest * (2 - rest)))


def normcdfinv(p: Num) -> Num:
    return erfcinv(p * 2) * -math.sqrt(2)
