"""The three kernels that this firmware links. CMakeLists.txt gives their signatures and grids."""

import triton
import triton.language as tl


@triton.jit
def dense(x, weights, out, rows, width, depth, BLOCK: tl.constexpr):
    row = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[:, None]
    column = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[None, :]
    sums = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, depth, BLOCK):
        k = start + tl.arange(0, BLOCK)
        a = tl.load(x + row * depth + k[None, :], mask=(row < rows) & (k[None, :] < depth))
        b = tl.load(weights + k[:, None] * width + column, mask=(k[:, None] < depth) & (column < width))
        sums = tl.dot(a, b, sums)
    tl.store(out + row * width + column, sums, mask=(row < rows) & (column < width))


@triton.jit
def softmax(logits, out, rows, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(logits + at, mask=column < width, other=float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), mask=column < width)


@triton.jit
def histogram(x, counts, n, bins, BLOCK: tl.constexpr):
    """Of values from 0 to 1."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    which = (tl.load(x + i, mask=i < n) * bins).to(tl.int32)
    tl.atomic_add(counts + tl.minimum(which, bins - 1), 1, mask=i < n)
