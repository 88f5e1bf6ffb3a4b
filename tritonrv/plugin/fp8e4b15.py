"""Conversions for `tl.float8e4b15`, which TTIR holds as an i8. It is e4m3 with a bias of 15, and has no NaN."""

from typing import Any

import triton.language as tl

_SIGN_MASK, _MAGNITUDE_MASK = 0x80, 0x7F
_SIGN_SHIFT = 15 - 7  # from the top bit of a byte to that of fp16
_MAGNITUDE_SHIFT = 10 - 3  # fp16 has 10 bits of mantissa, and this format has 3
_E4M3_SCALE = 2.0 ** (15 - 7)  # the usual e4m3 has a bias of 7


def convert(x: Any, to: Any, rounding: Any, _semantic: Any) -> Any:
    if x.dtype.is_fp8e4b15():
        return _semantic.cast(_to_fp16(x, _semantic), to.scalar)
    return _from_float(x, rounding, _semantic)


def _to_fp16(x: Any, semantic: Any) -> Any:
    """fp16 has the same bias, so the bits only have to move."""

    def constant(value: int) -> Any:
        return semantic.scalar_constant(value, tl.uint16)

    byte = semantic.cast(semantic.bitcast(x, tl.uint8), tl.uint16)
    sign = semantic.and_(byte, constant(_SIGN_MASK))
    magnitude = semantic.and_(byte, constant(_MAGNITUDE_MASK))
    sign = semantic.shl(sign, constant(_SIGN_SHIFT))
    magnitude = semantic.shl(magnitude, constant(_MAGNITUDE_SHIFT))
    return semantic.bitcast(semantic.or_(sign, magnitude), tl.float16)


def _from_float(x: Any, rounding: Any, semantic: Any) -> Any:
    """Scale the value and convert it to the usual e4m3, which saturates at the same bits as a GPU's conversion."""
    wide = tl.float64 if x.dtype.is_fp64() else tl.float32
    scaled = semantic.mul(semantic.cast(x, wide), semantic.scalar_constant(_E4M3_SCALE, wide), sanitize_overflow=False)
    mode = None if rounding is None else rounding.name.lower()
    return semantic.bitcast(semantic.cast(scaled, tl.float8e4nv, mode), tl.float8e4b15)
