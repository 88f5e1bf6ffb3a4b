"""The gamma function and its logarithm.

Both start from log |gamma| in twice the precision, which has a formula for each range of x:

    below -0.25      the reflection formula, gamma(x) gamma(-x) = -pi / (x sin(pi x))
    -0.25 to 0.75    gamma(x) = gamma(x + 1) / x, which leads into the next range
    0.75 to 3        (x - 1) (x - 2) P(x), which is exact at the two zeros
    from 3           Stirling's series
"""

import math

from tritonrv.compiler.numerics.functions.division import finite_quotient, reciprocal
from tritonrv.compiler.numerics.functions.exponential import exp_parts, scale
from tritonrv.compiler.numerics.functions.logarithm import log, log_pair
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.functions.trigonometry import sinpi
from tritonrv.compiler.numerics.number import Num, where

_REFLECT_BELOW = -0.25
_STEP_UP_BELOW = 0.75
_STIRLING_FROM = 3
_POLYNOMIAL_CENTRE = 1.875  # P takes x less this.


def _log_gamma(x: Num) -> Pair:
    """log |gamma(x)|, or log gamma(-x) where x is to be reflected. As in `log_pair`, an infinity is in `high` alone."""
    x = where(x < _REFLECT_BELOW, -x, x)
    log_x = log_pair(abs(x))

    # Where x steps up, x + 1 would be rounded. So the 1 is folded into the constants instead.
    steps_up = x < _STEP_UP_BELOW
    zeros = where(steps_up, x, x - 2) * (x - 1)
    centre = where(steps_up, _POLYNOMIAL_CENTRE - 1, x.const(_POLYNOMIAL_CENTRE))
    fitted = zeros * (x - centre).polynomial("lgamma")
    near = Pair.where(steps_up, -log_x, Pair(x.const(0), x.const(0))) + fitted

    # Stirling's series is written as (log(x) - 1) (x - 1/2) + (log(2 pi) - 1) / 2 + P(1 / x^2) / x.
    inverse = reciprocal(x)
    leading = (log_x + x.const(-1)) * Pair.ordered_sum(x, x.const(-0.5))
    far = leading + Pair.constant(x, "stirling_constant") + (inverse * inverse).polynomial("stirling") * inverse

    value = Pair.where(x < _STIRLING_FROM, near, far)
    is_zero_or_infinity = x.eq(0) | x.eq(math.inf)
    overflows = leading.high.eq(math.inf) & (x > _STIRLING_FROM)
    return Pair.where(is_zero_or_infinity | overflows, Pair(x.const(math.inf), x.const(0)), value)


def _reflection_divisor(x: Num) -> Num:
    """x sin(pi x), which equals -pi / (gamma(x) gamma(-x)). It is zero at the poles."""
    return sinpi(x) * x


def lgamma(x: Num) -> Num:
    value = _log_gamma(x)
    divisor = abs(_reflection_divisor(x)) * (1 / math.pi)
    reflected = where(divisor > 0, -(value + log(divisor)).rounded(), math.inf)
    return where(x < _REFLECT_BELOW, reflected, value.rounded(), rare=True)


def tgamma(x: Num) -> Num:
    log_gamma, divisor = _log_gamma(x), _reflection_divisor(x)
    reflects = x < _REFLECT_BELOW
    reflection_factor = where(divisor.eq(0), math.nan, finite_quotient(x.const(-math.pi), divisor))
    factor = where(reflects, reflection_factor, x.const(1).copysign(x), rare=True)
    m, n = exp_parts(Pair.where(reflects, -log_gamma, log_gamma))
    return scale(m, n, factor)
