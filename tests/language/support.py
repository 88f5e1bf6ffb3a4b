"""What the language tests share."""

import ml_dtypes
import numpy as np
import triton
import triton.language as tl

bf16 = ml_dtypes.bfloat16
f16, f32, f64, i32, i64 = np.float16, np.float32, np.float64, np.int32, np.int64


def small(shape, dtype=f32, seed=0, limit=4):
    """Small whole numbers. Their sums and products are exact in any order, so results compare exactly."""
    low = 0 if np.dtype(dtype).kind == "u" else -limit
    return np.random.default_rng(seed).integers(low, limit + 1, shape).astype(dtype)


def unset(shape, dtype=f32):
    """An output, full of a value that shows a missing store."""
    return np.full(shape, 99).astype(dtype)


def same(got, want):
    """Equal values, where a NaN equals a NaN."""
    got, want = (x.astype(f64) if x.dtype.kind not in "iub" else x for x in (np.asarray(got), np.asarray(want)))
    np.testing.assert_array_equal(got, want)


def same_rows(got, wants):
    """For the rows that `put` wrote. Each is compared by itself, so that a failure names it."""
    assert len(got) == len(wants)
    for row, (values, want) in enumerate(zip(got, wants, strict=True)):
        want = np.ravel(want)
        try:
            same(values[: want.size], want)
        except AssertionError as error:
            raise AssertionError(f"row {row}: {error}") from None


@triton.jit
def grid2(rows: tl.constexpr, columns: tl.constexpr):
    return tl.arange(0, rows)[:, None] * columns + tl.arange(0, columns)[None, :]


@triton.jit
def grid3(planes: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr):
    return tl.arange(0, planes)[:, None, None] * (rows * columns) + grid2(rows, columns)[None, :, :]


@triton.jit
def put(out, pitch, values):
    """Store each of a tuple of tiles or scalars, flattened, as a row of `out`."""
    for row in tl.static_range(len(values)):
        value = values[row]
        if len(value.shape) == 0:
            tl.store(out + row * pitch, value)
        else:
            tl.store(out + row * pitch + tl.arange(0, value.numel), tl.ravel(value))
