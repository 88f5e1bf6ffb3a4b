"""Sums an fp16 matrix down its columns, in fp32. The running sums never leave their registers."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def column_sum(matrix_ptr, sums_ptr, height, width, BLOCK: tl.constexpr):
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    sums = tl.zeros([BLOCK], tl.float32)
    for row in range(height):
        sums += tl.load(matrix_ptr + row * width + columns, mask=inside, other=0.0)
    tl.store(sums_ptr + columns, sums, mask=inside)


def main(height=256, width=1024):
    matrix = np.random.default_rng(0).standard_normal((height, width)).astype(np.float16)
    sums = np.empty(width, np.float32)
    column_sum[(triton.cdiv(width, 256),)](matrix, sums, height, width, BLOCK=256)
    np.testing.assert_allclose(sums, matrix.sum(0, dtype=np.float64), atol=1e-3)


if __name__ == "__main__":
    main()
    print("column_sum matches numpy")
