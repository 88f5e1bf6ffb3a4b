"""Softmax over each row of an fp32 matrix."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def softmax(logits_ptr, out_ptr, width, BLOCK: tl.constexpr):
    start, columns = tl.program_id(0) * width, tl.arange(0, BLOCK)
    inside = columns < width
    logits = tl.load(logits_ptr + start + columns, mask=inside, other=float("-inf"))
    weights = tl.exp(logits - tl.max(logits))
    tl.store(out_ptr + start + columns, weights / tl.sum(weights), mask=inside)


def main(height=64, width=1024):
    logits = 2 * np.random.default_rng(0).standard_normal((height, width), np.float32)
    out = np.empty_like(logits)
    softmax[(height,)](logits, out, width, BLOCK=triton.next_power_of_2(width))
    weights = np.exp(logits.astype(np.float64))
    np.testing.assert_allclose(out, weights / weights.sum(1, keepdims=True), rtol=1e-5)


if __name__ == "__main__":
    main()
    print("softmax matches numpy")
