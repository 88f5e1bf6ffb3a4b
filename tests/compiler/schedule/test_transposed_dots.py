"""A dot whose rows are reduced runs its lanes along the rows' axis, where that is cheaper. The answers are the same."""

import re
from functools import partial

import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import kernel_of
from operators import attention
from table import measure

import tritonrv
from tritonrv.compiler import pipeline
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.text import parse_kernel
from tritonrv.machine import load_target

MULTIPLY_ADDS_OF_ATTENTION = 524_288  # in modelled cycles, for the example's sizes


def after_the_pass(workload):
    options = pipeline.Options(host_checks=True)
    return parse_kernel(pipeline.print_stage(kernel_of(workload), load_target("c908x"), options, "transpose_dots"))


def shapes_of_dots(workload):
    return [dot.result.shape for dot in after_the_pass(workload).body.find(ops.Dot)]


def with_and_without(workload):
    """The modelled cycles with the pass, and those without it."""
    with tritonrv.device(target="c908x", vlen=1024, runner="qemu", profile=True) as device:
        workload()
        device.disabled = frozenset(["transpose_dots"])
        workload()
    return [launch.estimated_cycles for launch in device.launches]


def test_attention_needs_no_horizontal_reduction_and_little_beyond_its_multiply_adds():
    launch = measure(partial(attention.main, masks=[False]))
    assert not re.search(r"vfred", launch.asm)
    assert launch.estimated_cycles <= 1.6 * MULTIPLY_ADDS_OF_ATTENTION


@pytest.mark.parametrize(("tokens", "width"), [(1, 64), (67, 64), (130, 16)])
def test_ragged_attention_is_right(each_device, tokens, width):
    attention.main(tokens, width)


def test_a_second_dot_follows_only_if_it_is_narrow():
    assert shapes_of_dots(partial(attention.main, 64, 16, [False])) == [(64, 64), (16, 64)]
    assert shapes_of_dots(partial(attention.main, 64, 128, [False])) == [(64, 64), (64, 128)]
    with_it, without = with_and_without(partial(attention.main, 128, 16, [False]))
    assert with_it < 0.8 * without


def test_keys_beyond_the_end_cost_no_dot_under_a_causal_mask():
    """That they are hidden from every query that is stored follows from two conditions together."""
    full, causal = (measure(partial(attention.main, 3, masks=[mask])).estimated_cycles for mask in (False, True))
    assert causal < 1.05 * full


@triton.jit
def best_matches(a, b, bias, extra, best, totals, m, n, ENDING: tl.constexpr, SUMS: tl.constexpr):
    rows, columns, depth = tl.arange(0, 64)[:, None], tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    left = tl.load(a + rows * 32 + depth, rows < (m if ENDING == "own bound" else n), 0)
    right = tl.load(b + columns * 32 + depth, columns < n, 0)
    scores = tl.dot(left, right.T, tl.load(bias + depth).broadcast_to(64, 32), out_dtype=SUMS)
    if ENDING == "matrix added":
        scores = 2 * scores + tl.load(extra + rows * 32 + depth)
    if ENDING == "stored":
        tl.store(extra + rows * 32 + depth, scores)
    if ENDING == "coalesced loop":
        for start in range(0, 32 * n, 16):
            tl.store(extra + start + tl.arange(0, 16), start + tl.arange(0, 16))
    tl.store(best + tl.arange(0, 64), tl.max(scores, 1))
    tl.store(totals + tl.arange(0, 64), tl.sum(scores * scores, 1))


def match(ending, dtype=np.float32, n=29):
    """The numbers are small integers, so every sum is exact in any order."""
    random, sums = np.random.default_rng(0), np.int32 if dtype is np.int8 else np.float32
    a, b = (random.integers(-3, 4, (height, 32)).astype(dtype) for height in (64, 32))
    bias, extra = (random.integers(-3, 4, shape).astype(sums) for shape in (32, (64, 32)))
    if dtype is not np.int8:
        a[2, 5] = np.inf  # It meets the zeros of the masked rows too.
    best, totals = np.zeros((2, 64), sums)
    with np.errstate(invalid="ignore"):
        left, right = (np.where(np.arange(len(x))[:, None] < n, x, 0).astype(sums) for x in (a, b))
        scores = (left[:, None] * right[None]).sum(2, dtype=sums) + bias
        scores = 2 * scores + extra if ending == "matrix added" else scores
    best_matches[(1,)](a, b, bias, extra, best, totals, n, n, ending, tl.int32 if dtype is np.int8 else tl.float32)
    np.testing.assert_array_equal(best, np.fmax.reduce(scores, 1))
    np.testing.assert_array_equal(totals, (scores * scores).sum(1))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize("ending", ["plain", "coalesced loop"])
def test_a_transposed_dot_keeps_its_addend_its_masks_and_its_infinities(each_device, ending, dtype):
    match(ending, dtype)


@pytest.mark.parametrize(
    ("ending", "shape"),
    [
        ("plain", (32, 64)),
        ("coalesced loop", (32, 64)),
        ("stored", (64, 32)),
        ("matrix added", (64, 32)),
        ("own bound", (64, 32)),
    ],
)
def test_a_dot_stays_if_it_meets_a_row_major_matrix_or_may_have_few_rows(ending, shape):
    assert shapes_of_dots(partial(match, ending)) == [shape]
