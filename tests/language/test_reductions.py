"""Reductions, scans and histograms."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import bf16, f16, f32, f64, grid2, grid3, i32, i64, put, same, same_rows, small, unset


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, i32, np.uint32, i64, f16, bf16, f32, f64])
def test_sum_max_and_min_on_every_axis(device, dtype):
    @triton.jit
    def kernel(x, out):
        cube = tl.load(x + grid3(4, 8, 32))
        for axis in tl.static_range(3):
            put(out + axis * 768, 256, (tl.sum(cube, axis), tl.max(cube, axis), tl.min(cube, axis, keep_dims=True)))
        put(out + 9 * 256, 256, (tl.max(cube), tl.min(cube)))

    x, out = small((4, 8, 32), dtype), unset((11, 256), i64)
    kernel[(1,)](x, out)
    x = x.astype(i64)
    same_rows(out, [*(f(x, axis) for axis in range(3) for f in (np.sum, np.max, np.min)), x.max(), x.min()])


def test_no_neutral_value_leaks_into_a_result(each_device):
    @triton.jit
    def kernel(floats, unsigned, out, big):
        i = tl.arange(0, 2)
        zeros, lows, nans = tl.load(floats + i), tl.load(floats + 2 + i), tl.load(floats + 4 + i)
        put(out, 1, (tl.sum(zeros), tl.max(zeros), tl.max(lows), tl.min(-lows), tl.max(nans), tl.sum(nans)))
        put(big, 1, (tl.min(tl.load(unsigned + i)), tl.max(tl.load(unsigned + 1 + i)), tl.argmax(lows, 0)))

    floats, out, big = np.array([-0.0, -np.inf, np.nan], f32).repeat(2), unset(6), unset(3, np.uint32)
    kernel[(1,)](floats, np.array([2**32 - 1, 2**31 + 5, 3], np.uint32), out, big)
    same(out, [0, 0, -np.inf, np.inf, np.nan, np.nan])
    assert np.signbit(out[:2]).all()
    assert big.tolist() == [2**31 + 5, 2**31 + 5, 0]


def test_extremes_pass_over_nan(device):
    @triton.jit
    def kernel(x, out):
        tile = tl.load(x + grid2(8, 512))
        put(out, 512, (tl.max(tile, 1), tl.min(tile, 1), tl.max(tile, 0), tl.sum(tile, 1)))

    x, out = small((8, 512), limit=1000), unset((4, 512))
    x[0, 0] = x[1, 511] = x[2, :400] = np.nan
    kernel[(1,)](x, out)
    same_rows(out, [np.nanmax(x, 1), np.nanmin(x, 1), np.nanmax(x, 0), x.sum(1)])


@pytest.mark.parametrize("dtype", [f32, np.int8])
def test_the_first_of_equal_extremes_wins(each_device, dtype):
    @triton.jit
    def kernel(x, out):
        tile = tl.load(x + grid2(8, 512))
        top, where = tl.max(tile, 1, return_indices=True)
        put(out, 512, (top, where, tl.argmin(tile, 1), tl.argmax(tile, 0), tl.argmax(tl.ravel(tile), 0)))

    x, out = small((8, 512), dtype, limit=40), unset((5, 512), i32)
    kernel[(1,)](x, out)
    same_rows(out, [x.max(1), x.argmax(1), x.argmin(1), x.argmax(0), x.argmax()])


@triton.jit
def merge_moments(count, mean, spread, other_count, other_mean, other_spread):
    total, gap = count + other_count, other_mean - mean
    share = tl.where(total == 0, 0.0, other_count / total)
    return total, mean + gap * share, spread + other_spread + gap * gap * count * share


@pytest.mark.parametrize("axis", [0, 1])
def test_welford(device, axis):
    @triton.jit
    def kernel(x, out, rows, columns, AXIS: tl.constexpr):
        r, c = tl.arange(0, 16)[:, None], tl.arange(0, 256)[None, :]
        inside = (r < rows) & (c < columns)
        tile = tl.load(x + r * columns + c, mask=inside)
        put(out, 256, tl.reduce((inside.to(tl.float32), tile, tl.zeros_like(tile)), AXIS, merge_moments))

    x, out = np.random.default_rng(0).normal(5, 2, (13, 201)).astype(f32), unset((3, 256))
    kernel[(1,)](x, out, *x.shape, AXIS=axis)
    count, mean, spread = out[:, : x.shape[1 - axis]]
    assert (count == x.shape[axis]).all()
    np.testing.assert_allclose([mean, spread / count], [x.mean(axis), x.var(axis)], rtol=1e-4)


@triton.jit
def times(a, b):
    return a * b


@triton.jit
def common_divisor(a, b):
    while b != 0:
        a, b = b, a % b
    return a


@triton.jit
def larger_in_size(a, b):
    if tl.abs(b) > tl.abs(a):
        a = b
    return a


@triton.jit
def both(a, b):
    return a & b


def test_combiners_of_the_users_own(each_device):
    @triton.jit
    def kernel(x, out):
        tile = tl.load(x + grid2(4, 128))
        put(out, 128, (tl.reduce(tile | 1, 1, times), tl.reduce(tile, 0, common_divisor), tl.xor_sum(tile, 1)))
        put(out + 384, 128, (tl.reduce(tile, 1, common_divisor), tl.reduce(-tile, 1, larger_in_size)))
        put(out + 640, 128, (tl.reduce(tile > 6, 0, both), tl.reduce_or(tile > 180, 1)))

    x, out = (small((4, 128), np.uint8, limit=30).astype(i32) + 1) * 6, unset((7, 128), i32)
    kernel[(1,)](x, out)
    same_rows(out[:3], [(x | 1).prod(1, i32), np.gcd.reduce(x, 0), np.bitwise_xor.reduce(x, 1)])
    same_rows(out[3:], [np.gcd.reduce(x, 1), -x.max(1), (x > 6).all(0), (x > 180).any(1)])


@pytest.mark.parametrize("dtype", [f16, f32])
def test_sums_of_rows_and_columns_over_a_loop(each_device, dtype):
    @triton.jit(do_not_specialize=["rows", "columns"])
    def kernel(x, by_column, overall, rows, columns, BLOCK: tl.constexpr):
        c = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        down = tl.zeros([BLOCK], tl.float32)
        for row in range(rows):
            down += tl.load(x + row * columns + c, mask=c < columns)
        tl.store(by_column + c, down, mask=c < columns)
        along = tl.full([BLOCK], 1, tl.float32)
        for first in range(0, rows * columns, BLOCK):
            at = first + tl.arange(0, BLOCK)
            along += tl.load(x + at, mask=at < rows * columns, other=0)
        tl.store(overall, tl.sum(along))

    for rows, columns in [(0, 3), (1, 1), (1, 513), (3, 171), (29, 700)]:
        x, by_column, overall = small((rows + 1, columns), dtype), unset(columns), unset(1)
        kernel[(triton.cdiv(columns, 512),)](x, by_column, overall, rows, columns, BLOCK=512)
        same(by_column, x[:rows].sum(0, f64))
        same(overall, [x[:rows].sum(dtype=f64) + 512])


@pytest.mark.parametrize("dtype", [np.int16, i64, f16, f32, f64])
def test_running_sums_in_both_directions(device, dtype):
    @triton.jit
    def kernel(x, out):
        tile = tl.load(x + grid2(4, 512))
        put(out, 2048, (tl.cumsum(tile, 0), tl.cumsum(tile, 1), tl.cumsum(tile, 0, True), tl.cumsum(tile, 1, True)))

    x, out = small((4, 512), dtype), unset((4, 2048), dtype)
    kernel[(1,)](x, out)
    same_rows(out, [x.cumsum(0), x.cumsum(1), x[::-1].cumsum(0)[::-1], x[:, ::-1].cumsum(1)[:, ::-1]])


@triton.jit
def then(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@pytest.mark.parametrize(("axis", "reverse"), [(0, False), (1, True), (2, False), (2, True)])
def test_a_recurrence_that_does_not_commute(device, axis, reverse):
    @triton.jit
    def kernel(a, b, out, AXIS: tl.constexpr, REVERSE: tl.constexpr):
        at = grid3(2, 4, 512)
        put(out, 4096, tl.associative_scan((tl.load(a + at), tl.load(b + at)), AXIS, then, reverse=REVERSE))

    a, b, out = small((2, 4, 512), i32) | 1, small((2, 4, 512), i32, 1), unset((2, 4096), i32)
    kernel[(1,)](a, b, out, axis, reverse)
    scales, shifts = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in (a, b))
    for step in range(1, len(scales)):
        shifts[step] += shifts[step - 1] * scales[step]
        scales[step] *= scales[step - 1]
    same_rows(out, [a, b])


def test_a_running_product_and_a_branching_scan(device):
    @triton.jit
    def kernel(x, out):
        v = tl.load(x + tl.arange(0, 256))
        put(out, 256, (tl.cumprod(tl.where(v > 20, -1.0, 1.0)), tl.associative_scan(v, 0, larger_in_size)))

    x, out = np.random.default_rng(0).permutation(256).astype(f32), unset((2, 256))
    kernel[(1,)](x, out)
    same_rows(out, [np.where(x > 20, -1, 1).cumprod(), np.maximum.accumulate(x)])


def test_histogram(each_device):
    @triton.jit
    def kernel(x, out, n):
        i = tl.arange(0, 1024)
        v = tl.load(x + i)
        put(out, 64, (tl.histogram(v, 64), tl.histogram(v, 64, mask=i < n), tl.histogram(v - 9, 4)))

    x, out = small(1024, np.uint8, limit=63).astype(i32), unset((3, 64), i32)
    kernel[(1,)](x, out, 100)
    same_rows(out, [np.bincount(x, minlength=64), np.bincount(x[:100], minlength=64), np.bincount(x)[9:13]])
