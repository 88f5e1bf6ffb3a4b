"""Softmax over each row of an fp32 matrix."""

import numpy as np
import triton
import triton.language as tl
from common import baselines, random

from tritonrv.workbench import Case, benchmark


@triton.jit
def softmax_kernel(x, out, columns, BLOCK: tl.constexpr):
    start, at = tl.program_id(0) * columns, tl.arange(0, BLOCK)
    values = tl.load(x + start + at, mask=at < columns, other=float("-inf"))
    powers = tl.exp(values - tl.max(values))
    tl.store(out + start + at, powers / tl.sum(powers), mask=at < columns)


@benchmark(shapes=[(64, 1024), (20, 3000), (32, 4096)], baselines=baselines("softmax"))
def softmax(rows, columns):
    x, out = 3 * random(rows, columns, dtype=np.float32), np.zeros((rows, columns), np.float32)
    powers = np.exp(x.astype(np.float64))
    return Case(
        triton=lambda: softmax_kernel[(rows,)](x, out, columns, BLOCK=columns),
        arguments=(x, out, rows, columns),
        output=out,
        expected=powers / powers.sum(1, keepdims=True),
        flops=5 * x.size,  # with exp as one
        rtol=1e-5,
        atol=0,
    )
