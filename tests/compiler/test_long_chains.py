"""No pass recurses along a chain of ops, so a long kernel compiles within Python's own recursion limit.

Each kernel here leads one analysis or one part of code generation down its chain.
"""

import inspect
import sys

import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import kernel_of

from tritonrv.compiler import pipeline
from tritonrv.machine import load_target

LINKS = 150
FRAMES = 120  # fewer than the links, so a single frame for each link would be too many


@triton.jit
def arithmetic(x, y, n, LINKS: tl.constexpr):
    i = tl.arange(0, 64)
    v = tl.load(x + i)
    for _ in tl.static_range(LINKS):
        v = tl.where(v > n, v ^ 5, v + i)
    tl.store(y + i, v)


@triton.jit
def dependent_gathers(x, y, n, LINKS: tl.constexpr):
    v = tl.arange(0, 64)
    for _ in tl.static_range(LINKS):
        v = tl.load(x + v)
    tl.store(y + tl.arange(0, 64), v)


@triton.jit
def masks_from_loads(x, y, n, LINKS: tl.constexpr):
    i = tl.arange(0, 64)
    v = i
    for link in tl.static_range(LINKS):
        v = tl.load(x + i + link, v != n, other=1)
    tl.store(y + i, v)


@triton.jit
def wrapped_and_clamped_index(x, y, n, LINKS: tl.constexpr):
    i = tl.arange(0, 64)
    at = i
    for _ in tl.static_range(LINKS):
        at = tl.where(i < n, (at + 1) % 1024, 0)
    tl.store(y + i, tl.load(x + at), i < n)


@triton.jit
def moved_pointers_and_masks(x, y, n, LINKS: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    pointers, inside = x + i, i < n
    for link in tl.static_range(LINKS):
        pointers += n
        inside &= i >= link
    tl.store(y + i, tl.load(pointers, inside))


@triton.jit
def stretched_offsets(x, y, n, LINKS: tl.constexpr):
    offsets = tl.arange(0, 64)
    for _ in tl.static_range(LINKS):
        offsets += n
    start = tl.program_id(0) * 64
    tl.store(y + start + offsets, tl.load(x + start + offsets))


@triton.jit
def offsets_from_data(x, y, n, LINKS: tl.constexpr):
    i = tl.arange(0, 64)
    offsets = tl.load(x + i)
    for _ in tl.static_range(LINKS):
        offsets += i
    tl.store(y + i, tl.load(x + offsets))


@triton.jit
def scalar_index(x, y, n, LINKS: tl.constexpr):
    start = n
    for _ in tl.static_range(LINKS):
        start = (start ^ n) // 3
    i = tl.arange(0, 64)
    tl.store(y + i, tl.load(x + (start + i), start + i < n))


@triton.jit
def views(x, y, n, LINKS: tl.constexpr):
    at = tl.arange(0, 8)[:, None] * 8 + tl.arange(0, 8)[None, :]
    v = tl.load(x + at)
    for _ in tl.static_range(LINKS):
        v = tl.trans(v) + 1
    tl.store(y + at, v)


@triton.jit
def dots(x, y, n, LINKS: tl.constexpr):
    at = tl.arange(0, 2)[:, None] * 4 + tl.arange(0, 2)[None, :]
    total = tl.zeros((2, 2), tl.float32)
    a = tl.load(x.to(tl.pointer_type(tl.float32)) + at)
    for _ in tl.static_range(LINKS):
        total = tl.dot(a, a, total)
    tl.store(y + at, total)


@triton.jit
def lazy_loops_and_branches(x, y, n, LINKS: tl.constexpr):
    i = tl.arange(0, 64)
    v = tl.load(x + i)
    for link in tl.static_range(LINKS // 2):
        for step in range(0, n, 1 << 16):
            v ^= step
        if n > link:
            v += tl.load(x + i + link)
    tl.store(y + i, v)


@triton.jit
def rare_selects(x, y, n, LINKS: tl.constexpr):
    i = tl.arange(0, 64)
    v = tl.load(x + i).to(tl.float32)
    for _ in tl.static_range(LINKS // 3):
        v = tl.exp(v)
    tl.store(y + i, v)


KERNELS = [
    arithmetic, dependent_gathers, masks_from_loads, wrapped_and_clamped_index, moved_pointers_and_masks,
    stretched_offsets, offsets_from_data, scalar_index, views, dots, lazy_loops_and_branches, rare_selects,
]  # fmt: skip


@pytest.mark.parametrize("host_checks", [True, False], ids=["launched", "exported"])
@pytest.mark.parametrize("function", KERNELS, ids=lambda function: function.__name__)
def test_a_chain_needs_no_frame_for_each_link(function, host_checks):
    kernel = kernel_of(lambda: function[(2,)](np.zeros(8, np.int32), np.zeros(8, np.int32), 77, LINKS))
    target, limit = load_target("c908x"), sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + FRAMES)
    try:
        compiled = pipeline.compile_kernel(kernel, target, pipeline.Options(host_checks=host_checks))
    finally:
        sys.setrecursionlimit(limit)
    assert compiled.llvm_ir.count("\n") > LINKS // 2
