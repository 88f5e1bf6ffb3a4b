"""RMS normalisation of each row of an fp32 matrix."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def rmsnorm(x_ptr, gain_ptr, y_ptr, width, epsilon, BLOCK: tl.constexpr):
    start, columns = tl.program_id(0) * width, tl.arange(0, BLOCK)
    inside = columns < width
    x = tl.load(x_ptr + start + columns, mask=inside, other=0.0)
    scale = tl.rsqrt(tl.sum(x * x) / width + epsilon)
    tl.store(y_ptr + start + columns, x * scale * tl.load(gain_ptr + columns, mask=inside), mask=inside)


def main(height=64, width=1024):
    random = np.random.default_rng(0)
    x, gain = random.standard_normal((height, width), np.float32), random.standard_normal(width, np.float32)
    y = np.empty_like(x)
    rmsnorm[(height,)](x, gain, y, width, 1e-5, BLOCK=triton.next_power_of_2(width))
    mean_square = np.mean(x.astype(np.float64) ** 2, 1, keepdims=True)
    np.testing.assert_allclose(y, x / np.sqrt(mean_square + 1e-5) * gain, atol=1e-5)


if __name__ == "__main__":
    main()
    print("rmsnorm matches numpy")
