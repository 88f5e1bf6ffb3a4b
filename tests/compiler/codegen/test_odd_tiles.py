"""Tiles of unusual types, carried tiles that stand still or that nothing reads, and masked segments."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import grid2, i32, i64, same, small, unset


def test_a_byte_may_index_all_256_entries_of_a_table(device):
    @triton.jit
    def decode(table, codes, out):
        i = tl.arange(0, 16)
        tl.store(out + i, tl.gather(tl.load(table + tl.arange(0, 256)), tl.load(codes + i), 0))

    table, codes, out = np.arange(256, dtype=i32) * 3, np.arange(0, 256, 17).astype(np.uint8), unset(16, i32)
    decode[(1,)](table, codes, out)
    same(out, table[codes])


def test_a_loop_like_a_dot_may_carry_booleans(device):
    @triton.jit
    def agree_anywhere(a, b, out, depth):
        i = tl.arange(0, 16)
        found = tl.zeros([16, 16], tl.int1)
        for k in range(depth):
            found |= tl.load(a + k * 16 + i)[:, None] == tl.load(b + k * 16 + i)[None, :]
        tl.store(out + grid2(16, 16), found)

    a, b, out = small((3, 16), i32), small((3, 16), i32, seed=1), unset((16, 16), np.int8)
    agree_anywhere[(1,)](a, b, out, 3)
    same(out, (a[:, :, None] == b[:, None, :]).any(0))


def test_a_while_may_carry_floats_that_turn_out_not_to_change(device):
    @triton.jit
    def repeat(x, out, rows):
        i = tl.arange(0, 16)
        values, row = tl.load(x + i), 0
        while row < rows:
            tl.store(out + row * 16 + i, values)
            values = values.to(tl.int32, bitcast=True).to(tl.float32, bitcast=True)
            row += 1

    x, out = small(16), unset((3, 16))
    repeat[(1,)](x, out, 3)
    same(out, [x, x, x])


def test_a_carried_tile_that_nothing_reads_still_loads_from_the_right_addresses(device):
    @triton.jit
    def count(x, table, out, passes, rows):
        i = tl.arange(0, 16)
        sums = tl.sum(tl.load(x + grid2(16, 16)), axis=1)
        tl.store(out + i, sums, mask=i < rows)
        unread, done = tl.zeros([16], tl.int64), 0
        while done < passes:
            unread += tl.load(table + (sums - 16) * (1 << 36))  # any other sum leaves all memory
            tl.store(out + 16 + done, done)
            done += 1

    out = unset(19, i64)
    count[(1,)](np.ones(256, i64), np.ones(1, i64), out, 3, 5)
    same(out, [16] * 5 + [99] * 11 + [0, 1, 2])


def test_masked_pairs_are_stored_when_masks_do_not_become_bounds(device):
    @triton.jit
    def interleave(x, out, first):
        row, column = tl.arange(0, 64)[:, None], tl.arange(0, 2)[None, :]
        tl.store(out + row * 2 + column, tl.load(x + column * 64 + row), mask=row >= first)

    device.disabled = frozenset(["bounds"])
    x, out = small((2, 64)), unset((64, 2))
    interleave[(1,)](x, out, 5)
    same(out, np.where(np.arange(64)[:, None] >= 5, x.T, 99))


@triton.jit
def counter_cancels(x, out, lead, passes):
    total, columns = tl.zeros([8], tl.int32), tl.arange(0, 8)
    for k in range(passes):
        row = k + tl.arange(0, 1)
        total += tl.load(x + row * 8 + columns, mask=row + lead > row, other=100)
    tl.store(out + columns, total)


@pytest.mark.parametrize(("lead", "expected"), [(2, 3), (-2, 300)])
def test_a_mask_from_which_the_loop_counter_cancels(device, lead, expected):
    out = np.zeros(8, np.int32)
    counter_cancels[(1,)](np.ones(24, np.int32), out, lead, 3)
    assert out.tolist() == [expected] * 8
