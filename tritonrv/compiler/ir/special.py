"""Reference implementations of the functions that numpy lacks. Each takes a flat array of long doubles.

They are textbook series and continued fractions, from chapters 5, 7 and 10 of NIST's Digital Library of Mathematical
Functions (DLMF). They are slow, but easy to check. Each takes a fixed number of terms, enough for its whole range.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
ONE = np.longdouble(1)
PI = 4 * np.arctan(ONE)
SQRT2 = np.sqrt(2 * ONE)
EULER = np.longdouble("0.57721566490153286060651209")
# The Bernoulli numbers B2, B4, ... B18, as fractions.
_BERNOULLI = ((1, 6), (-1, 30), (1, 42), (-1, 30), (5, 66), (-691, 2730), (7, 6), (-3617, 510), (43867, 798))

# Below each of these, a function uses its power series.
_ERF_SERIES_BELOW = 1.5
_BESSEL_SERIES_BELOW = 4
_BESSEL_I_SERIES_BELOW = 25

_NEWTON_STEPS = 7
_STIRLING_SHIFT = 12  # Stirling's series is accurate enough once its argument is this much larger.


def _pieces(x: Array, *pieces: tuple[Array, Callable[[Array], Array]]) -> Array:
    """Applies each formula where its condition holds, and gives NaN elsewhere.

    Unlike `np.where`, it keeps each formula within its range. That is much quicker, because on x86 every operation on
    a long double NaN is slow.
    """
    result = np.full_like(x, np.nan)
    for condition, formula in pieces:
        result[condition] = formula(x[condition])
    return result


def sinpi(x: Array) -> Array:
    whole = np.rint(x)
    sign = 1 - 2 * abs(np.fmod(whole, 2))  # -1 if `whole` is odd
    value = np.sin(PI * (x - whole)) * sign
    return np.where(value == 0, np.copysign(0, x), value)


def cospi(x: Array) -> Array:
    return sinpi(0.5 - np.fmod(abs(x), 2)) + 0  # Adding 0 turns -0 into +0.


def _erf_series(x: Array) -> Array:
    total = np.ones_like(x)
    for n in range(32, 0, -1):
        total = 1 + total * 2 * x * x / (2 * n + 1)
    return np.asarray(2 / np.sqrt(PI) * x * np.exp(-x * x) * total)


def _erfcx_fraction(x: Array) -> Array:
    """The continued fraction of erfcx, for x from `_ERF_SERIES_BELOW` up."""
    tail = x
    for n in range(120, 0, -1):
        tail = x + n / 2 / tail
    return np.asarray(1 / (np.sqrt(PI) * tail))


def _gaussian(x: Array) -> Array:
    """exp(-x * x), with the square split so that its rounding doesn't matter."""
    x = np.minimum(abs(x), 200)  # The result has underflowed by then.
    head = x.astype(np.float32)
    return np.asarray(np.exp(-(head * head.astype(x.dtype))) * np.exp((head - x) * (head + x)))


def _erfc_tail(x: Array) -> Array:
    return np.asarray(_erfcx_fraction(abs(x)) * _gaussian(x))


def erf(x: Array) -> Array:
    return _pieces(
        x,
        (abs(x) < _ERF_SERIES_BELOW, _erf_series),
        (abs(x) >= _ERF_SERIES_BELOW, lambda x: np.copysign(1 - _erfc_tail(x), x)),
    )


def erfc(x: Array) -> Array:
    return _pieces(
        x,
        (abs(x) < _ERF_SERIES_BELOW, lambda x: 1 - _erf_series(x)),
        (x >= _ERF_SERIES_BELOW, _erfc_tail),
        (x <= -_ERF_SERIES_BELOW, lambda x: 2 - _erfc_tail(x)),
    )


def erfcx(x: Array) -> Array:
    return _pieces(
        x,
        (x > _ERF_SERIES_BELOW, _erfcx_fraction),
        (x <= _ERF_SERIES_BELOW, lambda x: erfc(x) / _gaussian(x)),
    )


def _solve_erf(y: Array) -> Array:
    """Solves erf(x) = y by Newton's method."""
    x = y
    for _ in range(_NEWTON_STEPS):
        x = x - (_erf_series(x) - y) * np.exp(x * x) * np.sqrt(PI) / 2
    return x


def _solve_erfc(complement: Array) -> Array:
    """Solves log(erfc(x)) = log(complement) by Newton's method."""
    x = np.sqrt(-np.log(complement))
    for _ in range(_NEWTON_STEPS):
        scaled = erfcx(x)
        x = x + (np.log(scaled / complement) - x * x) * scaled * np.sqrt(PI) / 2
    return np.asarray(x)


def _invert_erf(y: Array, complement: Array) -> Array:
    """Finds the x with erf(x) = y >= 0 and erfc(x) = complement. It uses the smaller one, which is known better."""
    smaller = np.where(y < 0.5, y, complement)
    x = _pieces(smaller, (y < 0.5, _solve_erf), ((y >= 0.5) & (complement > 0), _solve_erfc))
    return np.where(complement == 0, np.inf, x)


def erfinv(y: Array) -> Array:
    return np.asarray(np.copysign(_invert_erf(abs(y), 1 - abs(y)), y))


