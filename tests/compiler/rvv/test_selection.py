import re
from functools import partial

import numpy as np
import pytest
import triton
import triton.language as tl
from operators import add, column_sum, matmul, row_sum, transpose

import tritonrv


@pytest.mark.parametrize(
    ("workload", "wanted"),
    [
        (partial(add.main, 4096), ("vfadd.vv", "e16m8")),
        (partial(column_sum.main, 8, 256), ("vfwmacc.vf", "e16m4")),
        (partial(row_sum.main, 2, 1024), ("vfredusum.vs", "e32m1")),
        (partial(matmul.main, 8, 128, 8, np.float16), ("vfwmacc.vf", "e16m2")),
        (partial(matmul.main, 8, 128, 8, np.int8), ("vwmacc.vx", "e16m2")),
        (partial(transpose.main, 8, 64), ("vssseg4e32.v", "e32m2")),
    ],
)
def test_the_cheapest_instruction_and_group_are_chosen(workload, wanted):
    with tritonrv.device(target="c908x", vlen=1024, runner="qemu", profile=True) as device:
        workload()
    assert wanted in device.launches[0].mix


@triton.jit
def divide(x, out, DIVISORS: tl.constexpr):
    i = tl.arange(0, 64)
    v = tl.load(x + i)
    for at in tl.static_range(len(DIVISORS)):
        tl.store(out + 128 * at + i, v // tl.full([64], DIVISORS[at], v.dtype))
        tl.store(out + 128 * at + 64 + i, v % tl.full([64], DIVISORS[at], v.dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_division_by_a_constant_multiplies(dtype):
    limits = np.iinfo(dtype)
    divisors = (2, 3, 7, 64, 100, limits.max // (1 if limits.min else 2))
    x = np.random.default_rng(0).integers(limits.min, limits.max, 64, dtype, endpoint=True)
    x[:4] = limits.min, limits.max, 0, divisors[-1]
    out = np.zeros((len(divisors), 2, 64), dtype)
    with tritonrv.device(target="rv64gcv", vlen=256, runner="qemu") as device:
        divide[(1,)](x, out, divisors)
    for divisor, (quotients, remainders) in zip(divisors, out.tolist(), strict=True):
        assert quotients == [abs(n) // divisor * (1 if n > 0 else -1) for n in x.tolist()]
        assert remainders == [n - q * divisor for n, q in zip(x.tolist(), quotients, strict=True)]
    assert not re.search("vdiv|vrem", device.launches[0].asm)


def test_the_articles_row_sum_takes_under_forty_instructions_a_row(c908x):
    row_sum.main(256, 512)
    assert c908x.launches[0].instructions < 40 * 256


def test_a_register_tile_keeps_its_sums_in_place(c908x):
    matmul.main(16, 128, 32, transposed=True)
    assert "vfmacc.vf" in c908x.launches[0].asm and "vfmadd" not in c908x.launches[0].asm


@triton.jit
def sums_of_pairs(x, weights, out):
    lane = tl.arange(0, 64)
    sums = tl.zeros((64,), tl.int32)
    for k in range(0, 8, 2):
        first = tl.load(x + k).to(tl.int16) * tl.load(weights + k * 64 + lane)
        second = tl.load(x + k + 1).to(tl.int16) * tl.load(weights + k * 64 + 64 + lane)
        sums += first + second
    tl.store(out + lane, sums + tl.load(out + lane) * -16)


def check_sums_of_pairs():
    rng = np.random.default_rng(0)
    x, weights = rng.integers(-127, 128, 8, np.int8), rng.integers(-128, 128, (8, 64), np.int8)
    out = np.arange(64, dtype=np.int32)
    sums_of_pairs[(1,)](x, weights, out)
    assert (out == x.astype(np.int32) @ weights - 16 * np.arange(64)).all()


def test_narrow_integers_are_widened_by_the_instructions_that_use_them(c908x):
    check_sums_of_pairs()
    asm = c908x.launches[0].asm
    assert all(each in asm for each in ("vwmul.vx", "vwmacc.vx", "vwadd.wv", "vmacc.vx")) and "vsext" not in asm
