"""ReduceSum over axis 1 of an fp16 matrix, added up in fp16."""

import numpy as np
import triton
import triton.language as tl
from common import baselines, random

from tritonrv.workbench import Case, benchmark


@triton.jit
def row_sum_kernel(x, out, columns, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    tl.store(out + row, tl.sum(tl.load(x + row * columns + at, mask=at < columns, other=0.0)))


@benchmark(shapes=[(32, 2048), (256, 2048), (100, 3000), (64, 8192)], baselines=baselines("row_sum"))
def row_sum(rows, columns):
    x, out = random(rows, columns), np.zeros(rows, np.float16)
    return Case(
        triton=lambda: row_sum_kernel[(rows,)](x, out, columns, BLOCK=columns),
        arguments=(x, out, rows, columns),
        output=out,
        expected=x.sum(1, dtype=np.float64),
        flops=x.size,
    )
