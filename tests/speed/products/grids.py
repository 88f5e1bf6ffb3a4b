"""Products that differ in how a program finds its tile of the output."""

from functools import partial

import triton
import triton.language as tl
from language.support import f32, same
from speed.products.support import (
    BLOCKS,
    exact_product,
    operands,
    store_tile,
    strides,
    tile_at,
    tile_counts,
    tile_product,
    zero_sums,
)

GROUP = 4  # how many rows of tiles the grouped order takes together


@triton.jit
def compute_tile(
    a, b, c, m, n, k, a_strides, b_strides, c_strides, tile_row, tile_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    rows, columns = tile_row * BM + tl.arange(0, BM), tile_column * BN + tl.arange(0, BN)
    sums = tile_product(a, b, a_strides, b_strides, rows, columns, m, n, k, BK)
    store_tile(c, c_strides, rows, columns, m, n, sums)


@triton.jit
def plain_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, FORM: tl.constexpr,
):  # fmt: skip
    if FORM == "columns first":
        tile_row, tile_column = tl.program_id(1), tl.program_id(0)
    elif FORM == "flat":
        tile_row, tile_column = tl.program_id(0) // tl.cdiv(n, BN), tl.program_id(0) % tl.cdiv(n, BN)
    elif FORM == "swizzled":
        tile_row, tile_column = tl.swizzle2d(
            tl.program_id(0), tl.program_id(1), tl.num_programs(0), tl.num_programs(1), 4
        )
    elif FORM == "i64":
        tile_row, tile_column = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    else:
        tile_row, tile_column = tl.program_id(0), tl.program_id(1)
    if FORM == "early return":  # noqa: SIM102 (the outer test is made at compile time)
        if tile_row * BM >= m or tile_column * BN >= n:
            return
    compute_tile(a, b, c, m, n, k, a_strides, b_strides, c_strides, tile_row, tile_column, BM, BN, BK)


def plain(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN", form="rows first"):
    """Each program computes one tile."""
    a, b, c = operands(m, n, k, dtype, layout)
    down, across = tile_counts(m, n, blocks)
    grids = {"columns first": (across, down), "flat": (down * across,), "early return": (down + 2, across + 1)}
    plain_kernel[grids.get(form, (down, across))](a, b, c, m, n, k, *strides(a, b, c), *blocks, form)
    same(c, exact_product(a, b))


@triton.jit
def grouped_position(tile, down, across, GROUP: tl.constexpr):
    """Return a tile's row and column, when tiles are numbered column by column within each band of `GROUP` rows."""
    band, within_band = tile // (GROUP * across), tile % (GROUP * across)
    band_height = tl.minimum(down - band * GROUP, GROUP)
    return band * GROUP + within_band % band_height, within_band // band_height


@triton.jit
def grouped_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    tile_row, tile_column = grouped_position(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(n, BN), GROUP)
    rows, columns, depth = tile_row * BM + tl.arange(0, BM), tile_column * BN + tl.arange(0, BN), tl.arange(0, BK)
    if EDGES == "wrap":
        a_rows, b_columns = rows % m, columns % n
    else:
        a_rows = tl.max_contiguous(tl.multiple_of(tl.where(rows < m, rows, 0), BM), BM)
        b_columns = tl.max_contiguous(tl.multiple_of(tl.where(columns < n, columns, 0), BN), BN)
    a_tile, b_tile = tile_at(a, a_strides, a_rows, depth), tile_at(b, b_strides, depth, b_columns)
    sums = zero_sums(a, BM, BN)
    for step in range(tl.cdiv(k, BK)):
        remaining = k - step * BK
        left = tl.load(a_tile, mask=depth[None, :] < remaining, other=0.0)
        right = tl.load(b_tile, mask=depth[:, None] < remaining, other=0.0)
        sums = tl.dot(left, right, sums, out_dtype=sums.dtype)
        a_tile += BK * a_strides[1]
        b_tile += BK * b_strides[0]
    store_tile(c, c_strides, rows, columns, m, n, sums)


def grouped(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN", edges="wrap"):
    """Rows and columns past the edge are not masked in the loads, but wrapped or clamped to ones that exist."""
    a, b, c = operands(m, n, k, dtype, layout)
    down, across = tile_counts(m, n, blocks)
    grouped_kernel[(down * across,)](a, b, c, m, n, k, *strides(a, b, c), *blocks, GROUP, edges)
    same(c, exact_product(a, b))


@triton.jit
def persistent_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, PROGRAMS: tl.constexpr,
    FORM: tl.constexpr,
):  # fmt: skip
    down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
    if FORM == "while":
        tile = tl.program_id(0)
        while tile < down * across:
            compute_tile(a, b, c, m, n, k, a_strides, b_strides, c_strides, tile // across, tile % across, BM, BN, BK)
            tile += tl.num_programs(0)
    else:
        step = PROGRAMS if FORM == "constant step" else tl.num_programs(0)
        for tile in range(tl.program_id(0), down * across, step):
            tile_row, tile_column = grouped_position(tile, down, across, GROUP)
            compute_tile(a, b, c, m, n, k, a_strides, b_strides, c_strides, tile_row, tile_column, BM, BN, BK)


def persistent(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN", form="num_programs", programs=4):
    """A fixed number of programs take turns at the tiles."""
    a, b, c = operands(m, n, k, dtype, layout)
    persistent_kernel[(programs,)](a, b, c, m, n, k, *strides(a, b, c), *blocks, GROUP, programs, form)
    same(c, exact_product(a, b))


@triton.jit
def batched_kernel(
    a, b, c, m, n, k, a_strides, b_strides, c_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, FORM: tl.constexpr,
):  # fmt: skip
    if FORM == "axis 0":
        item, tile_row, tile_column = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    elif FORM == "axis 2":
        tile_row, tile_column, item = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    else:
        down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
        item, tile = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
        tile_row, tile_column = tile // across, tile % across
    a += item * a_strides[0]
    b += item * b_strides[0]
    c += item * c_strides[0]
    compute_tile(a, b, c, m, n, k, a_strides[1:], b_strides[1:], c_strides[1:], tile_row, tile_column, BM, BN, BK)


def batched(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN", form="axis 0", batch=3):
    """One launch computes `batch` products of this size."""
    a, b, c = operands(m, n, k, dtype, layout, (batch,))
    down, across = tile_counts(m, n, blocks)
    grids = {"axis 0": (batch, down, across), "axis 2": (down, across, batch), "flat": (batch * down * across,)}
    batched_kernel[grids[form]](a, b, c, m, n, k, *strides(a, b, c), *blocks, form)
    same(c, exact_product(a, b))


PRODUCTS = {
    "rows first": plain,
    "columns first": partial(plain, form="columns first"),
    "flat grid": partial(plain, form="flat"),
    "swizzled": partial(plain, form="swizzled"),
    "early return": partial(plain, form="early return"),
    "i64 indices": partial(plain, form="i64"),
    "grouped, wrapped": grouped,
    "grouped, clamped": partial(grouped, edges="clamp"),
    "persistent": persistent,
    "persistent, constant step": partial(persistent, form="constant step"),
    "persistent, while": partial(persistent, form="while"),
    "batch on axis 0": batched,
    "batch on axis 2": partial(batched, form="axis 2"),
    "batch in a flat id": partial(batched, form="flat"),
}
