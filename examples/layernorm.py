"""Layer normalisation of each row of an fp32 matrix."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def layernorm(x_ptr, gain_ptr, shift_ptr, y_ptr, width, epsilon, BLOCK: tl.constexpr):
    start, columns = tl.program_id(0) * width, tl.arange(0, BLOCK)
    inside = columns < width
    x = tl.load(x_ptr + start + columns, mask=inside, other=0.0)
    centred = tl.where(inside, x - tl.sum(x) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    gain = tl.load(gain_ptr + columns, mask=inside)
    shift = tl.load(shift_ptr + columns, mask=inside)
    tl.store(y_ptr + start + columns, centred * scale * gain + shift, mask=inside)


def main(height=64, width=1024):
    random = np.random.default_rng(0)
    x, (gain, shift) = (random.standard_normal((rows, width), np.float32) for rows in (height, 2))
    y = np.empty_like(x)
    layernorm[(height,)](x, gain, shift, y, width, 1e-5, BLOCK=triton.next_power_of_2(width))
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * gain + shift
    np.testing.assert_allclose(y, expected, atol=1e-5)


if __name__ == "__main__":
    main()
    print("layernorm matches numpy")
