"""The order of loads and stores: within a tile, between turns of a loop, and between programs."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import f32, grid2, i32, put, same, same_rows, small, unset


def test_one_kernel_with_disjoint_identical_and_overlapping_arguments(each_device):
    @triton.jit
    def double(source, target):
        i = tl.arange(0, 2048)
        tl.store(target + i, 2 * tl.load(source + i))

    for read, write in [(0, 2048), (4, 4), (0, 4), (4, 0), (0, 2044), (0, 1), (2048, 0)]:
        x = np.arange(4096, dtype=i32)
        want = x.copy()
        want[write : write + 2048] = 2 * x[read : read + 2048]
        double[(1,)](x[read : read + 2048], x[write : write + 2048])
        same(x, want)


def test_arguments_of_different_types_may_overlap(device):
    @triton.jit
    def widen(narrow, wide):
        i = tl.arange(0, 2048)
        tl.store(wide + i, tl.load(narrow + i).to(tl.int32))

    x = small(2048, i32, limit=10**9)
    want = x.view(np.int8)[:2048].astype(i32)
    widen[(1,)](x.view(np.int8), x)
    same(x, want)


def test_rearranging_in_place(each_device):
    @triton.jit
    def kernel(line, square, spread):
        i = tl.arange(0, 2048)
        tl.store(line + i, tl.load(line + 2047 - i))
        tl.store(square + grid2(64, 64), tl.trans(tl.load(square + grid2(64, 64))))
        tl.store(spread + i, tl.load(spread + i // 2) + tl.load(spread))

    line, square, spread = small(2048, limit=999), small((64, 64), limit=999), small(2048, limit=999)
    wants = line[::-1].copy(), square.T.copy(), spread[:1024].repeat(2) + spread[0]
    kernel[(1,)](line, square, spread)
    for got, want in zip((line, square, spread), wants, strict=True):
        same(got, want)


def test_a_value_outlives_the_memory_it_came_from(each_device):
    @triton.jit
    def kernel(x, y, out, clear):
        i = tl.arange(0, 2048)
        a, b = tl.load(x + i), tl.load(y + i) + 1
        tl.store(x + i, b)
        if clear:
            tl.store(y + 2047 - i, 0)
        tl.store(out + i, a * b - tl.max(a) + tl.load(x + (i + 1) % 2048))

    x, y, out = small(2048), small(2048, seed=1), unset(2048)
    a, b = x.copy(), y + 1
    kernel[(1,)](x, y, out, True)
    same([x, y, out], [b, 0 * b, a * b - a.max() + np.roll(b, -1)])


def test_the_later_of_two_stores_stays(device):
    @triton.jit
    def kernel(out, seen, shift):
        i = tl.arange(0, 2048)
        tl.store(out + i, i)
        tl.store(out + i - shift, -i, mask=i >= shift)
        tl.store(out + 2000, 7)
        tl.store(seen + i, tl.load(out + 2047 - i))

    out, seen, want = unset(2048, i32), unset(2048, i32), np.arange(2048)
    kernel[(1,)](out, seen, 3)
    want[:2045] = -np.arange(3, 2048)
    want[2000] = 7
    same([out, seen], [want, want[::-1]])


def test_a_store_may_overwrite_its_own_indices_and_mask(device):
    @triton.jit
    def invert(order):
        i = tl.arange(0, 2048)
        target = tl.load(order + i)
        tl.store(order + target, i, mask=target % 2 == 0)

    order = np.random.default_rng(0).permutation(2048).astype(i32)
    want = np.where(np.arange(2048) % 2, order, order.argsort())
    invert[(1,)](order)
    same(order, want)


def test_each_turn_of_a_loop_sees_the_last(each_device):
    @triton.jit
    def diffuse(x, total, turns):
        i = tl.arange(0, 2048)
        seen = tl.zeros([2048], tl.int32)
        for _ in range(turns):
            left, right = tl.load(x + i - 1, mask=i > 0), tl.load(x + i + 1, mask=i < 2047)
            seen += tl.load(x + 5)
            tl.store(x + i, left - right)
        tl.store(total + i, seen)

    x, total = small(2048, i32), unset(2048, i32)
    want, seen = x.copy(), 0
    diffuse[(1,)](x, total, 4)
    for _ in range(4):
        seen, want = seen + want[5], np.pad(want, 1)[:-2] - np.pad(want, 1)[2:]
    same([x, total], [want, np.full(2048, seen)])


def test_two_buffers_take_turns(device):
    @triton.jit
    def kernel(front, back, turns):
        i = tl.arange(0, 1024)
        for _ in range(turns):
            tl.store(back + i, tl.load(front + 1023 - i) + i)
            front, back = back, front

    a, b, i = small(1024, i32), unset(1024, i32), np.arange(1024)
    second = (a[::-1] + i)[::-1] + i
    kernel[(1,)](a, b, 3)
    same([a, b], [second, second[::-1] + i])


@pytest.mark.parametrize("block", [1, 8, 256])
def test_programs_run_in_ascending_order(device, block):
    @triton.jit
    def running_rows(rows, previous, last, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(rows + at, tl.load(rows + at) + tl.load(previous + at))
        tl.store(last + tl.arange(0, BLOCK), tl.program_id(0))

    x, last = small((41, block)), unset(block, i32)
    want = x.cumsum(0)
    running_rows[(40,)](x[1:], x[:-1], last, BLOCK=block)
    same(x, want)
    same(last, [39] * block)


def test_a_scalar_that_programs_update_is_read_again(device):
    @triton.jit
    def take_tickets(counter, tickets):
        ticket = tl.load(counter)
        program = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
        tl.store(tickets + program * 4 + tl.arange(0, 4), ticket)
        tl.store(counter, ticket + 1)

    counter, tickets = np.zeros(1, i32), unset((24, 4), i32)
    take_tickets[(4, 3, 2)](counter, tickets)
    same(tickets, np.arange(24)[:, None].repeat(4, 1))


def test_a_product_may_replace_its_operand(device):
    @triton.jit
    def square(x):
        m = tl.load(x + grid2(64, 64))
        tl.store(x + grid2(64, 64), tl.dot(m, m))

    x = small((64, 64))
    want = x @ x
    square[(1,)](x)
    same(x, want)


def test_a_launch_repeats_bit_for_bit(device):
    @triton.jit
    def total(x, out):
        tl.store(out, tl.sum(tl.exp(tl.load(x + tl.arange(0, 4096)))))

    x, results = np.random.default_rng(0).normal(0, 3, 4096).astype(f32), unset((3, 4))
    for row in results:
        total[(1,)](x, row)
    assert results[0, 0] == results[1, 0] == results[2, 0] == pytest.approx(np.exp(x.astype(float)).sum(), rel=1e-5)


def test_a_sliding_tile_may_meet_its_earlier_stores(device):
    @triton.jit
    def kernel(x, rows, out, n):
        i, r = tl.arange(0, 16), tl.arange(0, 4)[:, None]
        for k in range(0, n, 16):
            tl.store(x + 16 + k + i, tl.load(x + k + i) + 1)
        for k in range(0, n, 16):
            tl.store(rows + r * 16 + k + i[None, :], k + r)
        source, total = x + i, 0
        for k in range(0, n, 16):
            total += tl.sum(tl.load(source, mask=i < n - k, other=100))
            source += 16
        put(out, 16, (total, tl.load(source)))

    x, rows, out = np.zeros(112, i32), unset(144, i32), unset((2, 16), i32)
    kernel[(1,)](x, rows, out, 90)
    same(x, np.arange(112) // 16)
    same(rows[::16], [0, 16, 32, 48, 64, 80, 81, 82, 83])
    same_rows(out, [x[:90].sum() + 600, x[96:]])


@triton.jit
def used_in_a_later_loop(x, out, times):
    i = tl.arange(0, 64)
    before = tl.load(x + i)
    tl.store(x + i, before + 100)
    total = tl.zeros([64], tl.int32)
    for _ in range(times):
        total += before
    tl.store(out + i, total)


def test_a_loop_sees_what_was_loaded_before_a_store(device):
    x, out = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    used_in_a_later_loop[(1,)](x, out, 3)
    assert out.tolist() == list(range(0, 192, 3))
