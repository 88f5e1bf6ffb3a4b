"""Products whose operands are dequantised on the way in. The scales are powers of two, so results are still exact."""

from functools import partial

import numpy as np
import triton
import triton.language as tl
from language.support import f16, same, small, unset
from speed.products.support import (
    BLOCKS,
    any_integers,
    exact_product,
    laid_out,
    load_tile,
    operands,
    store_tile,
    strides,
    tile_counts,
)


def random_scales(shape, dtype):
    return np.exp2(small(shape, seed=2, limit=1)).astype(dtype)


def group_scales(n, k, group, dtype):
    """Return a scale for each column and each `group` steps of K, and the same repeated for every weight."""
    scales = random_scales((triton.cdiv(k, group), n), dtype)
    return scales, np.repeat(scales, group, axis=0)[:k].astype(np.float64)


@triton.jit
def zero_point_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    sums = tl.zeros([BM, BN], tl.int32)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        centred = load_tile(a, a_strides, rows, depth, m, k).to(tl.int16) - 128
        sums += tl.dot(centred.to(tl.int8), load_tile(b, b_strides, depth, columns, k, n))
    store_tile(c, c_strides, rows, columns, m, n, sums)


def uint8_activations(m, n, k, blocks=BLOCKS, layout="NNN"):
    """Triton's `tl.dot` refuses uint8, so A loses its zero point of 128 first. Past K, the zeros of B cancel it."""
    a, b, c = operands(m, n, k, np.int8, layout)
    a = a.view(np.uint8)
    zero_point_kernel[tile_counts(m, n, blocks)](a, b, c, m, n, k, *strides(a, b, c), *blocks)
    same(c, exact_product(a - 128.0, b))


