"""ReduceSum over axis 0 of an fp16 matrix, added up in fp16."""

import numpy as np
import triton
import triton.language as tl
from common import baselines, random

from tritonrv.workbench import Case, benchmark


@triton.jit
def column_sum_kernel(x, out, rows, columns, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.zeros([BLOCK], tl.float16)
    for row in range(rows):
        sums += tl.load(x + row * columns + at, mask=at < columns, other=0.0)
    tl.store(out + at, sums, mask=at < columns)


@benchmark(shapes=[(32, 2048), (256, 2048), (100, 3000), (64, 8192)], baselines=baselines("column_sum"))
def column_sum(rows, columns):
    x, out = random(rows, columns), np.zeros(columns, np.float16)
    return Case(
        triton=lambda: column_sum_kernel[(triton.cdiv(columns, 2048),)](x, out, rows, columns, BLOCK=2048),
        arguments=(x, out, rows, columns),
        output=out,
        expected=x.sum(0, dtype=np.float64),
        flops=x.size,
    )
