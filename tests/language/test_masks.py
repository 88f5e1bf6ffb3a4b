"""Masked loads and stores, and the ways of computing an address."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import bf16, f16, f32, f64, grid2, grid3, i32, i64, put, same, same_rows, small, unset


@pytest.mark.parametrize("dtype", [np.int8, f16, bf16, f32, f64, i64])
def test_a_ragged_end_is_left_alone(device, dtype):
    @triton.jit(do_not_specialize=["n"])
    def add(x, y, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)

    for n in (0, 1, 255, 256, 257, 1500):
        x, y, out = small(max(n, 1), dtype), small(max(n, 1), dtype, 1), unset(1600, dtype)
        add[(n // 256 + 2,)](x, y, out, n, BLOCK=256)
        same(out[:n], (x + y)[:n])
        same(out[n:], unset(1600 - n, dtype))


def test_masked_lanes_still_count(each_device):
    @triton.jit(do_not_specialize=["n"])
    def kernel(x, out, n):
        i = tl.arange(0, 512)
        zeros, twos = tl.load(x + i, mask=i < n), tl.load(x + i, mask=i < n, other=2.0)
        indices = tl.load(x + i, mask=i < n, other=i.to(tl.float32))
        put(out, 512, (zeros + 1, twos, indices, tl.sum(zeros + 1), tl.sum(twos * i), tl.max(zeros), tl.sum(indices)))
        put(out + 7 * 512, 512, (tl.argmax(twos, 0), tl.cumsum(twos), tl.min(tl.abs(twos))))

    i = np.arange(512)
    for n in (-3, 0, 1, 300, 511, 512, 900):
        x, out = small(512) - 7, unset((10, 512))
        x[max(n, 0) :] = np.nan
        kernel[(1,)](x, out, n)
        zeros, twos, indices = (np.where(i < n, x, other) for other in (0, 2, i))
        same_rows(out[:7], [zeros + 1, twos, indices, (zeros + 1).sum(), twos @ i, zeros.max(), indices.sum()])
        same_rows(out[7:], [twos.argmax(), twos.cumsum(), abs(twos).min()])


def test_every_form_of_bound(each_device):
    @triton.jit(do_not_specialize=["a", "b"])
    def kernel(x, out, a, b):
        i = tl.arange(0, 128)
        masks = (
            i >= a, i <= a, b > i, (i > a) & (i < b), (i < a) | (i >= b), ~(i < a), i == a, i != b, 3 * i < b,
            a - 2 * i >= 0, i * a < b, (i - a).to(tl.uint32) < b.to(tl.uint32), i % 3 == 1, (a < b) & (i >= 0),
            i.to(tl.int64) + a < b, (i * 3).to(tl.int8) < 0, i // 4 < a,
        )  # fmt: skip
        for row in tl.static_range(len(masks)):
            tl.store(out + row * 256 + i, tl.load(x + i, mask=masks[row], other=-1))
            tl.store(out + row * 256 + 128 + i, i, mask=masks[row])

    x, i = np.arange(200, 328, dtype=i32), np.arange(128)
    for a, b in [(5, 70), (70, 5), (0, 0), (-9, 200), (-3, -100), (127, 128), (2**20, 2**30), (-(2**20), -(2**30))]:
        out = unset((17, 2, 128), i32)
        kernel[(1,)](x, out, a, b)
        masks = [i >= a, i <= a, b > i, (i > a) & (i < b), (i < a) | (i >= b), ~(i < a), i == a, i != b, 3 * i < b]
        masks += [a - 2 * i >= 0, i * a < b, (i - a) % 2**32 < b % 2**32, i % 3 == 1, (a < b) & (i >= 0)]
        masks += [i + a < b, (i * 3).astype(np.int8) < 0, i // 4 < a]
        same_rows(out[:, 0], [np.where(mask, x, -1) for mask in masks])
        same_rows(out[:, 1], [np.where(mask, i, 99) for mask in masks])


def test_masked_lanes_may_point_anywhere(each_device):
    @triton.jit
    def kernel(x, out, offsets, far, never):
        i = tl.arange(0, 32)
        at = tl.load(offsets + i)
        gathered = tl.load(x + at, mask=at >= 0, other=-1)
        behind = tl.load(x + (i - far), mask=i >= far, other=-2)
        strided = tl.load(x + i.to(tl.int64) * far, mask=i < 1, other=-3)
        splat = tl.load(x + far + 0 * i, mask=i < never, other=-4)
        put(out, 32, (gathered, behind, strided, splat, tl.load(x + far, mask=never > 0, other=-5)))
        tl.store(x + far + i, i, mask=never > 0)
        tl.store(x + at, 7, mask=at == 3)

    x, out, i = np.arange(10, 42, dtype=i32), unset((5, 32), i32), np.arange(32)
    kernel[(1,)](x, out, np.where(i % 2, i, -(2**29)).astype(i32), 2**28, 0)
    same_rows(out, [np.where(i % 2, i + 10, -1), [-2] * 32, [10] + [-3] * 31, [-4] * 32, -5])
    same(x, np.where(i == 3, 7, i + 10))


def test_a_convolution_reads_a_zero_border(each_device):
    @triton.jit
    def blur(image, out, height, width, STRIDE: tl.constexpr):
        rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 64)[None, :]
        total = tl.zeros([16, 64], tl.float32)
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                y, x = rows * STRIDE + dy, columns * STRIDE + dx
                total += tl.load(image + y * width + x, mask=(y >= 0) & (y < height) & (x >= 0) & (x < width))
        tl.store(out + grid2(16, 64), total)

    image, out, padded = small((13, 75)), unset((16, 64)), np.zeros((34, 130))
    blur[(1,)](image, out, 13, 75, STRIDE=2)
    padded[1:14, 1:76] = image
    same(out, sum(padded[dy : dy + 32 : 2, dx : dx + 128 : 2] for dy in range(3) for dx in range(3)))


def test_masks_that_mix_axes(device):
    @triton.jit
    def kernel(x, out, lower, n):
        r, c, at = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :], grid2(32, 32)
        below, band = tl.load(x + at, mask=c <= r), tl.load(x + at, mask=(c - r < 3) & (r - c < 2), other=1.0)
        put(out, 1024, (below, band, tl.load(x + at, mask=at < n), tl.load(x + at, mask=r + c == 31), tl.sum(band, 0)))
        tl.store(lower + at, 5.0, mask=(r > c) & (r < 20))

    x, out, lower = small((32, 32)), unset((5, 1024)), unset((32, 32))
    kernel[(1,)](x, out, lower, 333)
    r, c = np.indices(x.shape)
    band = np.where((c - r < 3) & (r - c < 2), x, 1)
    same_rows(out, [np.tril(x), band, x * (r * 32 + c < 333), x * (r + c == 31), band.sum(0)])
    same(lower, np.where((r > c) & (r < 20), 5, 99))


def test_a_box_of_rank_three(device):
    @triton.jit
    def crop(x, out, a, b, c):
        i, j, k = tl.arange(0, 4)[:, None, None], tl.arange(0, 8)[None, :, None], tl.arange(0, 16)[None, None, :]
        tl.store(out + grid3(4, 8, 16), tl.load(x + (i * b + j) * c + k, mask=(i < a) & (j < b) & (k < c), other=-9))

    x, out = small((3, 5, 11), np.int16), unset((4, 8, 16), np.int16)
    crop[(1,)](x, out, *x.shape)
    same(out, np.pad(x, [(0, 1), (0, 3), (0, 5)], constant_values=-9))


@pytest.mark.parametrize("dtype", [np.uint8, f32, f64])
def test_strides_known_only_at_run_time(device, dtype):
    @triton.jit(do_not_specialize=["start", "down", "across"])
    def kernel(x, out, start, down, across):
        at = start + tl.arange(0, 4)[:, None] * down + tl.arange(0, 64)[None, :] * across
        tl.store(out + 255 - grid2(4, 64), tl.load(x + at))

    x, (r, c) = small(1000, dtype, limit=100), np.indices((4, 64))
    for start, down, across in [(0, 64, 1), (0, 1, 4), (999, -70, -1), (5, 0, 3), (9, 2, 0), (500, 1, -7)]:
        out = unset(256, dtype)
        kernel[(1,)](x, out, start, down, across)
        same(out[::-1], x[start + r * down + c * across].ravel())


def test_quotients_and_remainders_of_an_index(each_device):
    @triton.jit(do_not_specialize=["first", "m"])
    def kernel(x, out, first, m):
        i = first + tl.arange(0, 256)
        offsets = (
            i % m,
            i // m,
            i // m * (m + 3) + i % m,
            i % 24,
            i // 16 * 20 + i % 16,
            i % 5 * 64 + i // 5,
            i // 6 % 4,
        )
        for row in tl.static_range(len(offsets)):
            tl.store(out + row * 256 + tl.arange(0, 256), tl.load(x + offsets[row]))

    x = np.arange(-2000, 2000, dtype=i32)
    for first, m in [(0, 256), (0, 1000), (77, 50), (3, 1), (200, 300), (-100, 7)]:
        out, i = unset((7, 256), i32), first + np.arange(256)
        kernel[(1,)](x[2000:], out, first, m)
        (q, r), (q16, r16), (q5, r5), (q6, _) = (((i - np.fmod(i, d)) // d, np.fmod(i, d)) for d in (m, 16, 5, 6))
        same_rows(out, [r, q, q * (m + 3) + r, np.fmod(i, 24), q16 * 20 + r16, r5 * 64 + q5, np.fmod(q6, 4)])


def test_a_narrow_index_wraps_before_it_is_an_address(device):
    @triton.jit
    def kernel(x, out, first):
        i = first + tl.arange(0, 512)
        put(out, 512, (tl.load(x + i.to(tl.uint8)), tl.load(x + i.to(tl.int8)), tl.load(x + (i & 63))))

    out, i = unset((3, 512), i32), 100 + np.arange(512)
    kernel[(1,)](np.arange(-128, 256, dtype=i32)[128:], out, 100)
    same_rows(out, [i.astype(np.uint8), i.astype(np.int8), i & 63])


@pytest.mark.parametrize(("dtype", "index"), [(np.int8, i64), (f16, i32), (f32, np.int16), (f64, i32)])
def test_gather_and_scatter_rows(device, dtype, index):
    @triton.jit
    def kernel(table, order, picked, spread, n):
        r, c = tl.arange(0, 64), tl.arange(0, 8)[None, :]
        rows = tl.load(order + r, mask=r < n)
        tl.store(picked + grid2(64, 8), tl.load(table + rows[:, None] * 8 + c), mask=r[:, None] < n)
        tl.store(spread + rows, tl.load(table + r), mask=r < n)

    table, order = small((70, 8), dtype, limit=90), np.random.default_rng(0).permutation(70)[:50].astype(index)
    picked, spread, want = unset((50, 8), dtype), unset(70, dtype), unset(70, dtype)
    kernel[(1,)](table, order, picked, spread, 50)
    want[order] = table.ravel()[:50]
    same(picked, table[order])
    same(spread, want)


def test_hints_change_nothing(device):
    @triton.jit
    def kernel(x, out, n):
        tl.assume(n > 0)
        i = tl.max_contiguous(tl.multiple_of(tl.arange(0, 64), 64), 64)
        v = tl.load(x + i, cache_modifier=".cg", eviction_policy="evict_last") + tl.load(x + i, volatile=True)
        tl.debug_barrier()
        tl.store(out + i, v * n, cache_modifier=".wb")

    x, out = small(64), unset(64)
    kernel[(1,)](x, out, 3, num_warps=8, num_stages=2)
    same(out, 6 * x)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_bound_may_be_the_largest_or_least_integer(device, dtype):
    @triton.jit
    def kernel(x, bounds, out):
        i, n = tl.arange(0, 64).to(bounds.dtype.element_ty) - 3, tl.load(bounds)
        masks = (i < n, i <= n, i > n, i >= n, n > -i)
        for row in tl.static_range(len(masks)):
            tl.store(out + row * 64 + 3 + i, tl.load(x + 3 + i, mask=masks[row], other=-1))

    x, i = np.arange(64, dtype=i32), np.arange(64) - 3
    for n in (np.iinfo(dtype).max, np.iinfo(dtype).min):
        out = unset((5, 64), i32)
        kernel[(1,)](x, np.array([n], dtype), out)
        same_rows(out, [np.where(mask, x, -1) for mask in (i < n, i <= n, i > n, i >= n, n > -i)])


def test_an_empty_tensor_is_never_read(each_device):
    @triton.jit(do_not_specialize=["n"])
    def kernel(empty, x, out, n):
        r, c, at = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :], grid2(16, 16)
        column, row = tl.load(empty + r, mask=r < n, other=1.0), tl.load(empty + c, mask=n > 0, other=2.0)
        tile, total = tl.load(x + at), tl.zeros([16, 16], tl.float32)
        for _ in range(n):
            total += tl.load(empty + r) * tile + tl.load(empty)
        if n > 0:
            tile += tl.load(empty + r)
        put(out, 256, (tile * column + row, total, tl.dot(tl.load(empty + at, mask=c < n), tile)))
        tl.store(
            empty + at, tl.load(empty + r, mask=n > 0) + tl.load(empty + 0 * c, mask=c < n), mask=(c < n) & (n > 0)
        )

    x, out = small((16, 16)), unset((3, 256))
    kernel[(1,)](np.zeros(0, f32), x, out, 0)
    same_rows(out, [x + 2, 0 * x, 0 * x])


def test_a_shift_may_change_the_sign_of_an_index(device):
    @triton.jit
    def kernel(out, n):
        i = tl.arange(0, 64)
        tl.store(out + i, i, mask=(i << 26) >= n)
        tl.store(out + 64 + i, i, mask=((i + n) << 27) < 0)
        tl.store(out + 128 + i, i, mask=(n << 30) + i < 0)

    out, i = unset((3, 64), i32), np.arange(64, dtype=i32)
    kernel[(1,)](out, 3)
    same_rows(out, [np.where(mask, i, 99) for mask in (i << 26 >= 3, (i + 3) << 27 < 0, i >= 0)])


@triton.jit
def between_sentinels(x, bias, out, low, high, ROWS: tl.constexpr):
    columns = tl.arange(0, 4096)[None, :]
    at, inside = tl.arange(0, ROWS)[:, None] * 4096 + columns, (columns > low) & (columns < high)
    tl.store(out + at, tl.load(x + at, inside, 5) + tl.load(bias + columns * 16))
    tl.store(x + at, tl.load(bias + columns * 16), inside)


@pytest.mark.parametrize("rows", [1, 8])
def test_an_empty_range_between_the_largest_and_the_smallest_i64(each_device, rows):
    x, bias, out = np.ones((rows, 4096), np.int32), np.full(65536, 2, np.int32), np.zeros((rows, 4096), np.int32)
    between_sentinels[(1,)](x, bias, out, 2**63 - 1, -(2**63), rows)
    assert (out == 7).all() and (x == 1).all()
