"""Sums each row of an fp16 matrix in fp32, reading it through a block pointer."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def row_sum(matrix_ptr, sums_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    window = tl.make_block_ptr(matrix_ptr + row * width, [width], [1], [0], [BLOCK], [0])
    values = tl.load(window, boundary_check=[0], padding_option="zero")
    tl.store(sums_ptr + row, tl.sum(values.to(tl.float32)))


def main(height=256, width=1024):
    matrix = np.random.default_rng(0).standard_normal((height, width)).astype(np.float16)
    sums = np.empty(height, np.float32)
    row_sum[(height,)](matrix, sums, width, BLOCK=triton.next_power_of_2(width))
    np.testing.assert_allclose(sums, matrix.sum(1, dtype=np.float64), atol=1e-3)


if __name__ == "__main__":
    main()
    print("row_sum matches numpy")
