"""Joining the tiles of several programs keeps the result of running those programs in order."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import f32, grid2, i32, same, small, unset

from tritonrv.compiler.contraction.growth.tile_list import CAPACITY


@triton.jit
def tile_at(a, b, top, left, n):
    rows, columns, k = top + tl.arange(0, 16)[:, None], left + tl.arange(0, 16)[None, :], tl.arange(0, 16)
    return tl.dot(tl.load(a + rows * 16 + k[None, :]), tl.load(b + k[:, None] * n + columns)), rows, columns


@triton.jit
def listed_tiles(a, b, out, corners, n, pitch):
    top, left = tl.load(corners + 2 * tl.program_id(0)), tl.load(corners + 2 * tl.program_id(0) + 1)
    sums, rows, columns = tile_at(a, b, top.to(tl.int64), left.to(tl.int64), n)
    tl.store(out + rows * pitch + columns, sums)


@pytest.mark.parametrize("pitch", [64, 48, 16], ids=["apart", "rows overlap a little", "rows overlap"])
def test_the_last_program_to_store_to_an_address_wins(device, pitch):
    a, b, out, want = small((48, 16)), small((16, 64), seed=1), unset(48 * 64), unset(48 * 64)
    corners = np.random.default_rng(0).permutation([(top, left) for top in (0, 16, 32) for left in (0, 16, 32, 48)])
    listed_tiles[(len(corners),)](a, b, out, corners.astype(i32), 64, pitch)
    for top, left in corners:
        rows, columns = np.ogrid[top : top + 16, left : left + 16]
        want[rows * pitch + columns] = (a @ b)[rows, columns]
    same(out, want)


def test_more_separate_tiles_than_the_list_holds(device):
    """The tiles lie as the black squares of a chess board do, so that none can be joined."""
    tiles = [(16 * row, 16 * column) for row in range(18) for column in range(row % 2, 16, 2)]
    assert len(tiles) > CAPACITY
    a, b, out = small((288, 16)), small((16, 256), seed=1), unset((288, 256))
    listed_tiles[(len(tiles),)](a, b, out, np.array(tiles, i32), 256, 256)
    is_black = (np.arange(288)[:, None] // 16 + np.arange(256) // 16) % 2 == 0
    same(out, np.where(is_black, a @ b, 99))


def test_rows_that_wrap_from_a_negative_origin(device):
    @triton.jit
    def kernel(a, b, out, m, shift):
        rows, k = (tl.program_id(0) - shift) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
        sums = tl.dot(tl.load(a + 32 * 16 + rows % m * 16 + k), tl.load(b + grid2(16, 16)))
        tl.store(out + 32 * 16 + rows * 16 + k, sums, mask=rows < m)

    a, b, out = small((64, 16)), small((16, 16), seed=1), unset((64, 16))
    kernel[(4,)](a, b, out, 20, 2)
    same(out[:52], a[32 + np.fmod(np.arange(-32, 20), 20)] @ b)


def test_an_offset_that_the_loop_carries_is_no_part_of_the_origin(device):
    """The stride along K is loaded, so it is the program's own, and so is its product with the offset."""

    @triton.jit
    def kernel(a, b, out, sizes, depth):
        m, top = tl.load(sizes), tl.program_id(0) * 16
        left = tl.make_block_ptr(a, (m, depth), (1, m), (top, 0), (16, 16), (0, 1))
        sums = tl.zeros((16, 16), tl.float32)
        for k in range(0, depth, 16):
            sums += tl.dot(tl.load(left), tl.load(b + k * 16 + grid2(16, 16)))
            left = tl.advance(left, (0, 16))
        rows = top + tl.arange(0, 16)[:, None]
        tl.store(out + rows % m * 16 + tl.arange(0, 16)[None, :], sums)

    a, b, out = small((48, 32)), small((48, 16), seed=1), unset((32, 16))
    kernel[(2,)](a, b, out, np.array([32], i32), 48)
    same(out, a.T @ b)


def test_an_update_whose_elements_collide_adds_once(device):
    """Its weights are packed along N, so the fast code would take the columns in eight passes."""

    @triton.jit
    def kernel(a, words, out, column_stride):
        rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
        weights = tl.load(words + rows * 2 + columns // 8) >> (columns % 8 * 4) & 15
        targets = out + rows * 16 + columns * column_stride
        tl.store(targets, tl.load(targets) + tl.dot(tl.load(a + grid2(16, 16)), weights.to(tl.float32)))

    a, out = small((16, 16)), unset((16, 16))
    kernel[(1,)](a, np.full(32, 0x11111111, i32), out, 0)
    same(out[:, 0], 99 + a.sum(1))


@triton.jit
def persistent_batches(a, b, scales, out, tiles, stride, SCALED: tl.constexpr):
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        batch = tile // 2
        sums, rows, columns = tile_at(a + batch * 512, b + batch * 256, tile % 2 * 16, 0, 16)
        tl.store(out + batch * stride + rows * 16 + columns, sums * tl.load(scales + batch) if SCALED else sums)


@pytest.mark.parametrize("scaled", [False, True])
def test_a_persistent_program_takes_time_in_step_with_its_tiles(c908x, scaled):
    for batches in (160, 640):
        a, b, out = small((batches, 32, 16)), small((batches, 16, 16), seed=1), unset((batches, 32, 16))
        scales = np.arange(batches, dtype=f32)
        persistent_batches[(1,)](a, b, scales, out, 2 * batches, 512, scaled)
        same(out, a @ b * (scales[:, None, None] if scaled else 1))
    few, many = (launch.instructions for launch in c908x.launches)
    assert many < 4.5 * few


def test_the_scratch_of_the_fallback_does_not_follow_the_block_size(c908x):
    @triton.jit
    def kernel(a, b, out, m, n):
        across = tl.cdiv(n, 1024)
        rows = tl.program_id(0) // across * 512 + tl.arange(0, 512)[:, None]
        columns, k = tl.program_id(0) % across * 1024 + tl.arange(0, 1024)[None, :], tl.arange(0, 16)
        sums = tl.dot(tl.load(a + rows % m * 16 + k[None, :]), tl.load(b + k[:, None] * n + columns % n))
        tl.store(out + rows * n + columns, sums, (rows < m) & (columns < n))

    a, b, out = small((40, 16)), small((16, 24), seed=1), unset((40, 24))
    kernel[(1,)](a, b, out, 40, 24)
    same(out, a @ b)
    assert c908x.launches[0].scratch_bytes < 64 << 10
