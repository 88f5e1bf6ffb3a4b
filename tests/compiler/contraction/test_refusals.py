"""Products that must not be blocked, or not grown. Each gives the right result, and a remark that says why."""

import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import kernel_of
from language.support import grid2, i32, same, small, unset

from tritonrv.compiler import pipeline
from tritonrv.machine import load_target

A, B = small((16, 16)), small((16, 16), seed=1)


def reasons(kind, launch):
    compiled = pipeline.compile_kernel(kernel_of(launch), load_target("c908x"), pipeline.Options(host_checks=True))
    return " ".join(remark.reason for remark in compiled.remarks if remark.kind == kind)


@triton.jit
def product(a, b):
    return tl.dot(tl.load(a + grid2(16, 16)), tl.load(b + grid2(16, 16)))


@pytest.mark.parametrize("shuffled_first", [False, True])
def test_sums_that_are_also_read_in_another_order(device, shuffled_first):
    @triton.jit
    def kernel(a, b, out, SHUFFLED_FIRST: tl.constexpr):
        sums = product(a, b)
        shuffled = tl.reshape(tl.permute(tl.reshape(sums, (16, 8, 2)), (0, 2, 1)), (16, 16))
        tl.store(out + grid2(16, 16), -(shuffled - sums) if SHUFFLED_FIRST else sums - shuffled)

    out = unset((16, 16))
    kernel[(1,)](A, B, out, shuffled_first)
    same(out, A @ B - (A @ B).reshape(16, 8, 2).transpose(0, 2, 1).reshape(16, 16))
    assert "depends on others" in reasons("unblocked", lambda: kernel[(1,)](A, B, out, shuffled_first))


def test_a_loop_that_reads_earlier_sums_in_another_order(device):
    @triton.jit
    def kernel(a, b, out, steps, stride):
        first = product(a, b)
        shuffled = tl.reshape(tl.permute(tl.reshape(first, (16, 8, 2)), (0, 2, 1)), (16, 16))
        total = first
        for step in range(steps):
            total = total * 2 + product(b + step * stride, a) - shuffled
        tl.store(out + grid2(16, 16), total)

    out, want = unset((16, 16)), A @ B
    kernel[(1,)](A, B, out, 3, 0)
    for _ in range(3):
        want = want * 2 + B @ A - (A @ B).reshape(16, 8, 2).transpose(0, 2, 1).reshape(16, 16)
    same(out, want)


def test_a_load_between_two_stores_sees_the_first(device):
    @triton.jit
    def kernel(a, b, out, rest):
        sums = product(a, b)
        tl.store(out + grid2(16, 16), sums)
        tl.store(rest + grid2(16, 16), sums - tl.load(out))

    out, rest = unset((16, 16)), unset((16, 16))
    kernel[(1,)](A, B, out, rest)
    same(rest, A @ B - (A @ B)[0, 0])
    assert "reads `out` back" in reasons("unblocked", lambda: kernel[(1,)](A, B, out, rest))


def test_one_carried_tile_that_depends_on_another(device):
    @triton.jit
    def kernel(a, b, out, steps):
        velocity = tl.zeros((16, 16), tl.float32)
        position = tl.zeros((16, 16), tl.float32)
        for step in range(steps):
            velocity = velocity * 0.5 + product(a + step * 256, b)
            position -= velocity
        tl.store(out + grid2(16, 16), position + velocity)

    a, out = small((2, 16, 16)), unset((16, 16))
    kernel[(1,)](a, B, out, 2)
    same(out, -(a[0] @ B))


def test_a_mask_whose_bound_is_a_tile_of_one_element(device):
    @triton.jit
    def kernel(a, b, out, lengths):
        longest = tl.max(tl.load(lengths + grid2(1, 16)), 1, keep_dims=True)
        tl.store(out + grid2(16, 16), product(a, b), mask=tl.arange(0, 16)[:, None] < longest)

    out = unset((16, 16))
    kernel[(1,)](A, B, out, np.arange(16, dtype=i32) % 10)
    same(out, np.where(np.arange(16)[:, None] < 9, A @ B, 99))


def test_a_store_that_chooses_between_overlapping_arguments(device):
    """The programs take the tiles 1, 0 and 2. The first two of those have the same addresses, so tile 0 must win."""

    @triton.jit
    def kernel(a, b, first, others, order):
        rows = tl.arange(0, 16)[:, None]
        columns = ((tl.program_id(0) * order + 1) % 3 * 16 + tl.arange(0, 16))[None, :]
        sums = tl.dot(tl.load(a + grid2(16, 16)), tl.load(b + rows * 64 + columns))
        tl.store(tl.where(columns < 16, first, others) + rows * 64 + columns, sums)

    b, out = small((16, 64)), unset(17 * 64)
    kernel[(3,)](A, b, out[16:], out, 2)
    same(out.reshape(17, 64)[:16, 16:48], np.hstack([A @ b[:, :16], A @ b[:, 32:48]]))


def test_a_program_that_also_prints_is_not_grown():
    @triton.jit
    def kernel(a, b, out):
        tl.device_print("program", tl.program_id(0))
        tl.store(out + tl.program_id(0) * 256 + grid2(16, 16), product(a + tl.program_id(0) * 256, b))

    assert "does more than store" in reasons("ungrown", lambda: kernel[(1,)](A, B, unset((16, 16))))
