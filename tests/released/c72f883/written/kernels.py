"""A user's script, which is also a benchmark. Its second kernel is strided, so that reports hold a remark."""

import numpy as np
import triton
import triton.language as tl

from tritonrv.workbench import Baseline, Case, benchmark


@triton.jit
def halve(x, out, n, BLOCK: tl.constexpr):
    block = tl.num_programs(0) - 1 - tl.program_id(0)  # backwards, so that the block size matters to `tune`
    i = block * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * 0.5, mask=i < n)


@triton.jit
def sample(x, out, stride, COUNT: tl.constexpr):
    i = tl.arange(0, COUNT)
    tl.store(out + i, tl.load(x + i * stride))


@benchmark(shapes=[600], baselines={"plain C": Baseline("halves.c", function="halves", flags=["-DFACTOR=0.5f"])})
def halves(n):
    x, out = np.arange(n, dtype=np.float32), np.zeros(n, np.float32)
    return Case(
        triton=lambda: halve[(triton.cdiv(n, 8),)](x, out, n, BLOCK=8),
        output=out,
        expected=x / 2,
        arguments=(x, out, n),
        flops=n,
    )


def main():
    x, halved, sampled = np.arange(600, dtype=np.float32), np.zeros(600, np.float32), np.zeros(32, np.float32)
    halve[(75,)](x, halved, 600, BLOCK=8)
    sample[(1,)](halved, sampled, 7, COUNT=32)
    np.testing.assert_array_equal(sampled, x[::7][:32] / 2)


if __name__ == "__main__":
    main()
