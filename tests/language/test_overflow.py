"""Integers wrap everywhere: in addresses, in masks and in loop bounds, whatever the compiler merges or assumes."""

import sys

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import i32, i64, same, unset

import tritonrv

INT_MAX = 2**31 - 1
LANES = np.arange(64)


@pytest.fixture(params=["checked by the host", "checked by the kernel"])
def checked(request, device):
    """The second is how an exported kernel is compiled."""
    device.disabled = frozenset(["host_checks"] if "kernel" in request.param else [])
    return device


def wrapped(numbers, dtype):
    """Python's integers, wrapped to a numpy type."""
    return np.array([int(number) % 2**64 for number in numbers], np.uint64).astype(dtype)


@triton.jit
def ramp(out, step, LOOP: tl.constexpr):
    j = tl.arange(0, 64)
    if LOOP:
        for start in range(0, 4096, 64):
            tl.store(out + start + j, tl.cast(start, tl.int64) * step + j * step)
    else:
        start = tl.program_id(0).to(tl.int64) * 64
        tl.store(out + start + j, start * step + j * step)


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("step", [1_000_000, -1_000_000, 100_000_000])
def test_merging_makes_no_overflow_and_hides_none(checked, step, loop):
    out = unset((64, 64), i64)
    ramp[(1 if loop else 64,)](out, step, loop)
    same(out, LANES[:, None] * 64 * step + (LANES * step).astype(i32))


@triton.jit
def below(out, step, limit):
    start, j = tl.program_id(0).to(tl.int64) * 64, tl.arange(0, 64)
    tl.store(out + start + j, tl.where(j * step < limit - start * step, 1, 0))


def test_a_merged_comparison_does_not_overflow(checked):
    out = unset(4096, i32)
    below[(64,)](out, 1_000_000, 3_000_000_001)
    same(out, np.arange(4096) <= 3000)


@triton.jit
def ring(out, x, counters, FORM: tl.constexpr):
    head, tail, j = tl.load(counters), tl.load(counters + 1), tl.arange(0, 64)
    if FORM == "scalar":
        waiting = (tail - head).to(tl.int32)
        values = tl.load(x + waiting + j, j < waiting, -1)
    elif FORM == "tile":
        past_tail = (head + j - tail).to(tl.int32)
        values = tl.load(x + 64 + past_tail, past_tail < 0, -1)
    else:
        values = tl.load(x + (tail + j - head).to(tl.int32), j < 32, -1)
    tl.store(out + j, values)


@pytest.mark.parametrize("form", ["scalar", "tile", "offset"])
@pytest.mark.parametrize("head", [5, 0x7FFFFFF0, 0xFFFFFFF0])
def test_unsigned_counters_wrap(device, head, form):
    out = unset(64, i32)
    ring[(1,)](out, np.arange(128, dtype=i32), wrapped([head, head + 32], np.uint32), form)
    same(out, np.r_[32:64, [-1] * 32])


@triton.jit
def window(out, bounds, start, end, LOADED: tl.constexpr, DTYPE: tl.constexpr):
    if LOADED:
        start, end = tl.load(bounds), tl.load(bounds + 1)
    start, end, j = tl.cast(start, DTYPE), tl.cast(end, DTYPE), tl.arange(0, 64)
    tl.store(out + j, 1, start + j < end)
    tl.store(out + 64 + j, 1, j <= end - start)
    tl.store(out + 128 + j, 1, end - j > start)


WINDOWS = {
    "int32": [(INT_MAX - 20, INT_MAX - 5), (-INT_MAX, -INT_MAX + 9), (-5, INT_MAX)],
    "uint32": [(2**31 - 3, 2**31 + 9), (2**32 - 20, 2**32 - 5)],
    "int64": [(2**62 + 5, 2**62 + 12), (0, sys.maxsize), (sys.maxsize - 20, sys.maxsize), (-(2**63), -(2**63) + 7)],
    "uint64": [(2**63 - 3, 2**63 + 9), (2**64 - 20, 2**64 - 5)],
}


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("dtype", WINDOWS)
def test_masks_near_the_ends_of_a_type(checked, dtype, loaded):
    for start, end in [(3, 40), *WINDOWS[dtype]]:
        out, bounds = np.zeros((3, 64), i32), wrapped([start, end], dtype)
        window[(1,)](out, bounds, start, end, loaded, getattr(tl, dtype))
        same(out[0], wrapped([start + j for j in range(64)], dtype) < bounds[1])
        same(out[1], LANES.astype(dtype) <= wrapped([end - start], dtype))
        same(out[2], wrapped([end - j for j in range(64)], dtype) > bounds[0])


@triton.jit
def tagged_rows(out, x, table, FORM: tl.constexpr):
    r, c = tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
    rows = tl.load(table + r)
    if FORM == "shift":
        pointers = x + (rows << 6) + c
    elif FORM == "product":
        pointers = x + (rows * 64 + c)
    else:
        pointers = x + ((rows << 6) + c).to(tl.int64)
    tl.store(out + r * 64 + c, tl.load(pointers))


