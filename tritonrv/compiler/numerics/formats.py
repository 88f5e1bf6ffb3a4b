"""Describes the float formats that are narrower than f32, and converts them where the target has no instruction.

The conversions use only integer ops and arithmetic in the wider type.
"""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir.types import BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F16, F32, INTEGERS, DType
from tritonrv.compiler.numerics.number import EXPONENT_BIAS, MANTISSA_BITS, Num, where
from tritonrv.machine.target import Target


@dataclass(frozen=True)
class Format:
    numpy_type: Any
    mantissa_bits: int
    bias: int
    nan: int  # the bits of a NaN
    infinity: int | None = None  # the bits of +inf, if the format has it
    has_negative_zero: bool = True  # The "fnuz" formats don't. They use its bits for their only NaN.

    def encode(self, number: float) -> int:
        """The bits of a number in this format, as a signed integer."""
        value = np.array(number, self.numpy_type)
        return int(value.view(f"i{value.itemsize}"))


FORMATS = {
    F16: Format(np.float16, mantissa_bits=10, bias=15, nan=0x7E00, infinity=0x7C00),
    BF16: Format(ml_dtypes.bfloat16, mantissa_bits=7, bias=127, nan=0x7FC0, infinity=0x7F80),
    F8E5M2: Format(ml_dtypes.float8_e5m2, mantissa_bits=2, bias=15, nan=0x7F, infinity=0x7C),
    F8E4M3FN: Format(ml_dtypes.float8_e4m3fn, mantissa_bits=3, bias=7, nan=0x7F),
    F8E5M2FNUZ: Format(ml_dtypes.float8_e5m2fnuz, mantissa_bits=2, bias=16, nan=0x80, has_negative_zero=False),
    F8E4M3FNUZ: Format(ml_dtypes.float8_e4m3fnuz, mantissa_bits=3, bias=8, nan=0x80, has_negative_zero=False),
}


def lacks_arithmetic(dtype: DType, target: Target) -> bool:
    return dtype in FORMATS and not (dtype is F16 and target.has("zvfh"))


def storage_type(dtype: DType, target: Target) -> DType:
    """The type that holds values of `dtype`. It is an integer for a format that the target can't even convert."""
    native = (dtype is F16 and target.has("zvfhmin")) or (dtype is BF16 and target.has("zvfbfmin"))
    return dtype if native or dtype not in FORMATS else INTEGERS[dtype.bits]


def decode(bits: Num, source: DType, wide: DType = F32) -> Num:
    """Converts the bits of a narrow format to f32, or to f16 if the format is an fp8 whose range f16 covers."""
    narrow = FORMATS[source]
    if wide is F32:
        mantissa_bits, bias = MANTISSA_BITS[wide.bits], EXPONENT_BIAS[wide.bits]
    else:
        mantissa_bits, bias = FORMATS[wide].mantissa_bits, FORMATS[wide].bias
    shift = mantissa_bits - narrow.mantissa_bits
    if narrow.bias == bias:  # The narrow format is the top half of the wide one.
        return (bits.resize(wide.bits, "zext") << shift).as_float()

    # Move the fields into place. Sign extension sets the wide sign bit, and the mask clears the copies below it.
    sign_mask = 1 << (wide.bits - 1)
    magnitude_mask = (bits.sign_bit - 1) << shift
    placed = (bits.resize(wide.bits) << shift) & (sign_mask | magnitude_mask)
    # One multiply then corrects the bias, for subnormals too.
    value = placed.as_float() * 2.0 ** (bias - narrow.bias)

    if narrow.infinity:
        is_infinity_or_nan = (bits & narrow.infinity).eq(narrow.infinity)
        exponent_mask = (2 * bias + 1) << mantissa_bits
        return where(is_infinity_or_nan, (placed | exponent_mask).as_float(), value)
    is_nan = (bits & narrow.nan).eq(narrow.nan) if narrow.has_negative_zero else bits.eq(narrow.nan)
    return where(is_nan, math.nan, value)


def encode(x: Num, goal: DType, rounding: str) -> Num:
    """Converts an f32 to the bits of a narrow format. The rounding is "rne" or "rtz". fp8 saturates."""
    if goal is BF16:
        return _encode_bf16(x, rounding)
    narrow = FORMATS[goal]
    magnitude = _encode_magnitude(abs(x), goal, rounding)
    sign = x.bits().lshr(x.width - goal.bits).resize(goal.bits) & magnitude.sign_bit
    bits = magnitude | sign
    is_nan = x.ne(x)
    if not narrow.has_negative_zero:
        bits = where(magnitude.eq(0), magnitude, bits)
    return where(is_nan, narrow.nan, bits)


def _encode_bf16(x: Num, rounding: str) -> Num:
    """A bf16 is the top half of an f32."""
    bits = x.bits()
    if rounding == "rne":
        # 0x7FFF is just under half of the last place. With the lowest kept bit added, a tie carries if that is odd.
        lowest_kept_bit = bits.lshr(BF16.bits) & 1
        bits = bits + lowest_kept_bit + 0x7FFF
    return where(x.ne(x), FORMATS[BF16].nan, bits.lshr(BF16.bits).resize(BF16.bits))


def _encode_magnitude(magnitude: Num, goal: DType, rounding: str) -> Num:
    """The exponent and mantissa fields of a non-negative f32, in f16 or fp8."""
    narrow = FORMATS[goal]
    shift = magnitude.mantissa_bits - narrow.mantissa_bits
    smallest_normal = magnitude.bits_of(2.0 ** (1 - narrow.bias))
    overflows_to_infinity = goal is F16 and rounding == "rne"
    # 2^16 is the first power of two beyond f16, so the steps below give it the bits of infinity.
    limit = 2.0**16 if overflows_to_infinity else float(ml_dtypes.finfo(narrow.numpy_type).max)
    bounded = magnitude.min(limit)

    # Subnormals have the same last place as the smallest normal number, so they take its exponent.
    exponent_mask = magnitude.bits_of(math.inf)
    exponent = (bounded.bits() & exponent_mask).max(smallest_normal)
    # Adding a power of two whose last place is the goal's makes the hardware round. The sum's low bits then hold the
    # rounded mantissa with its leading one. That one carries into the exponent field, which is added and rebiased.
    rounder = (exponent + (shift << magnitude.mantissa_bits)).as_float()
    total = bounded + rounder
    bits = (total.bits() + exponent.lshr(shift)).resize(goal.bits) - (smallest_normal >> shift)
    if rounding == "rne":
        return bits

    rounded_up = total - rounder > bounded
    bits = where(rounded_up, bits - 1, bits)
    return where(magnitude.eq(math.inf), narrow.encode(math.inf), bits) if goal is F16 else bits
