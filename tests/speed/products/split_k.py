"""Products in which several programs share the sum for one tile."""

from functools import partial

import numpy as np
import triton
import triton.language as tl
from language.support import f32, same, unset
from speed.products.support import (
    BLOCKS,
    exact_product,
    load_tile,
    operands,
    store_tile,
    strides,
    tile_at,
    tile_counts,
    zero_sums,
)


@triton.jit
def split_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLITS: tl.constexpr, FORM: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    split = tl.program_id(2)
    if FORM == "interleaved":
        first, stop, step = split * BK, k, SPLITS * BK
    else:
        chunk = tl.cdiv(k, SPLITS)
        first, stop, step = split * chunk, tl.minimum((split + 1) * chunk, k), BK
    sums = zero_sums(a, BM, BN)
    for start in range(first, stop, step):
        depth = start + tl.arange(0, BK)
        sums += tl.dot(load_tile(a, a_strides, rows, depth, m, stop), load_tile(b, b_strides, depth, columns, stop, n))
    if FORM == "partial results":
        store_tile(c + split * c_strides[0], c_strides[1:], rows, columns, m, n, sums)
    else:
        tl.atomic_add(tile_at(c, c_strides, rows, columns), sums, mask=(rows[:, None] < m) & (columns[None, :] < n))


def atomic(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN", form="chunks", splits=3):
    """Each program adds its part of the sum to an output that starts as zeros."""
    a, b, c = operands(m, n, k, dtype, layout)
    c[:] = 0
    split_kernel[(*tile_counts(m, n, blocks), splits)](a, b, c, m, n, k, *strides(a, b, c), *blocks, splits, form)
    same(c, exact_product(a, b))


def partial_results(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN", splits=3):
    """Each chunk of K has an output of its own, which a second kernel would add up."""
    a, b, c = operands(m, n, k, dtype, layout)
    parts, grid = unset((splits, m, n), c.dtype), (*tile_counts(m, n, blocks), splits)
    split_kernel[grid](a, b, parts, m, n, k, *strides(a, b, parts), *blocks, splits, "partial results")
    chunk = triton.cdiv(k, splits)
    chunks = [slice(split * chunk, (split + 1) * chunk) for split in range(splits)]
    same(parts, np.stack([exact_product(a[:, depth], b[depth]) for depth in chunks]))


PRODUCTS = {
    "split-K, chunks": atomic,
    "split-K, interleaved": partial(atomic, form="interleaved"),
    "split-K, partial results": partial_results,
}
