"""The product of two fp16 matrices, added up in fp32 and stored as fp16."""

import numpy as np
import triton
import triton.language as tl
from common import baselines, random

from tritonrv.workbench import Case, benchmark


@triton.jit
def matmul_kernel(a, b, c, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    m = (tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    n = (tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    sums = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        sums = tl.dot(left, right, sums)
    tl.store(c + m * N + n, sums, mask=(m < M) & (n < N))


@benchmark(shapes=[(64, 64, 64), (128, 128, 128), (256, 256, 256), (100, 500, 75)], baselines=baselines("matmul"))
def matmul(m, n, k):
    a, b, c = random(m, k), random(k, n, seed=1), np.zeros((m, n), np.float16)
    block_m, block_n, block_k = (min(triton.next_power_of_2(size), 512) for size in (m, n, k))
    grid = (triton.cdiv(n, block_n), triton.cdiv(m, block_m))
    return Case(
        triton=lambda: matmul_kernel[grid](a, b, c, m, n, k, block_m, block_n, block_k),
        arguments=(a, b, c, m, n, k),
        output=c,
        expected=a.astype(np.float64) @ b.astype(np.float64),
        flops=2 * m * n * k,
        arithmetic=np.float32,
        rtol=1e-3,
    )
