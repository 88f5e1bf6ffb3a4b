"""The narrow float formats: what a target can do with each, and their conversions to and from f32 in integer code."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir.types import BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F16, F32, INTEGERS, DType
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.machine.target import Target


@dataclass(frozen=True)
class Format:
    scalar: Any  # numpy's type
    mantissa: int
    bias: int
    nan: int  # a NaN's bits: the sign bit alone in the formats that have no -0
    infinity: int | None = None

    def encode(self, number: float) -> int:
        value = np.array(number, self.scalar)
        return int(value.view(f"i{value.itemsize}"))


FORMATS = {
    F16: Format(np.float16, 10, 15, 0x7E00, 0x7C00),
    BF16: Format(ml_dtypes.bfloat16, 7, 127, 0x7FC0, 0x7F80),
    F8E5M2: Format(ml_dtypes.float8_e5m2, 2, 15, 0x7F, 0x7C),
    F8E4M3FN: Format(ml_dtypes.float8_e4m3fn, 3, 7, 0x7F),
    F8E5M2FNUZ: Format(ml_dtypes.float8_e5m2fnuz, 2, 16, 0x80),
    F8E4M3FNUZ: Format(ml_dtypes.float8_e4m3fnuz, 3, 8, 0x80),
}


def lacks_arithmetic(dtype: DType, target: Target) -> bool:
    return dtype in FORMATS and not (dtype is F16 and target.has("zvfh"))


def holder(dtype: DType, target: Target) -> DType:
    """The type that values are kept in: their own if the target can convert it, or else an integer."""
    native = (dtype is F16 and target.has("zvfhmin")) or (dtype is BF16 and target.has("zvfbfmin"))
    return dtype if native or dtype not in FORMATS else INTEGERS[dtype.bits]


def decode(bits: Num, source: DType, wide: DType = F32) -> Num:
    """The value of `source`'s bits, in f32, or in f16 for an fp8 format with less range than it."""
    form, sign = FORMATS[source], 1 << source.bits - 1
    mantissa, bias = (23, 127) if wide is F32 else (FORMATS[wide].mantissa, FORMATS[wide].bias)
    shift = mantissa - form.mantissa
    if form.bias == bias:
        return (bits.resize(wide.bits, "zext") << shift).as_float()
    # With the fields moved into place, one multiply corrects the bias, for subnormals too.
    placed = (bits.resize(wide.bits) << shift) & ((1 << wide.bits - 1) | (sign - 1) << shift)
    value = placed.as_float() * 2.0 ** (bias - form.bias)
    if form.infinity:
        return where((bits & form.infinity).eq(form.infinity), (placed | (2 * bias + 1) << mantissa).as_float(), value)
    return where((bits if form.nan == sign else bits & form.nan).eq(form.nan), math.nan, value)


def encode(x: Num, goal: DType, rounding: str) -> Num:
    """The bits of an f32 in a narrow format, rounded "rne" or "rtz". fp8 saturates."""
    form, sign = FORMATS[goal], 1 << goal.bits - 1
    if goal is BF16:
        bits = x.bits()
        if rounding == "rne":
            bits = bits + (bits.lshr(16) & 1) + 0x7FFF
        return where(x.ne(x), form.nan, bits.lshr(16).resize(16))
    code = _encode_magnitude(abs(x), goal, rounding)
    signed = code | (x.bits().lshr(32 - goal.bits).resize(goal.bits) & sign)
    return where(x.ne(x), form.nan, where(code.eq(0), code, signed) if form.nan == sign else signed)


def _encode_magnitude(size: Num, goal: DType, rounding: str) -> Num:
    form = FORMATS[goal]
    shift, smallest = size.mantissa - form.mantissa, size.bits_of(2.0 ** (1 - form.bias))
    overflows = goal is F16 and rounding == "rne"
    bounded = size.min(2.0**16 if overflows else float(ml_dtypes.finfo(form.scalar).max))
    exponent = (bounded.bits() & size.bits_of(math.inf)).max(smallest)
    # Adding a power of two whose last place is the goal's makes the hardware round. The sum's low bits then count
    # last places, with the leading one, which carries into the exponent.
    rounder = (exponent + (shift << size.mantissa)).as_float()
    total = bounded + rounder
    code = (total.bits() + exponent.lshr(shift)).resize(goal.bits) - (smallest >> shift)
    if rounding == "rne":
        return code
    code = where(total - rounder > bounded, code - 1, code)
    return where(size.eq(math.inf), form.encode(math.inf), code) if goal is F16 else code
