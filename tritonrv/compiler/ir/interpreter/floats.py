"""Computes floating point bit for bit as RISC-V does.

Narrow formats are computed in float64 and rounded once. Where float64 can't hold the exact answer, it is rounded to
odd, which keeps enough of it for the final rounding to be right (Boldo and Melquiond, 2008).

The file holds the conversions first, then the fused multiply-add that numpy lacks, then the table of all ops.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter.arrays import Array, bits, numpy_type
from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import F16, F32, F64, DType

NATIVE = (F16, F32, F64)  # numpy rounds these correctly by itself

_F64_PRECISION = 53  # significant bits
_SPLITTER = 2.0**27 + 1  # Veltkamp's constant, which splits a float64 into two halves of 26 bits
# The error terms of an fma neither underflow nor overflow while its numbers are within these generous limits.
_SMALLEST_SAFE_PRODUCT = 2.0**-900
_LARGEST_SAFE_TERM = 2.0**990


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
    """Replaces each NaN by the only one that RISC-V's arithmetic gives. The host passes on signs and payloads."""
    nan = np.isnan(x)
    return np.where(nan, np.array(np.nan).astype(x.dtype), x) if nan.any() else x


def round_to(x: Array, dtype: DType, rounding: str = "rne") -> Array:
    """Rounds floats of any precision to `dtype`, once. fp8 saturates, infinities included."""
    with np.errstate(all="ignore"):
        is_long_double = x.dtype == np.longdouble
        if not is_long_double:
            x = x.astype(np.float64, copy=False)
        numpy_rounds_once = dtype in NATIVE and rounding == "rne" and not (is_long_double and dtype is F16)
        if not numpy_rounds_once:
            x = _round_by_scaling(x, dtype, rounding)
        return canonical(x.astype(numpy_type(dtype)))


def _round_by_scaling(x: Array, dtype: DType, rounding: str) -> Array:
    """Scales each number so that its last place in `dtype` is 1, rounds it to an integer, and scales it back."""
    info = ml_dtypes.finfo(numpy_type(dtype))
    exponent = np.maximum(np.frexp(x)[1] - 1, info.minexp)
    last_place = exponent - info.nmant
    rounded = np.ldexp(_ROUNDINGS[rounding](np.ldexp(x, -last_place)), last_place)
    saturated = np.clip(rounded, -float(info.max), float(info.max))
    if dtype.bits == 8:
        return np.asarray(saturated, np.float64)
    may_be_infinite = np.isinf(x) | (rounding == "rne")
    return np.asarray(np.where(may_be_infinite, rounded, saturated), np.float64)


def from_integers(x: Array, dtype: DType) -> Array:
    """Converts integers to floats with one rounding. One that is too long for float64 is first rounded to odd."""
    if x.itemsize < 8 or dtype is F64:
        return round_to(x.astype(np.float64), dtype)
    magnitude = bits(np.abs(x))
    excess_bits = 64 - _F64_PRECISION
    is_inexact = (magnitude & ((1 << excess_bits) - 1)) != 0
    rounded_to_odd = ((magnitude >> excess_bits) | is_inexact) << excess_bits
    is_too_long = (magnitude >> _F64_PRECISION) != 0
    wide = np.where(is_too_long, rounded_to_odd, magnitude).astype(np.float64)
    return round_to(np.where(x < 0, -wide, wide), dtype)


def to_integers(x: Array, integer: np.dtype[Any], rounding: str) -> Array:
    """Converts floats to integers. It saturates, and gives the largest integer for NaN."""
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
        scaled = x * _SPLITTER
        high = scaled - (scaled - x)
        return high, x - high

    a_high, a_low = halves(a)
    b_high, b_low = halves(b)
    product = a * b
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error


def _add_to_odd(a: Array, b: Array) -> Array:
    """a + b in float64, rounded to odd."""
    total, error = _two_sum(a, b)
    inexact = np.abs(error) > 0  # false for the NaN that an infinite sum leaves
    rounded_away_from_zero = inexact & ((error < 0) != (total < 0))
    truncated = bits(total) - rounded_away_from_zero
    return np.asarray(truncated | inexact).view(np.float64)


