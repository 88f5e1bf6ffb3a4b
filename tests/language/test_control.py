"""Loops, branches, calls, prints and asserts."""

import re

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import grid2, i32, i64, put, same, same_rows, small, unset

import tritonrv


def test_ranges_in_both_directions(device):
    @triton.jit(do_not_specialize=["start", "stop", "step"])
    def kernel(out, start, stop, step):
        up, down, last = tl.zeros([], tl.int64), tl.zeros([32], tl.int64), tl.full([], -1, tl.int64)
        for k in range(start, stop, step):
            up, last = up * 3 + k, k.to(tl.int64)
        for k in range(stop, start, -2):
            down = down * 2 + k + tl.arange(0, 32)
        put(out, 32, (up, last, down))

    for start, stop, step in [(0, 10, 3), (-7, -1, 2), (5, 5, 1), (9, 2, 1), (2**40, 2**40 + 9, 4)]:
        out, up, down = unset((3, 32), i64), 0, np.zeros(32, i64)
        kernel[(1,)](out, start, stop, step)
        for k in range(start, stop, step):
            up = up * 3 + k
        for k in range(stop, start, -2):
            down = down * 2 + k + np.arange(32)
        same_rows(out, [up, [-1, *range(start, stop, step)][-1], down])


def test_carried_tiles_change_at_the_same_moment(each_device):
    @triton.jit(do_not_specialize=["turns"])
    def kernel(x, out, turns):
        a = tl.load(x + grid2(32, 32))
        b, c, turned, centred = a * 0 + 1, -a, a, a
        for _ in range(turns):
            a, b, c = b, c, a + b
            turned = tl.trans(turned) + c
            centred = centred - tl.max(centred, 0)[None, :] + tl.min(centred, 1)[:, None]
        put(out, 1024, (a, b, c, turned, centred))

    for turns in (0, 1, 5):
        a, out = small((32, 32), i32, limit=99), unset((5, 1024), i32)
        kernel[(1,)](a, out, turns)
        b, c, turned, centred = a * 0 + 1, -a, a, a
        for _ in range(turns):
            a, b, c = b, c, a + b
            turned, centred = turned.T + c, centred - centred.max(0) + centred.min(1)[:, None]
        same_rows(out, [a, b, c, turned, centred])


def test_nested_loops_with_carried_pointers(device):
    @triton.jit
    def kernel(x, out, n):
        i = tl.arange(0, 64)
        source, total = x + i, tl.zeros([64], tl.float32)
        for outer in tl.range(n, num_stages=2):
            for inner in tl.range(outer, loop_unroll_factor=2):
                if (outer + inner) % 3 != 0:
                    total += tl.load(source)
                    source += 64
                else:
                    source += i % 2
            tl.store(out + outer * 64 + i, total)

    x, out, at, total, want = small(2000), unset((6, 64)), np.arange(64), np.zeros(64), []
    kernel[(1,)](x, out, 6)
    for outer in range(6):
        for inner in range(outer):
            total, at = (total + x[at], at + 64) if (outer + inner) % 3 else (total, at + np.arange(64) % 2)
        want.append(total)
    same(out, want)


