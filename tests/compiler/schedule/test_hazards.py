"""Kernels in which work that a pass moves, or a condition that it assumes, meets something that forbids it."""

import numpy as np
import triton
import triton.language as tl
from language.support import f32, grid2, i32, i64, same, small, unset

FAR = 1 << 40  # an offset that leaves all memory


def test_a_bound_that_is_computed_later_does_not_limit_a_kept_tile(device):
    @triton.jit
    def take(x, flags, out):
        i = tl.arange(0, 64)
        before = tl.load(x + i)
        tl.store(x + i, 0)
        count = tl.sum(tl.load(flags + grid2(1, 32)), axis=1)
        tl.store(out + i, before, mask=i < count)

    for count in (3, 20):
        x, out = np.arange(1, 65, dtype=i32), unset(64, i32)
        take[(1,)](x, (np.arange(32) < count).astype(i32), out)
        same(out, np.where(np.arange(64) < count, np.arange(1, 65), 99))


def test_a_scalar_loop_may_load_inside_a_lazy_one(device):
    @triton.jit
    def weigh(x, weights, out, rows, taps):
        i = tl.arange(0, 16)
        total = tl.zeros([16], tl.float32)
        for row in range(rows):
            weight = 0.0
            for tap in range(taps):
                weight += tl.load(weights + row * taps + tap)
            total += weight * tl.load(x + row * 16 + i)
        tl.store(out + i, total)

    x, weights, out = small((3, 16)), small((3, 5), seed=1), unset(16)
    weigh[(1,)](x, weights, out, 3, 5)
    same(out, weights.sum(1) @ x)


def test_a_load_stays_in_its_branch_inside_a_lazy_loop(device):
    @triton.jit
    def repeat(x, weights, out, rows, given, far):
        i = tl.arange(0, 16)
        total = tl.zeros([16], tl.float32)
        for row in range(rows):
            weight = 1.0
            if row < given:
                weight = tl.load(weights + row * far)
            for _ in range(rows):
                total += weight * tl.load(x + i)
        tl.store(out + i, total)

    x, out = small(16), unset(16)
    repeat[(1,)](x, np.array([5], f32), out, 2, 1, FAR)
    same(out, 12 * x)


def test_a_loaded_tile_times_the_loop_counter(device):
    @triton.jit
    def moment(x, out, rows, strides):
        i = tl.arange(0, 16)
        total = tl.zeros([16], tl.int64)
        for row in range(rows.to(tl.int64)):
            total += tl.load(x + row * 32 + i * tl.load(strides + row)) * row
        tl.store(out + i, total)

    x, out = small((3, 32), i64), unset(16, i64)
    moment[(1,)](x, out, 3, np.array([1, 2, 1], i32))
    same(out, x[1, ::2] + 2 * x[2, :16])


def test_one_flag_masks_a_load_and_picks_a_tile_in_a_sum(device):
    @triton.jit
    def total(x, out, n):
        i = tl.arange(0, 256)
        tl.store(out, tl.sum(tl.load(x + i, mask=n > 2, other=1) + tl.where(n > 2, i, 2)))

    x, out = small(256, i32), unset(1, i32)
    for n, want in [(3, x.sum() + 255 * 128), (2, 3 * 256)]:
        total[(1,)](x, out, n)
        same(out, [want])


@triton.jit
def both(a, b):
    return a & b


def test_masked_rows_may_decide_a_reduction_of_columns(device):
    @triton.jit
    def common_bits(x, out, rows):
        tile = tl.load(x + grid2(4, 64), mask=tl.arange(0, 4)[:, None] < rows, other=0)
        tl.store(out + tl.arange(0, 64), tl.reduce(tile, 0, both))

    x, out = small((4, 64), i32), unset(64, i32)
    for rows, want in [(4, np.bitwise_and.reduce(x)), (3, np.zeros(64))]:
        common_bits[(1,)](x, out, rows)
        same(out, want)


def test_a_masked_off_row_of_one_reads_nothing(device):
    @triton.jit
    def scale(x, scales, out, rows, far):
        row, column = tl.program_id(0) + tl.arange(0, 1)[:, None], tl.arange(0, 16)[None, :]
        factor = tl.load(scales + row * far, mask=row < rows)
        tl.store(out + row * 32 + column, factor * tl.load(x + column), mask=row < rows)

    x, out = small(16), unset(64)
    scale[(2,)](x, np.array([3], f32), out, 1, FAR)
    same(out, [*3 * x, *[99] * 48])


def test_a_masked_off_row_reads_no_stride(device):
    @triton.jit
    def sums(x, strides, out, rows, far):
        row, column = tl.arange(0, 2)[:, None], tl.arange(0, 512)[None, :]
        stride = tl.load(strides + row * far, mask=row < rows)
        tl.store(out + tl.arange(0, 2), tl.sum(tl.load(x + column * stride, mask=row < rows, other=1), axis=1))

    x, out = small(1024), unset(2)
    sums[(1,)](x, np.array([2], i32), out, 1, FAR)
    same(out, [x[::2].sum(), 512])


def test_pointers_that_wait_in_scratch_can_feed_a_merged_loop(device):
    @triton.jit
    def interleave(x, out, turns, n):
        row = tl.arange(0, 2)[:, None]
        starts = x + row * n
        for turn in range(turns):
            for start in range(0, n, 16):
                i = start + tl.arange(0, 16)[None, :]
                tl.store(out + turn * 2 * n + 2 * i + row, tl.load(starts + i))
            starts += row

    x, out = small(100), unset((2, 48, 2))
    interleave[(1,)](x, out, 2, 48)
    same(out, [np.stack([x[:48], x[48 + turn : 96 + turn]], 1) for turn in range(2)])


def test_merged_programs_may_update_in_place_at_unsigned_offsets(device):
    @triton.jit
    def increment(x):
        pointers = x + tl.program_id(0) * 16 + tl.arange(0, 16).to(tl.uint32)
        tl.store(pointers, tl.load(pointers) + 1)

    x = np.arange(64, dtype=i32)
    increment[(3,)](x)
    same(x, np.arange(64) + (np.arange(64) < 48))
