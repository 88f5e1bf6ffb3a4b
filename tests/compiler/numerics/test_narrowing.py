"""Integer arithmetic whose result fits 8 or 16 bits is done in that width, with the same result."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import f16, i32, same, unset

WORDS = np.random.default_rng(0).integers(-(2**31), 2**31, 256, i32)


@triton.jit
def field(words, out, SHIFT: tl.constexpr, MASK: tl.constexpr, ZERO: tl.constexpr):
    i = tl.arange(0, 256)
    tl.store(out + i, ((tl.load(words + i) >> SHIFT & MASK) - ZERO).to(out.dtype.element_ty))


@pytest.mark.parametrize("dtype", [f16, np.int8, np.int16])
@pytest.mark.parametrize(("shift", "mask", "zero"), [(0, 15, 8), (6, 15, 0), (14, 15, 8), (28, 255, 0), (20, 2047, 9)])
def test_a_field_of_a_word(device, dtype, shift, mask, zero):
    out = unset(256, dtype)
    field[(1,)](WORDS, out, shift, mask, zero)
    same(out, ((WORDS >> shift & mask) - zero).astype(dtype))


def test_a_nibble_becomes_a_float_without_32_bit_arithmetic(c908x):
    field[(1,)](WORDS, unset(256, f16), 20, 15, 8)
    asm = c908x.launches[0].asm
    assert "vnsr" in asm and "vfncvt" not in asm


def test_a_product_of_narrow_integers_takes_a_widening_multiply(c908x):
    @triton.jit
    def multiply(x, y, out):
        i = tl.arange(0, 256)
        tl.store(out + i, tl.load(x + i).to(tl.int32) * tl.load(y + i).to(tl.int32))

    x, y, out = WORDS.astype(np.int16), (WORDS >> 16).astype(np.int16), unset(256, i32)
    multiply[(1,)](x, y, out)
    same(out, x.astype(i32) * y)
    assert "vwmul.vv" in c908x.launches[0].asm
