"""Products that differ in how their operands are laid out, typed and addressed."""

from functools import partial

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from language.support import bf16, f16, f32, same
from speed.products.grids import grouped, plain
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

DESCRIPTOR_ALIGNMENT = 16  # Triton asks that each row of a descriptor's tensor starts at a multiple of this, in bytes.


@triton.jit
def block_pointer_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    top, left = tl.program_id(0) * BM, tl.program_id(1) * BN
    a_block = tl.make_block_ptr(a, (m, k), a_strides, (top, 0), (BM, BK), order=(1, 0))
    b_block = tl.make_block_ptr(b, (k, n), b_strides, (0, left), (BK, BN), order=(1, 0))
    sums = zero_sums(a, BM, BN)
    for _ in range(0, k, BK):
        a_tile = tl.load(a_block, boundary_check=(0, 1), padding_option="zero")
        b_tile = tl.load(b_block, boundary_check=(0, 1), padding_option="zero")
        sums += tl.dot(a_tile, b_tile)
        a_block, b_block = tl.advance(a_block, (0, BK)), tl.advance(b_block, (BK, 0))
    c_block = tl.make_block_ptr(c, (m, n), c_strides, (top, left), (BM, BN), order=(1, 0))
    tl.store(c_block, sums, boundary_check=(0, 1))


def block_pointers(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    a, b, c = operands(m, n, k, dtype, layout)
    block_pointer_kernel[tile_counts(m, n, blocks)](a, b, c, m, n, k, *strides(a, b, c), *blocks)
    same(c, exact_product(a, b))


@triton.jit
def descriptor_kernel(
    a, b, c, m, n, k, a_pitch, b_pitch, c_pitch,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, B_TRANSPOSED: tl.constexpr,
):  # fmt: skip
    top, left = tl.program_id(0) * BM, tl.program_id(1) * BN
    a_tiles = tl.make_tensor_descriptor(a, [m, k], [a_pitch, 1], [BM, BK])
    if B_TRANSPOSED:
        b_tiles = tl.make_tensor_descriptor(b, [n, k], [b_pitch, 1], [BN, BK])
    else:
        b_tiles = tl.make_tensor_descriptor(b, [k, n], [b_pitch, 1], [BK, BN])
    sums = zero_sums(a, BM, BN)
    for start in range(0, k, BK):
        b_tile = b_tiles.load([left, start]).T if B_TRANSPOSED else b_tiles.load([start, left])
        sums = tl.dot(a_tiles.load([top, start]), b_tile, sums, out_dtype=sums.dtype)
    tl.make_tensor_descriptor(c, [m, n], [c_pitch, 1], [BM, BN]).store([top, left], sums)


def with_aligned_rows(matrix):
    """Return a copy that is stored by rows, with padding after each."""
    width = matrix.shape[1]
    padding = -width % (DESCRIPTOR_ALIGNMENT // matrix.itemsize)
    return np.ascontiguousarray(np.pad(matrix, [(0, 0), (0, padding)], constant_values=7))[:, :width]


def descriptors(m, n, k, blocks=BLOCKS, dtype=f32, b_transposed=False):
    a, b, c = operands(m, n, k, dtype)
    matrices = [with_aligned_rows(matrix) for matrix in (a, b.T if b_transposed else b, c)]
    pitches = [pitch for pitch, _ in strides(*matrices)]
    descriptor_kernel[tile_counts(m, n, blocks)](*matrices, m, n, k, *pitches, *blocks, b_transposed)
    same(matrices[-1], exact_product(a, b))


@triton.jit
def linear_kernel(x, weights, y, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    tokens, features = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    sums = zero_sums(x, BM, BN)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        weight_rows = load_tile(weights, (k, 1), features, depth, n, k)
        sums += tl.dot(load_tile(x, (k, 1), tokens, depth, m, k), tl.trans(weight_rows))
    store_tile(y, (n, 1), tokens, features, m, n, sums)


def linear(m, n, k, blocks=BLOCKS, dtype=f32):
    """The weights are [n, k], as in `nn.Linear`, and each tile of them is transposed after it is loaded."""
    a, b, c = operands(m, n, k, dtype, "NTN")
    linear_kernel[tile_counts(m, n, blocks)](a, b.T, c, m, n, k, *blocks)
    same(c, exact_product(a, b))


@triton.jit
def single_dot_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides, BM: tl.constexpr, BN: tl.constexpr, WHOLE_K: tl.constexpr
):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    depth = tl.arange(0, WHOLE_K)
    sums = tl.dot(load_tile(a, a_strides, rows, depth, m, k), load_tile(b, b_strides, depth, columns, k, n))
    store_tile(c, c_strides, rows, columns, m, n, sums)


def single_dot(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    """One block holds all of K, so there is no loop."""
    a, b, c = operands(m, n, k, dtype, layout)
    whole_k = triton.next_power_of_2(k)
    single_dot_kernel[tile_counts(m, n, blocks)](a, b, c, m, n, k, *strides(a, b, c), *blocks[:2], whole_k)
    same(c, exact_product(a, b))


PRODUCTS = {
    "block pointers": block_pointers,
    "descriptors": descriptors,
    "descriptors, B transposed": partial(descriptors, b_transposed=True),
    "A transposed": partial(plain, layout="TNN"),
    "B transposed": partial(grouped, layout="NTN"),
    "B transposed by tl.trans": linear,
    "C transposed": partial(plain, layout="NNT"),
    "single dot": single_dot,
    "fp16": partial(grouped, dtype=f16),
    "bf16": partial(grouped, dtype=bf16),
    "fp8 e4m3": partial(grouped, dtype=ml_dtypes.float8_e4m3fn, layout="NTN"),
    "fp8 e5m2": partial(plain, dtype=ml_dtypes.float8_e5m2),
    "int8": partial(grouped, dtype=np.int8),
}
