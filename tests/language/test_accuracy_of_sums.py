"""However the compiler orders a sum, it is about as accurate as the kernel wrote it.

Equal terms are the worst case, since their rounding errors all go the same way.
"""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import bf16, f16, f32, f64, i32, same


@triton.jit
def sum_and_max(total, top, other_total, other_top):
    return total + other_total, tl.where(top > other_top, top, other_top)


@triton.jit
def long_sum(out, x, n, FORM: tl.constexpr, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    if FORM == "tile of sums":
        sums = tl.zeros([BLOCK], x.dtype.element_ty)
        for start in range(0, n, BLOCK):
            sums += tl.load(x + start + j, start + j < n, 0.0)
        total = tl.sum(sums)
    elif FORM == "scalar sum":
        total = tl.zeros([], x.dtype.element_ty)
        for start in range(0, n, BLOCK):
            total += tl.sum(tl.load(x + start + j, start + j < n, 0.0))
    elif FORM == "with a maximum":
        values = tl.load(x + j, j < n, 0.0)
        total = tl.reduce((values, values), 0, sum_and_max)[0]
    else:
        total = tl.sum(tl.load(x + j, j < n, 0.0))
    tl.store(out, total)


def total_of(x, form, block):
    out = np.zeros(1, x.dtype)
    long_sum[(1,)](out, x, x.size, form, block)
    return float(out[0])


@pytest.mark.parametrize(("dtype", "rtol"), [(f16, 5e-3), (bf16, 3e-2), (f32, 3e-6), (f64, 1e-14)])
@pytest.mark.parametrize("form", ["tile of sums", "scalar sum", "one tile", "with a maximum"])
def test_a_long_sum(device, form, dtype, rtol):
    x = np.full(2**18 - 77, 0.1).astype(dtype)
    exact = float(x[0]) * x.size
    assert total_of(x, form, 2**15 if "sum" in form else 2**18) == pytest.approx(exact, rel=rtol)


@pytest.mark.parametrize("length", [64, 256, 1024, 8192, 32768])
def test_a_row_of_fp16(each_device, length):
    x = np.full(length, 0.1, f16)
    assert total_of(x, "one tile", length) == pytest.approx(float(x[0]) * length, rel=4e-3)


@triton.jit
def sum_in_runs(out, x, width):
    j = tl.arange(0, 256)
    tl.store(out, tl.sum(tl.load(x + j // width * width + j % width)))


def test_a_row_of_fp16_that_is_read_in_short_runs(each_device):
    x, out = np.r_[2048, [1] * 255].astype(f16), np.zeros(1, f16)
    sum_in_runs[(1,)](out, x, 2)
    assert out[0] == pytest.approx(2303, abs=1)


def test_partial_sums_in_fp16_do_not_overflow(device):
    x = np.repeat([100, -100], 4 * 1024).astype(f16)  # no partial sum passes 400, but half the terms come to 409,600
    assert total_of(x, "tile of sums", 1024) == 0


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38])
def test_a_long_sum_keeps_infinities_and_nans(device, special):
    x = np.ones(2**17, f32)
    x[[5, 70_000]] = special
    with np.errstate(over="ignore"):
        same(total_of(x, "one tile", x.size), x.sum(dtype=f64).astype(f32))


def test_a_long_sum_of_negative_zeros_is_negative(device):
    assert np.signbit(total_of(np.full(2**17, -0.0, f32), "one tile", 2**17))


@triton.jit
def column_sums(out, x, height, ROWS: tl.constexpr):
    columns, sums = tl.arange(0, 32), tl.zeros([ROWS, 32], x.dtype.element_ty)
    for start in range(0, height, ROWS):
        sums += tl.load(x + (start + tl.arange(0, ROWS))[:, None] * 32 + columns[None, :])
    tl.store(out + columns, tl.sum(sums, 0))


@pytest.mark.parametrize(("dtype", "rtol"), [(f16, 5e-3), (f32, 3e-6)])
def test_long_columns(device, dtype, rtol):
    x, out = np.full((2**15, 32), 0.1, dtype), np.zeros(32, dtype)
    column_sums[(1,)](out, x, len(x), 2**12)
    np.testing.assert_allclose(out, x.sum(0, dtype=f64), rtol=rtol)


@triton.jit
def running_sum(x):
    j = tl.arange(0, 16384)
    tl.store(x + j, tl.cumsum(tl.load(x + j)))


def test_a_long_scan_in_fp16(device):
    x = np.full(16384, 0.1, f16)
    exact = x.cumsum(dtype=f64)
    running_sum[(1,)](x)
    np.testing.assert_allclose(x, exact, rtol=1e-3)


@triton.jit
def extremes(values, indices, x, ROWS: tl.constexpr):
    rows = tl.arange(0, ROWS)
    tile = tl.load(x + rows[:, None] * 64 + tl.arange(0, 64)[None, :])
    top, top_at = tl.max(tile, 1, return_indices=True)
    bottom, bottom_at = tl.min(tile * -1.0, 1, return_indices=True)
    tl.store(values + rows, top)
    tl.store(values + ROWS + rows, bottom * -1.0)
    tl.store(indices + rows, top_at)
    tl.store(indices + ROWS + rows, bottom_at)


@pytest.mark.parametrize("dtype", [f32, f16, bf16])
@pytest.mark.parametrize("rows", [1, 4])
def test_an_extreme_is_the_value_at_its_index_down_to_the_sign_of_zero(device, rows, dtype):
    x = np.full((4, 64), -1.0)
    x[:, [3, 40]] = [(-0.0, 0.0), (0.0, -0.0), (-0.0, -0.0), (-0.0, 2.0)]
    values, indices = np.ones((2, rows), dtype), np.zeros((2, rows), i32)
    extremes[(1,)](values, indices, x.astype(dtype), rows)
    expected = x[:rows].argmax(1)
    same(indices, [expected] * 2)
    assert values.tobytes() == np.array([x[range(rows), expected]] * 2).astype(dtype).tobytes()