def _rational_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma64(a: Array, b: Array, c: Array) -> Array:
    """a * b + c in float64, rounded once, by Boldo and Melquiond's method."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product, product_error = _two_product(a, b)
    total, sum_error = _two_sum(c, product)
    result = total + _add_to_odd(sum_error, product_error)

    # A product with a zero, an infinity or a NaN needs no rounding. Any other product leaves such an addend as it is.
    exact_product = ~np.isfinite(a) | ~np.isfinite(b) | (a == 0) | (b == 0)
    result = np.where(exact_product, product + c, np.where(np.isfinite(c), result, c))

    # The error terms are exact only while nothing overflows or underflows. Other lanes are redone with fractions.
    largest_term = np.max(np.abs([a, b, c, product]), axis=0)
    extreme = (np.abs(product) < _SMALLEST_SAFE_PRODUCT) | (largest_term > _LARGEST_SAFE_TERM)
    extreme &= ~exact_product & np.isfinite(c)
    result[extreme] = [_rational_fma(*lane) for lane in zip(a[extreme], b[extreme], c[extreme], strict=True)]
    return result


def _reciprocal_estimate(x: Array) -> Array:
    """Models `vfrec7`, whose table holds the reciprocal of the middle of each of 128 intervals, rounded to 8 bits."""
    fraction, exponent = np.frexp(np.abs(x))
    middle = (np.floor(fraction * 256) + 0.5) / 256
    estimate = np.copysign(np.ldexp(np.rint(128 / middle), -exponent - 7), x)
    return np.where(np.isfinite(x) & (x != 0), estimate, 1 / x)


def _root_estimate(x: Array) -> Array:
    """Models `vfrsqrt7`, whose table is made the same way, with 64 intervals for each parity of the exponent."""
    fraction, exponent = np.frexp(x)
    middle = np.ldexp((np.floor(fraction * 128) + 0.5) / 128, -(exponent & 1))
    estimate = np.ldexp(np.rint(128 / np.sqrt(middle)), -((exponent + 1) >> 1) - 7)
    return np.where(np.isfinite(x) & (x > 0), estimate, 1 / np.sqrt(x))


def _minimum(a: Array, b: Array) -> Array:
    return np.where((a < b) | np.isnan(b) | ((a == b) & np.signbit(a)), a, b)


def _maximum(a: Array, b: Array) -> Array:
    return np.where((a > b) | np.isnan(b) | ((a == b) & np.signbit(b)), a, b)


_Rule = Callable[..., Array]


def _in_float64(function: Callable[..., Array], op: Op, operands: Sequence[Array]) -> Array:
    return round_to(function(*(operand.astype(np.float64) for operand in operands)), op.result.dtype)


def _arithmetic(function: Callable[..., Array]) -> _Rule:
    """The rule for a function that numpy rounds correctly in each of its own types."""

    def rule(op: Op, *operands: Array) -> Array:
        if op.result.dtype in NATIVE:
            return canonical(function(*operands))
        return _in_float64(function, op, operands)

    return rule


def _on_sign_bit(function: Callable[..., Array]) -> _Rule:
    """The rule for a function of the sign bit's mask and the operands' bits. It keeps the payload of a NaN."""

    def rule(op: Op, *operands: Array) -> Array:
        dtype = op.result.dtype
        sign = 1 << (dtype.bits - 1)
        return np.asarray(function(sign, *map(bits, operands))).view(numpy_type(dtype))

    return rule


def _fma(op: ops.Fma, *operands: Array) -> Array:
    if op.result.dtype is F64:
        return _in_float64(_fma64, op, operands)
    return _in_float64(lambda a, b, c: _add_to_odd(a * b, c), op, operands)  # The product is exact in float64.


FLOAT_RULES: dict[type[Op], _Rule] = {
    ops.FAdd: _arithmetic(np.add),
    ops.FSub: _arithmetic(np.subtract),
    ops.FMul: _arithmetic(np.multiply),
    ops.FDiv: _arithmetic(np.divide),
    ops.FSqrt: _arithmetic(np.sqrt),
    ops.FMin: _arithmetic(_minimum),
    ops.FMax: _arithmetic(_maximum),
    ops.FNeg: _on_sign_bit(lambda sign, a: a ^ sign),
    ops.FAbs: _on_sign_bit(lambda sign, a: a & (sign - 1)),
    ops.CopySign: _on_sign_bit(lambda sign, a, b: (a & (sign - 1)) | (b & sign)),
    ops.Fma: _fma,
    ops.FRec7: lambda op, x: _in_float64(_reciprocal_estimate, op, [x]),
    ops.FRsqrt7: lambda op, x: _in_float64(_root_estimate, op, [x]),
}
