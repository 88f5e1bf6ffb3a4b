"""The sum of two fp16 vectors."""

import numpy as np
import triton
import triton.language as tl
from common import baselines, random

from tritonrv.workbench import Case, benchmark


@triton.jit
def add_kernel(a, b, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    tl.store(out + at, tl.load(a + at, mask=inside) + tl.load(b + at, mask=inside), mask=inside)


@benchmark(shapes=[8192, 65536, 100_003, 524_288], baselines=baselines("add"))
def add(size):
    a, b, out = random(size), random(size, seed=1), np.zeros(size, np.float16)
    return Case(
        triton=lambda: add_kernel[(triton.cdiv(size, 8192),)](a, b, out, size, BLOCK=8192),
        arguments=(a, b, out, size),
        output=out,
        expected=a + b,
        flops=size,
        rtol=0,
    )
