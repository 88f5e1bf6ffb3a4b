"""Attention for one fp16 head. The kernel is flash attention; the C takes each row of scores whole."""

import numpy as np
import triton
import triton.language as tl
from common import baselines, random

from tritonrv.workbench import Case, benchmark


@triton.jit
def attention_kernel(q, k, v, out, tokens, scale, WIDTH: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    m, d = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None], tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + m * WIDTH + d, mask=m < tokens, other=0.0)
    largest = tl.full([BLOCK_M], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    sums = tl.zeros([BLOCK_M, WIDTH], tl.float32)
    for start in range(0, tokens, BLOCK_N):
        n = start + tl.arange(0, BLOCK_N)
        keys = tl.load(k + n[:, None] * WIDTH + d, mask=n[:, None] < tokens, other=0.0)
        values = tl.load(v + n[:, None] * WIDTH + d, mask=n[:, None] < tokens, other=0.0)
        scores = tl.where(n[None, :] < tokens, tl.dot(queries, keys.T) * scale, float("-inf"))
        larger = tl.maximum(largest, tl.max(scores, 1))
        weights, fading = tl.exp(scores - larger[:, None]), tl.exp(largest - larger)
        total = total * fading + tl.sum(weights, 1)
        sums = tl.dot(weights.to(tl.float16), values, sums * fading[:, None])
        largest = larger
    tl.store(out + m * WIDTH + d, sums / total[:, None], mask=m < tokens)


@benchmark(shapes=[(128, 64), (256, 64), (256, 128)], baselines=baselines("attention"))
def attention(tokens, width):
    q, k, v = (random(tokens, width, seed=seed) for seed in range(3))
    out, scale, block = np.zeros_like(q), width**-0.5, min(triton.next_power_of_2(tokens), 512)
    weights = np.exp(q.astype(np.float64) @ k.T.astype(np.float64) * scale)
    grid = (triton.cdiv(tokens, block),)
    return Case(
        triton=lambda: attention_kernel[grid](q, k, v, out, tokens, scale, width, BLOCK_M=block, BLOCK_N=block),
        arguments=(q, k, v, out, tokens, width, scale),
        output=out,
        expected=weights / weights.sum(1, keepdims=True) @ v.astype(np.float64),
        flops=4 * tokens * tokens * width,
        arithmetic=np.float32,
        rtol=3e-3,
    )
