"""Conversions for `tl.float8e4b15`, which TTIR holds as an i8. It is e4m3 with a bias of 15, and has no NaN."""

from typing import Any

import triton.language as tl


def convert(x: Any, to: Any, rounding: Any, _semantic: Any) -> Any:
    s = _semantic
    if x.dtype.is_fp8e4b15():
        # fp16 has the same bias, so the bits only have to move.
        byte = s.cast(s.bitcast(x, tl.uint8), tl.uint16)
        sign, size = (s.and_(byte, s.scalar_constant(mask, tl.uint16)) for mask in (0x80, 0x7F))
        bits = s.or_(s.shl(sign, s.scalar_constant(8, tl.uint16)), s.shl(size, s.scalar_constant(7, tl.uint16)))
        return s.cast(s.bitcast(bits, tl.float16), to.scalar)
    # Times 2 ** 8 it is the usual e4m3, which saturates at the same bits as a GPU's conversion.
    wide = tl.float64 if x.dtype.is_fp64() else tl.float32
    scaled = s.mul(s.cast(x, wide), s.scalar_constant(256.0, wide), False)
    return s.bitcast(s.cast(scaled, tl.float8e4nv, None if rounding is None else rounding.name.lower()), tl.float8e4b15)