def erfcinv(y: Array) -> Array:
    return np.asarray(np.copysign(_invert_erf(abs(1 - y), np.minimum(y, 2 - y)), 1 - y))


def _lgamma_positive(x: Array) -> Array:
    """lgamma(x) for x > 0, written as lgamma(x) - lgamma(zero), where `zero` is the nearer of its zeros 1 and 2.

    Both arguments are shifted up to where Stirling's series holds, by gamma(x + 1) = x gamma(x). The two series are
    subtracted term by term, so that nothing cancels near the zero.
    """
    zero = np.where(x < 1.5, ONE, 2 * ONE)
    offset, shifted_zero = x - zero, zero + _STIRLING_SHIFT
    log_ratio = np.log1p(offset / shifted_zero)  # of the two shifted arguments
    value = (x + (_STIRLING_SHIFT - 0.5)) * log_ratio + offset * (np.log(shifted_zero) - 1)
    for k, (numerator, denominator) in enumerate(_BERNOULLI, 1):
        power = 2 * k - 1
        coefficient = ONE * numerator / (denominator * 2 * k * power)
        value += coefficient / shifted_zero**power * np.expm1(-power * log_ratio)
    # Undo the shift, one step at a time.
    later_steps = sum(np.log1p(offset / (zero + k)) for k in range(1, _STIRLING_SHIFT))
    return np.asarray(value - np.log(x / zero) - later_steps)


def lgamma(x: Array) -> Array:
    positive = _lgamma_positive(abs(x))
    reflected = np.log(PI / abs(x * sinpi(x))) - positive
    return np.where(np.isinf(x), np.inf, np.where(x < 0, reflected, positive))


def tgamma(x: Array) -> Array:
    sign = np.where(x > 0, 1, np.copysign(1, sinpi(x)))
    is_negative_integer = (x < 0) & (x == np.rint(x))
    return np.where(is_negative_integer, np.nan, sign * np.exp(lgamma(x)))


def _bessel_terms(order: int, x: Array, sign: int) -> list[Array]:
    """The power series of J (sign -1) or I (sign 1), without its factor (x / 2)^order."""
    terms = [np.ones_like(x)]
    for k in range(1, 64):
        terms.append(terms[-1] * sign * x * x / (4 * k * (k + order)))
    return terms


def _hankel_sum(order: int, z: Array) -> Array:
    """The asymptotic series that all Bessel functions share, in powers of z."""
    total = np.ones_like(z)
    for k in range(40, 0, -1):
        total = 1 + total * z * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k)
    return total


def _hankel(order: int, x: Array) -> Array:
    """J + iY for x from 4 up, by the trapezoid rule on Hankel's integral (DLMF 10.9.10 turned onto the real axis)."""
    total = np.zeros(x.shape, np.clongdouble)
    steps_per_unit, reach = 8, 7  # Beyond that reach, exp(-u^2) is too small to matter.
    for u in np.arange(-reach * steps_per_unit, reach * steps_per_unit + 1) * ONE / steps_per_unit:
        total += np.exp(-u * u) * u ** (2 * order) * np.sqrt(1 + 0.5j * u * u / x) ** (2 * order - 1)
    phase = (np.cos(x) + 1j * np.sin(x)) * (1 - 1j) * (-2j) ** order
    return np.where(np.isinf(x), 0, phase * total / (steps_per_unit * PI * np.sqrt(x)))


def bessel_j(order: int, x: Array) -> Array:
    return _pieces(
        x,
        (abs(x) < _BESSEL_SERIES_BELOW, lambda x: sum(_bessel_terms(order, x, -1)) * (x / 2) ** order),
        (abs(x) >= _BESSEL_SERIES_BELOW, lambda x: _hankel(order, abs(x)).real * np.sign(x) ** order),
    )


def _bessel_y_series(order: int, x: Array) -> Array:
    """The power series of Y, which weights each term of J's by a logarithm less two harmonic numbers."""
    terms = _bessel_terms(order, x, -1)
    harmonic = np.cumsum(np.concatenate([[0], ONE / np.arange(1, len(terms) + 1)]))
    logarithm = 2 * (np.log(x / 2) + EULER)
    total = sum(term * (logarithm - harmonic[k] - harmonic[k + order]) for k, term in enumerate(terms))
    return np.where(x == 0, -np.inf, (total * (x / 2) ** order - 2 * order / x) / PI)


def bessel_y(order: int, x: Array) -> Array:
    return _pieces(
        x,
        ((x >= 0) & (x < _BESSEL_SERIES_BELOW), lambda x: _bessel_y_series(order, x)),
        (x >= _BESSEL_SERIES_BELOW, lambda x: _hankel(order, x).imag),
    )


def bessel_i(order: int, x: Array) -> Array:
    magnitude = np.minimum(abs(x), 1000)  # The result has overflowed float64 by then.
    near = sum(_bessel_terms(order, x, 1)) * (x / 2) ** order
    far = np.exp(magnitude) / np.sqrt(2 * PI * magnitude) * _hankel_sum(order, -1 / magnitude) * np.sign(x) ** order
    return np.where(magnitude < _BESSEL_I_SERIES_BELOW, near, far)
