"""Products that are written without `tl.dot`, as a broadcast multiply and a sum."""

from functools import partial

import numpy as np
import triton
import triton.language as tl
from language.support import f32, same
from speed.products.support import (
    BLOCKS,
    exact_product,
    load_tile,
    operands,
    store_tile,
    strides,
    tile_counts,
    zero_sums,
)


@triton.jit
def broadcast_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, K_LAST: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    sums = zero_sums(a, BM, BN)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        left = load_tile(a, a_strides, rows, depth, m, k).to(sums.dtype)
        if K_LAST:
            right = load_tile(b, (b_strides[1], b_strides[0]), columns, depth, n, k).to(sums.dtype)
            sums += tl.sum(left[:, None, :] * right[None, :, :], axis=2)
        else:
            right = load_tile(b, b_strides, depth, columns, k, n).to(sums.dtype)
            sums += tl.sum(left[:, :, None] * right[None, :, :], axis=1)
    store_tile(c, c_strides, rows, columns, m, n, sums)


def broadcast(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    """The products form a 3-D tile. K is its last axis if B is transposed, and otherwise its middle one."""
    a, b, c = operands(m, n, k, dtype, layout)
    broadcast_kernel[tile_counts(m, n, blocks)](a, b, c, m, n, k, *strides(a, b, c), *blocks, layout[1] == "T")
    same(c, exact_product(a, b))


@triton.jit
def matrix_vector_kernel(
    x, weights, y, n, k, BN: tl.constexpr, BK: tl.constexpr, K_AXIS: tl.constexpr, SUM_AFTER_LOOP: tl.constexpr
):
    outputs, token = tl.program_id(0) * BN + tl.arange(0, BN), tl.program_id(1)
    if SUM_AFTER_LOOP:
        sums = zero_sums(x, BN, BK) if K_AXIS == 1 else zero_sums(x, BK, BN)
    else:
        sums = tl.zeros([BN], y.dtype.element_ty)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        vector = tl.load(x + token * k + depth, mask=depth < k, other=0.0).to(sums.dtype)
        if K_AXIS == 1:
            terms = load_tile(weights, (k, 1), outputs, depth, n, k).to(sums.dtype) * vector[None, :]
        else:
            terms = load_tile(weights, (n, 1), depth, outputs, k, n).to(sums.dtype) * vector[:, None]
        sums += terms if SUM_AFTER_LOOP else tl.sum(terms, K_AXIS)
    tl.store(y + token * n + outputs, tl.sum(sums, K_AXIS) if SUM_AFTER_LOOP else sums, mask=outputs < n)


def matrix_vector(m, n, k, blocks=BLOCKS, dtype=f32, b_transposed=False, sum_after_loop=False):
    """Each row of A is a vector of its own, on the grid's second axis."""
    a, b, c = operands(m, n, k, dtype, "NTN" if b_transposed else "NNN")
    grid = triton.cdiv(n, blocks[1]), m
    matrix_vector_kernel[grid](a, b, c, n, k, *blocks[1:], int(b_transposed), sum_after_loop)
    same(c, exact_product(a, b))


@triton.jit
def rank_one_kernel(a, b, c, m, n, k, a_strides, b_strides, c_strides, BM: tl.constexpr, BN: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    sums = zero_sums(a, BM, BN)
    for depth in range(k):
        a_column = tl.load(a + rows * a_strides[0] + depth * a_strides[1], mask=rows < m, other=0.0)
        b_row = tl.load(b + depth * b_strides[0] + columns * b_strides[1], mask=columns < n, other=0.0)
        sums += a_column.to(sums.dtype)[:, None] * b_row.to(sums.dtype)[None, :]
    store_tile(c, c_strides, rows, columns, m, n, sums)


def rank_one(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    """Each step adds the outer product of a column of A and a row of B."""
    a, b, c = operands(m, n, k, dtype, layout)
    rank_one_kernel[tile_counts(m, n, blocks)](a, b, c, m, n, k, *strides(a, b, c), *blocks[:2])
    same(c, exact_product(a, b))


PRODUCTS = {
    "3-D sum, K in the middle": broadcast,
    "3-D sum, K last": partial(broadcast, layout="NTN"),
    "uint8, 3-D sum": partial(broadcast, dtype=np.uint8),
    "matrix-vector [K, N], sum in the loop": matrix_vector,
    "matrix-vector [K, N], sum after the loop": partial(matrix_vector, sum_after_loop=True),
    "matrix-vector [N, K], sum in the loop": partial(matrix_vector, b_transposed=True),
    "matrix-vector [N, K], sum after the loop": partial(matrix_vector, b_transposed=True, sum_after_loop=True),
    "rank-1 updates": rank_one,
}
