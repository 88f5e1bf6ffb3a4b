"""What the products share: their data, and the plainest spelling of the K loop and of the store.

The data are small whole numbers, so a result is exact in any order of summation.
"""

import numpy as np
import triton
import triton.language as tl
from language.support import f32, f64, i32, small, unset

BLOCKS = (32, 32, 32)


def laid_out(matrix, letter):
    """Return the matrix, or a batch of them, stored by rows for "N" and by columns for "T"."""
    return matrix if letter == "N" else matrix.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def operands(m, n, k, dtype=f32, layout="NNN", batch=()):
    """Return A, B and an output C that has the accumulator's type.

    `layout` has a letter for each of the three, as in BLAS, so `x @ W.T` is "NTN". Integers take their whole range.
    """
    is_integer = np.dtype(dtype).kind in "iu"
    make = any_integers if is_integer else small
    a, b = make((*batch, m, k), dtype, seed=0), make((*batch, k, n), dtype, seed=1)
    c = unset((*batch, m, n), i32 if is_integer else f32)
    return tuple(laid_out(matrix, letter) for matrix, letter in zip((a, b, c), layout, strict=True))


def any_integers(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def strides(*arrays):
    """Return each array's strides in elements. Triton specialises on those that are 1, in a tuple too."""
    return [tuple(stride // array.itemsize for stride in array.strides) for array in arrays]


def tile_counts(m, n, blocks):
    return triton.cdiv(m, blocks[0]), triton.cdiv(n, blocks[1])


def exact_product(a, b):
    return a.astype(f64) @ b.astype(f64)


@triton.jit
def tile_at(matrix, strides, rows, columns):
    return matrix + rows[:, None] * strides[0] + columns[None, :] * strides[1]


@triton.jit
def load_tile(matrix, strides, rows, columns, height, width):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return tl.load(tile_at(matrix, strides, rows, columns), mask=inside, other=0.0)


@triton.jit
def store_tile(matrix, strides, rows, columns, height, width, values):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    tl.store(tile_at(matrix, strides, rows, columns), values, mask=inside)


@triton.jit
def zero_sums(a, BM: tl.constexpr, BN: tl.constexpr):
    """Return the accumulator that suits the elements of `a`."""
    return tl.zeros([BM, BN], tl.int32 if a.dtype.element_ty.is_int() else tl.float32)


@triton.jit
def tile_product(a, b, a_strides, b_strides, rows, columns, m, n, k, BK: tl.constexpr):
    """Return these rows and columns of the product. Each step computes its addresses afresh and masks every edge."""
    sums = zero_sums(a, rows.shape[0], columns.shape[0])
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        sums += tl.dot(load_tile(a, a_strides, rows, depth, m, k), load_tile(b, b_strides, depth, columns, k, n))
    return sums
