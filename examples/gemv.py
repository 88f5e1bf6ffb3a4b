"""An fp16 matrix times a vector, summed in fp32: the bulk of a language model's work for each token."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def gemv(matrix_ptr, x_ptr, y_ptr, height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    sums = tl.zeros([ROWS], tl.float32)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        inside = (rows[:, None] < height) & (columns[None, :] < width)
        weights = tl.load(matrix_ptr + rows[:, None] * width + columns[None, :], mask=inside, other=0.0)
        x = tl.load(x_ptr + columns, mask=columns < width, other=0.0)
        sums += tl.sum(weights.to(tl.float32) * x[None, :].to(tl.float32), 1)
    tl.store(y_ptr + rows, sums, mask=rows < height)


def main(height=128, width=2048):
    random = np.random.default_rng(0)
    matrix, x = (random.standard_normal(shape).astype(np.float16) for shape in [(height, width), width])
    y = np.empty(height, np.float32)
    gemv[(triton.cdiv(height, 16),)](matrix, x, y, height, width, ROWS=16, COLUMNS=1024)
    np.testing.assert_allclose(y, matrix.astype(np.float64) @ x.astype(np.float64), atol=1e-3)


if __name__ == "__main__":
    main()
    print("gemv matches numpy")
