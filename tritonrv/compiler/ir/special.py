"""References for the functions that numpy lacks, on flat arrays of long doubles.

They are textbook series and continued fractions (DLMF chapters 5, 7 and 10): slow, and easy to believe.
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
_BERNOULLI = ((1, 6), (-1, 30), (1, 42), (-1, 30), (5, 66), (-691, 2730), (7, 6), (-3617, 510), (43867, 798))


def _pieces(x: Array, *pieces: tuple[Array, Callable[[Array], Array]]) -> Array:
    """Each formula where its condition holds, and NaN elsewhere. On x86, a long double NaN slows every op it meets."""
    result = np.full_like(x, np.nan)
    for condition, formula in pieces:
        result[condition] = formula(x[condition])
    return result


def sinpi(x: Array) -> Array:
    whole = np.rint(x)
    value = np.sin(PI * (x - whole)) * (1 - 2 * abs(np.fmod(whole, 2)))
    return np.where(value == 0, np.copysign(0, x), value)


def cospi(x: Array) -> Array:
    return sinpi(0.5 - np.fmod(abs(x), 2)) + 0


def _erf_series(x: Array) -> Array:
    total = np.ones_like(x)
    for n in range(32, 0, -1):
        total = 1 + total * 2 * x * x / (2 * n + 1)
    return np.asarray(2 / np.sqrt(PI) * x * np.exp(-x * x) * total)


def _erfcx_fraction(x: Array) -> Array:
    """For x from 1.5 up."""
    tail = x
    for n in range(120, 0, -1):
        tail = x + n / 2 / tail
    return np.asarray(1 / (np.sqrt(PI) * tail))


def _gaussian(x: Array) -> Array:
    """exp(-x * x), with the square split so that its rounding doesn't matter."""
    x = np.minimum(abs(x), 200)
    head = x.astype(np.float32)
    return np.asarray(np.exp(-(head * head.astype(x.dtype))) * np.exp((head - x) * (head + x)))


def _erfc_tail(x: Array) -> Array:
    return np.asarray(_erfcx_fraction(abs(x)) * _gaussian(x))


def erf(x: Array) -> Array:
    return _pieces(x, (abs(x) < 1.5, _erf_series), (abs(x) >= 1.5, lambda x: np.copysign(1 - _erfc_tail(x), x)))


def erfc(x: Array) -> Array:
    near = abs(x) < 1.5, lambda x: 1 - _erf_series(x)
    return _pieces(x, near, (x >= 1.5, _erfc_tail), (x <= -1.5, lambda x: 2 - _erfc_tail(x)))


def erfcx(x: Array) -> Array:
    return _pieces(x, (x > 1.5, _erfcx_fraction), (x <= 1.5, lambda x: erfc(x) / _gaussian(x)))


def _solve_erf(y: Array) -> Array:
    x = y
    for _ in range(7):
        x = x - (_erf_series(x) - y) * np.exp(x * x) * np.sqrt(PI) / 2
    return x


def _solve_erfc(rest: Array) -> Array:
    x = np.sqrt(-np.log(rest))
    for _ in range(7):
        scaled = erfcx(x)
        x = x + (np.log(scaled / rest) - x * x) * scaled * np.sqrt(PI) / 2
    return np.asarray(x)


def _invert_erf(y: Array, rest: Array) -> Array:
    """The x with erf(x) = y >= 0 and erfc(x) = rest, by Newton's method on whichever is known better."""
    known = np.where(y < 0.5, y, rest)
    return np.where(rest == 0, np.inf, _pieces(known, (y < 0.5, _solve_erf), ((y >= 0.5) & (rest > 0), _solve_erfc)))


def erfinv(y: Array) -> Array:
    return np.asarray(np.copysign(_invert_erf(abs(y), 1 - abs(y)), y))


def erfcinv(y: Array) -> Array:
    return np.asarray(np.copysign(_invert_erf(abs(1 - y), np.minimum(y, 2 - y)), 1 - y))


def _lgamma_positive(x: Array) -> Array:
    """Stirling's series 12 steps further up, less the same at the nearer zero, so that nothing cancels there."""
    zero = np.where(x < 1.5, ONE, 2 * ONE)
    t, z = x - zero, zero + 12
    growth = np.log1p(t / z)
    value = (x + 11.5) * growth + t * (np.log(z) - 1)
    for k, (p, q) in enumerate(_BERNOULLI, 1):
        value += ONE * p / (q * 2 * k * (2 * k - 1)) / z ** (2 * k - 1) * np.expm1((1 - 2 * k) * growth)
    return np.asarray(value - np.log(x / zero) - sum(np.log1p(t / (zero + k)) for k in range(1, 12)))


def lgamma(x: Array) -> Array:
    positive = _lgamma_positive(abs(x))
    return np.where(np.isinf(x), np.inf, np.where(x < 0, np.log(PI / abs(x * sinpi(x))) - positive, positive))


def tgamma(x: Array) -> Array:
    sign = np.where(x > 0, 1, np.copysign(1, sinpi(x)))
    return np.where((x < 0) & (x == np.rint(x)), np.nan, sign * np.exp(lgamma(x)))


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
    for u in np.arange(-56, 57) * ONE / 8:
        total += np.exp(-u * u) * u ** (2 * order) * np.sqrt(1 + 0.5j * u * u / x) ** (2 * order - 1)
    phase = (np.cos(x) + 1j * np.sin(x)) * (1 - 1j) * (-2j) ** order
    return np.where(np.isinf(x), 0, phase * total / (8 * PI * np.sqrt(x)))


def bessel_j(order: int, x: Array) -> Array:
    near = abs(x) < 4, lambda x: sum(_bessel_terms(order, x, -1)) * (x / 2) ** order
    return _pieces(x, near, (abs(x) >= 4, lambda x: _hankel(order, abs(x)).real * np.sign(x) ** order))


def _bessel_y_series(order: int, x: Array) -> Array:
    harmonic = np.cumsum(np.concatenate([[0], ONE / np.arange(1, 66)]))
    logarithm = 2 * (np.log(x / 2) + EULER)
    near = sum(t * (logarithm - harmonic[k] - harmonic[k + order]) for k, t in enumerate(_bessel_terms(order, x, -1)))
    return np.where(x == 0, -np.inf, (near * (x / 2) ** order - 2 * order / x) / PI)


def bessel_y(order: int, x: Array) -> Array:
    near = (x >= 0) & (x < 4), lambda x: _bessel_y_series(order, x)
    return _pieces(x, near, (x >= 4, lambda x: _hankel(order, x).imag))


def bessel_i(order: int, x: Array) -> Array:
    size = np.minimum(abs(x), 1000)
    far = np.exp(size) / np.sqrt(2 * PI * size) * _hankel_sum(order, -1 / size) * np.sign(x) ** order
    return np.where(size < 25, sum(_bessel_terms(order, x, 1)) * (x / 2) ** order, far)
