"""Views of tiles, and blocks of any size."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import f16, f32, f64, grid2, grid3, i32, put, same, same_rows, small, unset


@pytest.mark.parametrize("dtype", [np.int8, f32, f64])
def test_broadcast_reshape_and_permute(device, dtype):
    @triton.jit
    def kernel(x, out):
        cube, line = tl.load(x + grid3(4, 8, 16)), tl.load(x + tl.arange(0, 8))
        turned = tl.permute(cube, (2, 0, 1))
        regrouped = tl.trans(tl.reshape(turned, (32, 16)))
        wide = tl.broadcast_to(line[None, :, None], (4, 8, 16))
        put(out, 512, (turned, tl.permute(cube, (1, 0, 2)), regrouped, wide, tl.reshape(wide, (64, 8)) + line))
        put(out + 5 * 512, 512, (line[:, None] - line[None, :], tl.reshape(tl.load(x + tl.arange(3, 4)), ())))

    x, out = small((4, 8, 16), dtype, limit=60), unset((7, 512), dtype)
    kernel[(1,)](x, out)
    line, turned = x.ravel()[:8], x.transpose(2, 0, 1)
    wide = np.broadcast_to(line[None, :, None], x.shape)
    same_rows(out[:5], [turned, x.transpose(1, 0, 2), turned.reshape(32, 16).T, wide, wide.reshape(64, 8) + line])
    same_rows(out[5:], [line[:, None] - line, line[3]])


def test_rank_five(device):
    @triton.jit
    def kernel(x, out):
        tile = tl.permute(tl.reshape(tl.load(x + tl.arange(0, 256)), (2, 4, 2, 8, 2)), (3, 0, 4, 2, 1))
        put(out, 256, (tile, tl.sum(tile, 2), tl.max(tile, 4)))

    x, out = small((2, 4, 2, 8, 2), limit=99), unset((3, 256))
    kernel[(1,)](x, out)
    tile = x.transpose(3, 0, 4, 2, 1)
    same_rows(out, [tile, tile.sum(2), tile.max(4)])


@pytest.mark.parametrize("dtype", [np.uint8, f16, i32])
def test_join_split_and_cat(device, dtype):
    @triton.jit
    def kernel(x, y, out):
        a, b = tl.load(x + grid2(4, 32)), tl.load(y + grid2(4, 32))
        even, odd = tl.split(tl.reshape(a, (4, 16, 2)))
        put(out, 256, (tl.join(a, b), even - odd, tl.interleave(odd, even), tl.cat(a, b), tl.cat(a, b, dim=1)))
        put(out + 5 * 256, 256, (tl.join(tl.load(x), tl.load(y)), tl.split(tl.load(x + tl.arange(0, 2)))[1]))

    a, b, out = small((4, 32), dtype, limit=99), small((4, 32), dtype, 1, 99), unset((7, 256), dtype)
    kernel[(1,)](a, b, out)
    even, odd = a[:, ::2], a[:, 1::2]
    same_rows(
        out[:5], [np.stack([a, b], 2), even - odd, np.stack([odd, even], 2), np.vstack([a, b]), np.hstack([a, b])]
    )
    same_rows(out[5:], [[a[0, 0], b[0, 0]], a[0, 1]])


def test_views_of_pointers_and_masks(device):
    @triton.jit
    def kernel(x, y, out):
        at = grid2(8, 16)
        turned = tl.load(tl.trans(x + at), mask=tl.trans(at % 3 > 0), other=-1.0)
        put(out, 256, (turned, tl.load(tl.reshape(x + at, (128,))), tl.load(tl.where(at % 5 < 2, x + at, y + at))))

    x, y, out, at = small((8, 16)), small((8, 16), seed=1), unset((3, 256)), np.arange(128).reshape(8, 16)
    kernel[(1,)](x, y, out)
    same_rows(out, [np.where(at % 3, x, -1).T, x, np.where(at % 5 < 2, x, y)])


@pytest.mark.parametrize("axis", [0, 1])
def test_gather_within_a_tile(device, axis):
    @triton.jit
    def kernel(x, indices, out, AXIS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
        at = grid2(ROWS, COLUMNS)
        tl.store(out + at, tl.gather(tl.load(x + grid2(16, 16)) * 2, tl.load(indices + at), AXIS))

    shape = (16, 64) if axis else (4, 16)
    x, indices, out = small((16, 16), limit=99), small(shape, np.uint32, limit=15).view(i32), unset(shape)
    kernel[(1,)](x, indices, out, axis, *shape)
    same(out, np.take_along_axis(x * 2, indices, axis))


@pytest.mark.parametrize("dtype", [f16, f32, i32])
def test_sort_flip_and_topk(device, dtype):
    @triton.jit
    def kernel(x, out):
        tile = tl.load(x + grid2(4, 16))
        put(out, 64, (tl.sort(tile), tl.topk(tile, 4), tl.flip(tile, 0), tl.flip(tile, 1)))

    x, out = small((4, 16), dtype, limit=20), unset((4, 64), dtype)
    kernel[(1,)](x, out)
    same_rows(out, [np.sort(x), -np.sort(-x)[:, :4], x[::-1], x[:, ::-1]])


def test_a_long_descending_sort(device):
    @triton.jit
    def kernel(x):
        i = tl.arange(0, 256)
        tl.store(x + i, tl.sort(tl.load(x + i), descending=True))

    x = small(256, limit=1000)
    want = np.sort(x)[::-1]
    kernel[(1,)](x)
    same(x, want)


def test_a_block_in_pieces_that_do_not_divide_it(device):
    @triton.jit
    def kernel(x, out, n, BLOCK: tl.constexpr, PIECE: tl.constexpr):
        end = tl.minimum(n, (tl.program_id(0) + 1) * BLOCK)
        for first in range(tl.program_id(0) * BLOCK, end, PIECE):
            at = first + tl.arange(0, PIECE)
            tl.store(out + at, tl.load(out + at, mask=at < end) + tl.load(x + at, mask=at < end), mask=at < end)

    x, out = small(52_345), unset(52_345)
    kernel[(3,)](x, out, x.size, BLOCK=25_000, PIECE=10_000)
    same(out, x + 99)


def test_odd_extents_throughout(each_device):
    @triton.jit
    def kernel(x, out):
        tile = tl.load(x + grid2(7, 45))
        put(out, 315, (tl.sum(tile, 0), tl.argmin(tile, 1), tl.cumsum(tile, 1), tl.trans(tl.reshape(tile, (21, 15)))))
        put(out + 4 * 315, 315, (tl.dot(tile, tl.trans(tile)), tl.max(tile) + tl.zeros([3], tl.float32)))

    x, out = small((7, 45)), unset((6, 315))
    kernel[(1,)](x, out)
    same_rows(out, [x.sum(0), x.argmin(1), x.cumsum(1), x.reshape(21, 15).T, x @ x.T, [x.max()] * 3])


def test_code_size_does_not_follow_the_block(c908x):
    @triton.jit
    def centre(x, out, BLOCK: tl.constexpr):
        v = tl.load(x + tl.arange(0, BLOCK))
        tl.store(out + tl.arange(0, BLOCK), tl.cumsum(v - tl.max(v)))

    for block in (4096, 262_144):
        x, out = small(block, i32), unset(block, i32)
        centre[(1,)](x, out, BLOCK=block)
        same(out, (x - x.max()).cumsum())
    short, long = c908x.launches
    assert long.code_bytes <= 1.25 * short.code_bytes