@triton.jit
def int8_kernel(
    x, weights, scales, y, m, n, k, weight_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, FORM: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    sums = tl.zeros([BM, BN], tl.float32)
    if FORM != "groups":
        column_scales = tl.load(scales + columns, mask=columns < n, other=0.0)[None, :]
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        inputs = load_tile(x, (k, 1), rows, depth, m, k)
        tile = load_tile(weights, weight_strides, depth, columns, k, n).to(inputs.dtype)
        if FORM == "groups":
            tile *= load_tile(scales, (n, 1), depth // GROUP, columns, tl.cdiv(k, GROUP), n)
        elif FORM == "columns":
            tile *= column_scales
        sums += tl.dot(inputs, tile)
    if FORM == "columns, after the loop":
        sums *= column_scales
    store_tile(y, (n, 1), rows, columns, m, n, sums)


def int8_weights(m, n, k, blocks=BLOCKS, dtype=f16, b_transposed=False, form="columns", group=32):
    x, y = small((m, k), dtype), unset((m, n))
    weights = laid_out(any_integers((k, n), np.int8, seed=1), "T" if b_transposed else "N")
    scales, scale_of_each = group_scales(n, k, group if form == "groups" else k, dtype)
    int8_kernel[tile_counts(m, n, blocks)](x, weights, scales, y, m, n, k, *strides(weights), *blocks, group, form)
    same(y, exact_product(x, weights * scale_of_each))


@triton.jit
def nibble_kernel(
    x, packed, scales, y, m, n, k, packed_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, FORM: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    sums = tl.zeros([BM, BN], tl.float32)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        inputs = load_tile(x, (k, 1), rows, depth, m, k)
        if FORM == "words along K":
            words = load_tile(packed, packed_strides, depth // 8, columns, tl.cdiv(k, 8), n)
            nibbles = (words >> (depth % 8 * 4)[:, None]) & 15
        elif FORM == "bytes along K":
            pairs = load_tile(packed, packed_strides, depth // 2, columns, tl.cdiv(k, 2), n)
            nibbles = tl.where((depth % 2 == 0)[:, None], pairs % 16, pairs // 16)
        elif FORM == "words along N":
            words = load_tile(packed, packed_strides, depth, columns // 8, k, tl.cdiv(n, 8))
            nibbles = (words >> (columns % 8 * 4)[None, :]) & 15
        else:
            pair_columns = tl.program_id(1) * (BN // 2) + tl.arange(0, BN // 2)
            pairs = load_tile(packed, packed_strides, depth, pair_columns, k, tl.cdiv(n, 2))
            nibbles = tl.interleave(pairs & 15, pairs >> 4)
        tile_scales = load_tile(scales, (n, 1), depth // GROUP, columns, tl.cdiv(k, GROUP), n)
        sums += tl.dot(inputs, (nibbles.to(inputs.dtype) - 8) * tile_scales)
    store_tile(y, (n, 1), rows, columns, m, n, sums)


def unpacked(packed, axis):
    """Return the nibbles of a matrix, lowest first, spread out along this axis."""
    nibbles = [(packed >> shift) & 15 for shift in range(0, 8 * packed.itemsize, 4)]
    shape = list(packed.shape)
    shape[axis] *= len(nibbles)
    return np.stack(nibbles, axis + 1).reshape(shape).astype(np.int32)


def int4_weights(m, n, k, blocks=BLOCKS, dtype=f16, b_transposed=False, form="words along K", group=32):
    """A weight is its nibble less 8, times the scale of its group. Nibbles are packed into int32 or uint8."""
    x, y = small((m, k), dtype), unset((m, n))
    container, per_container = (np.int32, 8) if form.startswith("words") else (np.uint8, 2)
    axis, shape = 0 if form.endswith("K") else 1, [k, n]
    shape[axis] = triton.cdiv(shape[axis], per_container)
    packed = laid_out(any_integers(shape, container, seed=1), "T" if b_transposed else "N")
    scales, scale_of_each = group_scales(n, k, group, dtype)
    nibble_kernel[tile_counts(m, n, blocks)](x, packed, scales, y, m, n, k, *strides(packed), *blocks, group, form)
    same(y, exact_product(x, (unpacked(packed, axis)[:k, :n] - 8) * scale_of_each))


@triton.jit
def block_scales_kernel(
    x, weights, x_scales, weight_scales, y, m, n, k, BM: tl.constexpr, BN: tl.constexpr, GROUP: tl.constexpr
):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    sums = tl.zeros([BM, BN], tl.float32)
    for group in range(tl.cdiv(k, GROUP)):
        depth = group * GROUP + tl.arange(0, GROUP)
        integers = tl.dot(load_tile(x, (k, 1), rows, depth, m, k), load_tile(weights, (n, 1), depth, columns, k, n))
        of_rows = tl.load(x_scales + group * m + rows, mask=rows < m)
        of_columns = tl.load(weight_scales + group * n + columns, mask=columns < n)
        sums += integers.to(tl.float32) * of_rows[:, None] * of_columns[None, :]
    store_tile(y, (n, 1), rows, columns, m, n, sums)


def int8_blocks(m, n, k, blocks=BLOCKS, group=64):
    """Both operands have a scale for each group along K, so each group's integer sum is scaled as it is added."""
    x, weights, y = small((m, k), np.int8), small((k, n), np.int8, seed=1), unset((m, n))
    x_scales, of_each_input = group_scales(m, k, group, np.float32)
    weight_scales, of_each_weight = group_scales(n, k, group, np.float32)
    grid = tile_counts(m, n, blocks)
    block_scales_kernel[grid](x, weights, x_scales, weight_scales, y, m, n, k, *blocks[:2], group)
    same(y, exact_product(x * of_each_input.T, weights * of_each_weight))


PRODUCTS = {
    "int8 blocks with scales": int8_blocks,
    "uint8 with a zero point": uint8_activations,
    "int8 weights, column scales": int8_weights,
    "int8 weights [N, K], scaled after the loop": partial(
        int8_weights, b_transposed=True, form="columns, after the loop"
    ),
    "int8 weights, group scales": partial(int8_weights, form="groups"),
    "int4 [K, N], words along K": int4_weights,
    "int4 [N, K], words along K": partial(int4_weights, b_transposed=True),
    "int4 [K, N], bytes along K": partial(int4_weights, form="bytes along K"),
    "int4 [N, K], bytes along K": partial(int4_weights, form="bytes along K", b_transposed=True),
    "int4 [K, N], words along N": partial(int4_weights, form="words along N"),
    "int4 [K, N], interleaved along N": partial(int4_weights, form="bytes along N"),
}
