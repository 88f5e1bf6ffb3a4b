"""Layer normalisation of each row of an fp32 matrix."""

import numpy as np
import triton
import triton.language as tl
from common import baselines, random

from tritonrv.workbench import Case, benchmark


@triton.jit
def layernorm_kernel(x, gain, shift, out, columns, epsilon, BLOCK: tl.constexpr):
    start, at = tl.program_id(0) * columns, tl.arange(0, BLOCK)
    inside = at < columns
    values = tl.load(x + start + at, mask=inside, other=0.0)
    centred = tl.where(inside, values - tl.sum(values) / columns, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / columns + epsilon)
    tl.store(out + start + at, normal * tl.load(gain + at, mask=inside) + tl.load(shift + at, mask=inside), mask=inside)


@benchmark(shapes=[(64, 1024), (20, 3000), (32, 4096)], baselines=baselines("layernorm"))
def layernorm(rows, columns):
    x, out = random(rows, columns, dtype=np.float32), np.zeros((rows, columns), np.float32)
    gain, shift = (random(columns, dtype=np.float32, seed=seed) for seed in (1, 2))
    centred = x - x.mean(1, np.float64, keepdims=True)
    return Case(
        triton=lambda: layernorm_kernel[(rows,)](x, gain, shift, out, columns, 1e-5, BLOCK=columns),
        arguments=(x, gain, shift, out, rows, columns, 1e-5),
        output=out,
        expected=centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * gain + shift,
        flops=7 * x.size,
    )