@pytest.mark.parametrize("form", ["shift", "product", "widened"])
def test_an_offset_drops_its_top_bits(device, form):
    out, x = unset((4, 64), i32), np.arange(512, dtype=i32).reshape(8, 64)
    tagged_rows[(1,)](out, x, np.array([1, 2 | 1 << 30, 3 | 1 << 29, -(2**31)], i32), form)
    same(out, x[[1, 2, 3, 0]])


@triton.jit
def backwards(out, x, n, stride):
    from_end = 1023 - tl.arange(0, 1024)
    tl.store(out + from_end, tl.load(x + from_end * stride, from_end < n), from_end < n)


def test_an_offset_may_overflow_in_lanes_that_are_masked_off(checked):
    x, out = np.zeros(2**22 + 1, np.int8), unset(2, np.int8)
    x[[0, -1]] = 5, 6
    backwards[(1,)](out, x, 2, 2**22)
    same(out, [5, 6])


@triton.jit
def dropout_mask(out, seed, threshold):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + i, 1, i * seed < threshold)


def test_one_kernel_is_right_for_small_arguments_and_then_for_large(checked):
    for seed in (3, 747796405, 5):
        out = np.zeros(256, i32)
        dropout_mask[(4,)](out, seed, 100)
        same(out, (np.arange(256) * seed).astype(i32) < 100)


@triton.jit
def moving_index(out, start, step, n):
    j, at = tl.arange(0, 64), start
    for row in range(n):
        tl.store(out + row * 64 + j, 1, at + j >= 0)
        at += step


def test_an_index_that_a_loop_carries_may_wrap(checked):
    out = np.zeros(256, i32)
    moving_index[(1,)](out, INT_MAX - 100, 64, 4)
    same(out, np.arange(256) <= 100)


@triton.jit
def walk(out, first, last, step):
    trail, count = tl.cast(0, tl.int64), 0
    for i in range(first, last, step):
        trail, count = trail * 3 + i, count + 1
    tl.store(out, trail)
    tl.store(out + 1, count)


def trail_of(numbers):
    return wrapped([sum(i * 3**age for age, i in enumerate(reversed(numbers))), len(numbers)], i64)


def test_a_range_has_the_meaning_that_it_has_in_python(checked):
    ranges = [(2, 21, 4), (20, 2, -3), (4, 9, -2), (9, 4, 2), (5, 5, -1)]
    for limit in (INT_MAX, sys.maxsize):
        ranges += [(limit - 10, limit, 4), (-limit + 10, -limit - 1, -4), (-limit, limit, limit // 2 + 3)]
        ranges += [(limit, -limit, -limit), (limit, -5, 3)]
    for bounds in ranges:
        out = unset(2, i64)
        walk[(1,)](out, *bounds)
        same(out, trail_of(range(*bounds)))


@triton.jit
def constant_ends(out, x, step):
    j, sums, fixed_step = tl.arange(0, 64), tl.zeros([64], tl.int32), -5
    for i in range(20, 2, step):
        sums += tl.load(x + i + j)
    for i in tl.range(20, 2, step=fixed_step):
        sums += 1000 * i
    for _ in range(0, 1, step):
        sums = -sums
    tl.store(out + j, sums)


def test_a_negative_step_between_constant_ends(device):
    out = unset(64, i32)
    constant_ends[(1,)](out, np.arange(100, dtype=i32), -3)
    same(out, sum(range(20, 2, -3)) + 6 * LANES + 1000 * sum(range(20, 2, -5)))


@triton.jit
def unsigned_range(out, bounds):
    trail, count = tl.cast(0, tl.int64), 0
    for i in range(tl.load(bounds), tl.load(bounds + 1), tl.load(bounds + 2)):
        tl.static_assert(i.dtype == bounds.dtype.element_ty)
        trail, count = trail * 3 + i, count + 1
    for _ in range(tl.load(bounds + 2), -1, -(2**29)):
        count += 1000
    tl.store(out, trail)
    tl.store(out + 1, count)


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [(np.uint8, (100, 200, 30)), (np.uint8, (0, 100, 200)), (np.uint32, (2**31 - 2, 2**31 + 2, 1)),
     (np.uint32, (0, 2**32 - 1, 2**31))],
)  # fmt: skip
def test_a_range_of_unsigned_integers(device, dtype, bounds):
    out = unset(2, i64)
    unsigned_range[(1,)](out, np.array(bounds, dtype))
    same(out, trail_of(range(*bounds)) + np.array([0, 1000 * len(range(bounds[2], -1, -(2**29)))]))


def test_a_step_of_zero_is_a_fault(checked):
    with pytest.raises(tritonrv.KernelFault, match=r"(?s)test_overflow\.py:\d+.*the step of a range must not be zero"):
        walk[(1,)](unset(2, i64), 2, 9, 0)
