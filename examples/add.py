"""Adds two fp16 vectors. Run it with `tritonrv run examples/add.py`."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def add(a_ptr, b_ptr, sum_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    a = tl.load(a_ptr + offsets, mask=inside)
    b = tl.load(b_ptr + offsets, mask=inside)
    tl.store(sum_ptr + offsets, a + b, mask=inside)


def main(size=65536):
    a, b = np.random.default_rng(0).standard_normal((2, size)).astype(np.float16)
    result = np.empty_like(a)
    add[(triton.cdiv(size, 1024),)](a, b, result, size, BLOCK=1024)
    np.testing.assert_array_equal(result, a + b)


if __name__ == "__main__":
    main()
    print("add matches numpy")
