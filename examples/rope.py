"""Rotary position embedding: turns each head's two halves by the angles of its token."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def rope(x_ptr, cos_ptr, sin_ptr, y_ptr, HEADS: tl.constexpr, HALF: tl.constexpr):
    token, pairs = tl.program_id(0), tl.arange(0, HALF)[None, :]
    first = (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + pairs
    cos, sin = tl.load(cos_ptr + token * HALF + pairs), tl.load(sin_ptr + token * HALF + pairs)
    low, high = tl.load(x_ptr + first), tl.load(x_ptr + first + HALF)
    tl.store(y_ptr + first, low * cos - high * sin)
    tl.store(y_ptr + first + HALF, high * cos + low * sin)


def main(tokens=32, heads=16, half=64):
    x = np.random.default_rng(0).standard_normal((tokens, heads, 2 * half), np.float32)
    angles = np.arange(tokens)[:, None, None] * 1e4 ** (-np.arange(half) / half)
    y = np.empty_like(x)
    rope[(tokens,)](x, np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32), y, HEADS=heads, HALF=half)
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    np.testing.assert_allclose(y, np.concatenate([turned.real, turned.imag], -1), atol=1e-5)


if __name__ == "__main__":
    main()
    print("rope matches numpy")