def test_a_while_loop_that_a_tile_ends(each_device):
    @triton.jit
    def collatz(x, out):
        i = tl.arange(0, 128)
        v, steps = tl.load(x + i), tl.zeros([128], tl.int32)
        while tl.max(v) > 1:
            steps += (v > 1).to(tl.int32)
            v = tl.where(v == 1, 1, tl.where(v % 2 == 0, v // 2, 3 * v + 1))
        tl.store(out + i, steps)

    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    out = unset(128, i32)
    collatz[(1,)](np.arange(1, 129, dtype=i32), out)
    same(out, [steps(n) for n in range(1, 129)])


def test_branches_give_tiles_and_pointers(device):
    @triton.jit
    def kernel(x, y, out, far):
        i, program = tl.arange(0, 64), tl.program_id(0)
        if program == 0:
            source, scale = x, i.to(tl.float32)
        elif program == 1:
            source, scale = y + 1, tl.load(x + i)
        elif program < 9:
            source, scale = y, tl.full([64], 2, tl.float32)
        else:
            source, scale = x, tl.load(x + far + i)  # would fault if it were read ahead of the branch
        tl.store(out + program * 64 + i, tl.load(source + i) * scale)

    x, y, out = small(64), small(65, seed=1), unset((3, 64))
    kernel[(3,)](x, y, out, 2**28)
    same(out, [x * np.arange(64), y[1:] * x, y[:64] * 2])


@triton.jit
def sign_of(x):
    if x < 0:
        return -1
    if x == 0:
        return 0
    return 1


def test_early_returns(device):
    @triton.jit
    def kernel(x, out):
        program = tl.program_id(0)
        row, v = out + program * 16 + tl.arange(0, 16), tl.load(x + program)
        if v == 4:
            return
        tl.store(row, sign_of(v))
        if program % 2 == 0:
            if v > 0:
                return
            tl.store(row, 7)
        tl.store(row, tl.load(row) * 10)

    x, out = np.array([4, -2, 3, 3, -1, 0], i32), unset((6, 16), i32)
    kernel[(6,)](x, out)
    same(out, np.array([99, -10, 1, 10, 70, 0])[:, None].repeat(16, 1))


@triton.jit(noinline=True)
def store_multiples(out, factor):
    i = tl.arange(0, 16)
    tl.store(out + i, i * factor)
    return factor + 1, tl.program_id(0)


def test_calls_that_are_not_inlined(device):
    @triton.jit
    def kernel(out, factor):
        out += tl.program_id(0) * 48
        factor, program = store_multiples(out, factor)
        for k in range(1, 3):
            factor, program = store_multiples(out + 16 * k, factor + program)

    out = unset((6, 16), i32)
    kernel[(2,)](out, 3)
    same(out, np.outer([3, 4, 5, 3, 5, 7], np.arange(16)))


@triton.jit
def digits_and_order(a, b):
    count = 0
    for _ in range(b):
        count += 2
    rest = a
    while rest > 0:
        count, rest = count + 1, rest // 10
    if a < b:
        return count, -1
    return count, a - b


@triton.jit
def square_pair(first, second):
    return first * first, second * second


def test_map_elementwise_with_control_flow(each_device):
    @triton.jit
    def kernel(x, y, out):
        i = tl.arange(0, 128)
        a, b = tl.load(x + i), tl.load(y + i)
        put(out, 128, tl.map_elementwise(digits_and_order, a, b))

    a, b, out = (3 ** (np.arange(128) % 19)).astype(i32), small(128, i32), unset((2, 128), i32)
    kernel[(1,)](a, b, out)
    same_rows(out, [2 * b.clip(0) + [len(str(n)) for n in a], np.where(a < b, -1, a - b)])


def test_map_elementwise_on_packed_pairs(device):
    @triton.jit
    def kernel(x):
        i = tl.arange(0, 64)
        tl.store(x + i, tl.map_elementwise(square_pair, tl.load(x + i), pack=2)[0])

    x = np.arange(64, dtype=i32)
    kernel[(1,)](x)
    same(x, np.arange(64) ** 2)


def test_a_grid_of_three_axes_and_an_empty_one(device):
    @triton.jit
    def kernel(out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        sizes = tl.num_programs(0) * 100 + tl.num_programs(1) * 10 + tl.num_programs(2)
        tl.store(out + (x * 3 + y) * 2 + z, sizes * 1000 + x * 100 + y * 10 + z)

    out = unset((5, 3, 2), i32)
    kernel[4, 0, 2](out)
    assert (out == 99).all()
    kernel[5, 3, 2](out)
    x, y, z = np.indices(out.shape)
    same(out, 532_000 + x * 100 + y * 10 + z)


def test_prints_show_each_programs_values(each_device, capfd):
    @triton.jit
    def kernel(x):
        v = tl.load(x + tl.program_id(0) * 2 + tl.arange(0, 2))
        tl.device_print("100%s", v)
        if tl.program_id(0) == 1:
            tl.device_print("half", tl.sum(v).to(tl.float32) / 2)

    kernel[(2,)](np.array([711, -722, 733, 744], i32))
    text = capfd.readouterr().out
    assert re.findall(r"-?7\d\d(?:\.5)?", text) == ["711", "-722", "733", "744", "738.5"]
    assert "100%s" in text and "half" in text


def test_an_assert_stops_the_launch_only_when_it_fails(each_device):
    @triton.jit(debug=True)
    def kernel(x, out, n):
        i = tl.arange(0, 64)
        v = tl.load(x + i)
        tl.store(out + i, v)
        tl.device_assert(v >= 0, "a weight is negative", mask=i < n)

    x, out = np.arange(40, -24, -1, dtype=i32), unset(64, i32)
    with pytest.raises(tritonrv.KernelFault, match=r"test_control\.py:\d+.*a weight is negative"):
        kernel[(1,)](x, out, 42)
    kernel[(1,)](x, out, 41)
    same(out, x)


def test_an_unsupported_op_is_pointed_at(device):
    @triton.jit
    def kernel(x):
        tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1))

    with pytest.raises(tritonrv.CompileError, match=r"(?s)test_control\.py:\d+.*inline_asm_elementwise.*\^"):
        kernel[(1,)](unset(1, i32))


def test_a_counter_may_come_close_to_the_largest_integer(device):
    @triton.jit
    def kernel(out, start, stop):
        total = tl.zeros([16], tl.int64)
        for k in range(start, stop, 64):
            total += (k - start).to(tl.int64) + 1
        tl.store(out + tl.arange(0, 16), total)

    out = unset(16, i64)
    kernel[(1,)](out, 2**31 - 200, 2**31 - 1)
    same(out, [1 + 65 + 129 + 193] * 16)


def test_many_small_programs(device):
    @triton.jit
    def kernel(x, out, ids, n, WITH_IDS: tl.constexpr):
        at = tl.program_id(0) * 6 + tl.arange(0, 6)
        tl.store(out + at, tl.load(x + at, mask=at < n, other=7) + at.to(tl.int8))
        if WITH_IDS:
            tl.store(ids + at, tl.program_id(0) - tl.arange(0, 6))

    for programs, with_ids in [(200_000, False), (50, True)]:
        at = np.arange(6 * programs)
        x, out, ids = small(at.size - 20, np.int8), unset(at.size, np.int8), unset(300, i32)
        kernel[(programs,)](x, out, ids, x.size, with_ids)
        same(out, np.pad(x, (0, 20), constant_values=7) + at.astype(np.int8))
    same(ids, at // 6 - at % 6)


@triton.jit
def plus_program(x):
    return x + tl.program_id(0)


def test_a_mapped_function_may_read_the_program_id(device):
    @triton.jit
    def kernel(x):
        i = tl.program_id(0) * 16 + tl.arange(0, 16)
        tl.store(x + i, tl.map_elementwise(plus_program, tl.load(x + i)))

    x = np.zeros(64, i32)
    kernel[(4,)](x)
    same(x, np.arange(64) // 16)


@triton.jit
def add_positive(a, b):
    tl.device_assert((a > 0) & (b > 0), "a term is not positive")
    return a + b


@pytest.mark.parametrize("scan", [False, True])
def test_an_assert_in_a_combiner_sees_only_real_elements(each_device, scan):
    @triton.jit(debug=True)
    def kernel(x, out, SCAN: tl.constexpr):
        v = tl.load(x + tl.arange(0, 100))
        put(out, 0, (tl.associative_scan(v, 0, add_positive) if SCAN else tl.reduce(v, 0, add_positive),))

    x, out = np.ones(100, i32), unset((1, 100), i32)
    kernel[(1,)](x, out, scan)
    same_rows(out, [x.cumsum() if scan else 100])
    x[77] = 0
    with pytest.raises(tritonrv.KernelFault, match="a term is not positive"):
        kernel[(1,)](x, out, scan)
