"""The gamma function and its logarithm."""

import math

from tritonrv.compiler.numerics.functions.division import finite_quotient, reciprocal
from tritonrv.compiler.numerics.functions.exponential import exp_parts, scale
from tritonrv.compiler.numerics.functions.logarithm import log, log_pair
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.functions.trigonometry import sinpi
from tritonrv.compiler.numerics.number import Num, where

REFLECT_BELOW = -0.25


def _log_gamma(x: Num) -> Pair:
    """log |gamma| at x, or at -x below REFLECT_BELOW. As in `log_pair`, an infinity is in `high` alone."""
    x = where(x < REFLECT_BELOW, -x, x)
    logarithm = log_pair(abs(x))
    small = x < 0.75  # takes gamma(x) = gamma(x + 1) / x
    zeros = where(small, x, x - 2) * (x - 1)
    middle = zeros * (x - where(small, 0.875, x.const(1.875))).polynomial("lgamma")
    near = Pair.where(small, -logarithm, Pair(x.const(0), x.const(0))) + middle
    r = reciprocal(x)
    leading = (logarithm + x.const(-1)) * Pair.ordered_sum(x, x.const(-0.5))
    far = leading + Pair.constant(x, "stirling_constant") + (r * r).polynomial("stirling") * r
    value = Pair.where(x < 3, near, far)
    infinite = x.eq(0) | x.eq(math.inf) | leading.high.eq(math.inf) & (x > 3)
    return Pair.where(infinite, Pair(x.const(math.inf), x.const(0)), value)


def _reflector(x: Num) -> Num:
    """-pi / (gamma(x) gamma(-x))"""
    return sinpi(x) * x


def lgamma(x: Num) -> Num:
    value = _log_gamma(x)
    reflector = abs(_reflector(x)) * (1 / math.pi)
    reflected = where(reflector > 0, -(value + log(reflector)).rounded(), math.inf)
    return where(x < REFLECT_BELOW, reflected, value.rounded(), rare=True)


def tgamma(x: Num) -> Num:
    value, reflector = _log_gamma(x), _reflector(x)
    reflects = x < REFLECT_BELOW
    mirrored = where(reflector.eq(0), math.nan, finite_quotient(x.const(-math.pi), reflector))
    factor = where(reflects, mirrored, x.const(1).copysign(x), rare=True)
    return scale(*exp_parts(Pair.where(reflects, -value, value)), factor)
