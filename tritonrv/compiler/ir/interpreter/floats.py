"""Floating point, bit for bit as RISC-V computes it.

Narrow formats are computed in float64 and rounded once. Where float64 can't hold the exact answer, it is rounded to
odd, which keeps enough of it for the final rounding to be right (Boldo and Melquiond, 2008).
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir.interpreter.arrays import Array, bits, numpy_type
from tritonrv.compiler.ir.types import F16, F32, F64, DType

NATIVE = (F16, F32, F64)  # numpy rounds these correctly by itself


def _to_odd(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where((whole != x) & (whole % 2 == 0), whole + np.sign(x), whole)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "rne": np.rint,
    "rtz": np.trunc,
    "rdn": np.floor,
    "rup": np.ceil,
    "rod": _to_odd,
}


def canonical(x: Array) -> Array:
    """RISC-V has one NaN for all results, where the host passes on signs and payloads."""
    nan = np.isnan(x)
    return np.where(nan, np.array(np.nan).astype(x.dtype), x) if nan.any() else x


def round_to(x: Array, dtype: DType, rounding: str = "rne") -> Array:
    """Floats of any precision, rounded once to `dtype`. fp8 saturates, infinities included."""
    with np.errstate(all="ignore"):
        x = x if x.dtype == np.longdouble else x.astype(np.float64, copy=False)
        if dtype not in NATIVE or rounding != "rne" or (x.dtype == np.longdouble and dtype is F16):
            info = ml_dtypes.finfo(numpy_type(dtype))
            last_place = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
            rounded = np.ldexp(_ROUNDINGS[rounding](np.ldexp(x, -last_place)), last_place)
            clamped = np.clip(rounded, -float(info.max), float(info.max))
            overflows = np.isinf(x) | (rounding == "rne")
            x = np.asarray(clamped if dtype.bits == 8 else np.where(overflows, rounded, clamped)).astype(np.float64)
        return canonical(x.astype(numpy_type(dtype)))


def from_integers(x: Array, dtype: DType) -> Array:
    if x.itemsize < 8 or dtype is F64:
        return round_to(x.astype(np.float64), dtype)
    size = bits(np.abs(x))
    sticky = (size >> 11 | (size & 0x7FF != 0)) << 11
    odd = np.where(size >> 53 != 0, sticky, size).astype(np.float64)
    return round_to(np.where(x < 0, -odd, odd), dtype)


def to_integers(x: Array, integer: np.dtype[Any], rounding: str) -> Array:
    """Saturates, and gives the largest integer for NaN."""
    whole = _ROUNDINGS[rounding](x.astype(np.float64))
    limits = np.iinfo(integer)
    fits = whole < float(limits.max + 1)
    inside = np.where(fits, np.maximum(whole, float(limits.min)), 0).astype(integer)
    return np.where(fits, inside, np.array(limits.max, integer))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product and its exact error (Dekker)."""

    def halves(x: Array) -> tuple[Array, Array]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _add_to_odd(a: Array, b: Array) -> Array:
    total, error = _two_sum(a, b)
    inexact = np.abs(error) > 0  # false for the NaN that an infinite sum leaves
    truncated = bits(total) - (inexact & ((error < 0) != (total < 0)))
    return np.asarray(truncated | inexact).view(np.float64)


def _rational_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma64(a: Array, b: Array, c: Array) -> Array:
    a, b, c = np.broadcast_arrays(a, b, c)
    product, product_error = _two_product(a, b)
    total, sum_error = _two_sum(c, product)
    result = total + _add_to_odd(sum_error, product_error)
    exact_product = ~np.isfinite(a) | ~np.isfinite(b) | (a == 0) | (b == 0)
    result = np.where(exact_product, product + c, np.where(np.isfinite(c), result, c))
    # The error terms above are exact only while nothing overflows or underflows.
    extreme = (np.abs(product) < 2.0**-900) | (np.max(np.abs([a, b, c, product]), axis=0) > 2.0**990)
    extreme &= ~exact_product & np.isfinite(c)
    result[extreme] = [_rational_fma(*lane) for lane in zip(a[extreme], b[extreme], c[extreme], strict=True)]
    return result


def _reciprocal_estimate(x: Array) -> Array:
    """`vfrec7`. Its table holds the reciprocal of the middle of each of 128 intervals, rounded to 8 bits."""
    fraction, exponent = np.frexp(np.abs(x))
    middle = (np.floor(fraction * 256) + 0.5) / 256
    estimate = np.copysign(np.ldexp(np.rint(128 / middle), -exponent - 7), x)
    return np.where(np.isfinite(x) & (x != 0), estimate, 1 / x)


def _root_estimate(x: Array) -> Array:
    """`vfrsqrt7`. Its table is made the same way, with 64 intervals for each parity of the exponent."""
    fraction, exponent = np.frexp(x)
    middle = np.ldexp((np.floor(fraction * 128) + 0.5) / 128, -(exponent & 1))
    estimate = np.ldexp(np.rint(128 / np.sqrt(middle)), -((exponent + 1) >> 1) - 7)
    return np.where(np.isfinite(x) & (x > 0), estimate, 1 / np.sqrt(x))


def _minimum(a: Array, b: Array) -> Array:
    return np.where((a < b) | np.isnan(b) | ((a == b) & np.signbit(a)), a, b)


def _maximum(a: Array, b: Array) -> Array:
    return np.where((a > b) | np.isnan(b) | ((a == b) & np.signbit(b)), a, b)


_BASIC: dict[str, Callable[..., Array]] = {
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "fsqrt": np.sqrt,
    "fmin": _minimum,
    "fmax": _maximum,
}
_ESTIMATES = {"frec7": _reciprocal_estimate, "frsqrt7": _root_estimate}
_SIGN_BIT: dict[str, Callable[..., Array]] = {
    "fneg": lambda sign, a: a ^ sign,
    "fabs": lambda sign, a: a & (sign - 1),
    "copysign": lambda sign, a, b: a & (sign - 1) | b & sign,
}


def float_arithmetic(name: str, operands: list[Array], dtype: DType) -> Array:
    if name in _SIGN_BIT:
        result = _SIGN_BIT[name](1 << (dtype.bits - 1), *map(bits, operands))
        return np.asarray(result).view(numpy_type(dtype))
    if name in _BASIC and dtype in NATIVE:
        return canonical(_BASIC[name](*operands))
    wide = [operand.astype(np.float64) for operand in operands]
    if name == "fma":
        a, b, c = wide
        return round_to(_fma64(a, b, c) if dtype is F64 else _add_to_odd(a * b, c), dtype)
    return round_to((_BASIC.get(name) or _ESTIMATES[name])(*wide), dtype)
