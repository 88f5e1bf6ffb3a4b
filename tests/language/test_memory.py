"""Atomics, block pointers, tensor descriptors, pointers in memory and tuples."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import bf16, f16, f32, f64, grid2, i32, i64, put, same, same_rows, small, unset
from triton.tools.tensor_descriptor import TensorDescriptor


@pytest.mark.parametrize("dtype", [i32, np.uint32, i64, np.uint64])
def test_integer_atomics_with_colliding_lanes(device, dtype):
    @triton.jit
    def kernel(cells, slots, values, n):
        i = tl.program_id(0) * 64 + tl.arange(0, 64)
        at, v, inside = cells + tl.load(slots + i), tl.load(values + i), i < n
        tl.atomic_add(at, v, mask=inside)
        tl.atomic_max(at + 32, v, mask=inside, sem="relaxed")
        tl.atomic_min(at + 64, v, mask=inside, scope="cta")
        tl.atomic_and(at + 96, v, mask=inside)
        tl.atomic_or(at + 128, v, mask=inside)
        tl.atomic_xor(at + 160, v, mask=inside)

    slots, values = small(128, np.uint8, limit=31).astype(i32), small(128, i64, 1, 2**62).astype(dtype)
    cells = small((6, 32), i64, 2, 2**62).astype(dtype)
    want = cells.copy()
    kernel[(2,)](cells, slots, values, 100)
    for row, op in zip(want, ["add", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"], strict=True):
        getattr(np, op).at(row, slots[:100], values[:100])
    same_rows(cells, want)


@pytest.mark.parametrize("dtype", [f16, bf16, f32, f64])
def test_float_atomic_sums(device, dtype):
    @triton.jit
    def kernel(x, columns, rows, total):
        tile = tl.load(x + tl.program_id(0) * 128 + grid2(4, 32))
        tl.atomic_add(columns + grid2(4, 32) % 32, tile)
        tl.atomic_add(rows + tl.arange(0, 4), tl.sum(tile, 1).to(tile.dtype))
        tl.atomic_add(total, tl.max(tile).to(tile.dtype))

    x, columns, rows, total = small((3, 4, 32), dtype), unset(32, dtype), unset(4, dtype), unset(1, dtype)
    kernel[(3,)](x, columns, rows, total)
    x = x.astype(f64)
    same_rows([columns, rows, total], [x.sum((0, 1)) + 99, x.sum((0, 2)) + 99, x.max((1, 2)).sum() + 99])


def test_float_atomic_extremes_of_both_signs(device):
    @triton.jit
    def kernel(x, top, bottom):
        tile, at = tl.load(x + grid2(4, 64)), grid2(4, 64) % 64
        tl.atomic_max(top + at, tile)
        tl.atomic_min(bottom + at, tile)

    x, top, bottom = small((4, 64), limit=50), np.full(64, -np.inf, f32), np.full(64, np.inf, f32)
    kernel[(1,)](x, top, bottom)
    same([top, bottom], [x.max(0), x.min(0)])


def test_atomics_give_the_old_value(each_device):
    @triton.jit
    def kernel(counter, cells, out):
        i = tl.arange(0, 64)
        tickets = tl.atomic_add(counter + 0 * i, 1)
        swapped = tl.atomic_xchg(cells + i, i % 3)
        put(out, 64, (tickets, swapped, tl.atomic_cas(cells + i, i % 2, -i), tl.load(counter)))

    counter, cells, out, i = np.array([5], i32), small(64, i32), unset((4, 64), i32), np.arange(64)
    before = cells.copy()
    kernel[(1,)](counter, cells, out)
    same_rows([np.sort(out[0]), *out[1:]], [i + 5, before, i % 3, 69])
    same(cells, np.where(i % 3 == i % 2, -i, i % 3))


def test_a_spin_lock(device):
    @triton.jit
    def kernel(lock, total):
        while tl.atomic_cas(lock, 0, 1) != 0:
            pass
        i = tl.arange(0, 64)
        tl.store(total + i, tl.load(total + i) + tl.program_id(0))
        tl.atomic_xchg(lock, 0)

    lock, total = np.zeros(1, i32), np.zeros(64, f32)
    kernel[(10,)](lock, total)
    assert lock[0] == 0 and (total == 45).all()


def test_block_pointers_pad_and_clip(each_device):
    @triton.jit
    def kernel(x, out, clipped, rows, columns):
        window = tl.make_block_ptr(x, (rows, columns), (columns, 1), (-2, 8), (8, 32), (1, 0))
        zeros = tl.load(window, boundary_check=(0, 1), padding_option="zero")
        nans = tl.load(tl.advance(window, (6, -10)), boundary_check=(0, 1), padding_option="nan")
        turned = tl.load(tl.make_block_ptr(x, (columns, rows), (1, columns), (0, 0), (16, 4), (0, 1)))
        put(out, 256, (zeros, nans, turned))
        target = tl.make_block_ptr(clipped, (rows, columns), (columns, 1), (4, 16), (8, 32), (1, 0))
        tl.store(target, zeros, boundary_check=(0, 1))

    x, out, clipped, want = small((9, 27)), unset((3, 256)), unset((9, 27)), unset((9, 27))
    kernel[(1,)](x, out, clipped, *x.shape)
    zeros = np.pad(x, 32)[30:38, 40:72]
    want[4:, 16:] = zeros[:5, :11]
    same_rows(out, [zeros, np.pad(x, 32, constant_values=np.nan)[36:44, 30:62], x[:4, :16].T])
    same(clipped, want)


def test_block_pointers_advance_through_a_loop(device):
    @triton.jit
    def kernel(a, b, c, m, n, k):
        left = tl.make_block_ptr(a, [m, k], [k, 1], [0, 0], [32, 16], [1, 0])
        right = tl.make_block_ptr(b, [k, n], [n, 1], [0, 0], [16, 32], [1, 0])
        total = tl.zeros([32, 32], tl.float32)
        for _ in range(tl.cdiv(k, 16)):
            total += tl.dot(tl.load(left, boundary_check=[0, 1]), tl.load(right, boundary_check=[0, 1]))
            left, right = left.advance([0, 16]), tl.advance(right, [16, 0])
        tl.store(tl.make_block_ptr(c, [m, n], [n, 1], [0, 0], [32, 32], [1, 0]), total, boundary_check=[0, 1])

    a, b, c = small((21, 37)), small((37, 30), seed=1), unset((21, 30))
    kernel[(1,)](a, b, c, 21, 30, 37)
    same(c, a @ b)


@triton.jit
def copy_tile(source, target):
    corner = [tl.program_id(0) * 8, tl.program_id(1) * 16]
    target.store(corner, source.load(corner) + source.load([8, 16]))


@triton.jit
def copy_tile_from_pointers(x, out, rows, columns):
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [8, 16])
    copy_tile(source, tl.make_tensor_descriptor(out, [rows, columns], [columns, 1], [8, 16]))


@pytest.mark.parametrize("made_by", ["host", "kernel"])
def test_tensor_descriptors(device, made_by):
    x, out = small((13, 28)), unset((13, 28))
    if made_by == "host":
        copy_tile[2, 2](*(TensorDescriptor(array, [13, 28], [28, 1], [8, 16]) for array in (x, out)))
    else:
        copy_tile_from_pointers[2, 2](x, out, 13, 28)
    same(out, x + np.tile(np.pad(x[8:, 16:], [(0, 3), (0, 4)]), (2, 2))[:13, :28])


def test_pointers_held_in_memory(each_device):
    @triton.jit
    def kernel(table, first, out, second):
        i = tl.arange(0, 32)
        row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        heads = tl.load(tl.load(table + tl.arange(0, 2)).to(tl.pointer_type(tl.float32)))
        tl.store(out + tl.program_id(0) * 32 + i, tl.load(row + i) + tl.sum(heads))
        tl.store(row + 32, tl.where(row.to(tl.int64) == first.to(tl.int64), 1, 2))

    first, second, out = small(33), small(33, seed=1), unset((2, 32))
    kernel[(2,)](np.array([second.ctypes.data, first.ctypes.data], i64), first, out, second)
    same(out, np.array([second[:32], first[:32]]) + first[0] + second[0])
    assert (first[32], second[32]) == (1, 2)


def test_a_pointer_cast_reads_the_same_bytes(device):
    @triton.jit
    def kernel(x, out):
        i = tl.arange(0, 64)
        halves = (x + 1).to(tl.pointer_type(tl.int16))
        put(out, 64, (tl.load(halves + i), tl.load((x + i).to(tl.pointer_type(tl.int8)) + 1)))

    x, out = small(64, i32, limit=10**9), unset((2, 64), i32)
    kernel[(1,)](x, out)
    same_rows(out, [x.view(np.int16)[2:66], x.view(np.int8)[1::4]])


def test_tuples_as_arguments(device):
    @triton.jit
    def kernel(terms, out, sizes):
        i = tl.arange(0, 32)
        total = tl.zeros([32], tl.float32)
        for k in tl.static_range(len(terms)):
            total += tl.load(terms[k][0] + i * sizes[1], mask=i < sizes[0]) * terms[k][1]
        tl.store(out + i, total)

    x, y, out = small(20), small(20, np.int8, 1), unset(32)
    kernel[(1,)](((x, 0.5), (y, 3)), out, (20, 1))
    same(out, np.pad(x * 0.5 + y * 3, (0, 12)))
