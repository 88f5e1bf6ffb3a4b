"""Matrix products."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import bf16, f16, f32, f64, grid2, grid3, i32, put, same, same_rows, small, unset


@triton.jit(do_not_specialize=["m", "n", "k"])
def matmul(a, b, c, m, n, k, a_row, a_step, b_step, b_column, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    depth = tl.arange(0, K)
    left = a + (rows % m)[:, None] * a_row + depth[None, :] * a_step
    right = b + depth[:, None] * b_step + columns[None, :] * b_column
    total = tl.zeros([M, N], c.dtype.element_ty)
    for done in range(0, k, K):
        x = tl.load(left, mask=depth[None, :] < k - done, other=0.0)
        y = tl.load(right, mask=(depth[:, None] < k - done) & (columns[None, :] < n), other=0.0)
        total = tl.dot(x, y, total, out_dtype=total.dtype)
        left += K * a_step
        right += K * b_step
    tl.store(c + rows[:, None] * n + columns[None, :], total, mask=(rows[:, None] < m) & (columns[None, :] < n))


def check_matmul(operand, result, order="CC", sizes=((35, 70, 41), (3, 2, 5), (32, 64, 32))):
    for m, n, k in sizes:
        a, b = np.asarray(small((m, k), operand), order=order[0]), np.asarray(small((k, n), operand, 1), order=order[1])
        c, strides = unset((m, n), result), [stride // a.itemsize for stride in a.strides + b.strides]
        matmul[triton.cdiv(m, 16), triton.cdiv(n, 64)](a, b, c, m, n, k, *strides, M=16, N=64, K=16)
        same(c, a.astype(f64) @ b.astype(f64))


@pytest.mark.parametrize(("operand", "result"), [(f32, f32), (f16, f32), (bf16, f32), (np.int8, i32)])
def test_common_types_on_ragged_shapes(each_device, operand, result):
    check_matmul(operand, result, sizes=[(35, 70, 41), (3, 2, 5)])


@pytest.mark.parametrize(
    ("operand", "result"), [(f16, f16), (f64, f64), (ml_dtypes.float8_e4m3fn, f32), (ml_dtypes.float8_e5m2, f32)]
)
def test_other_types(device, operand, result):
    check_matmul(operand, result, sizes=[(19, 70, 21)])


@pytest.mark.parametrize("order", ["CF", "FC", "FF"])
def test_operands_stored_by_column(device, order):
    check_matmul(f32, f32, order)


def test_narrow_products_are_summed_in_the_wide_type(each_device):
    @triton.jit
    def kernel(x, out):
        tile = tl.load(x + grid2(16, 64))
        tl.store(out + grid2(16, 16), tl.dot(tile, tl.trans(tile)))

    for value, operand, result in [(-128, np.int8, i32), (300, f16, f32)]:
        out = unset((16, 16), result)
        kernel[(1,)](np.full((16, 64), value, operand), out)
        assert (out == 64 * value * value).all()


def test_computed_operands_and_chained_products(each_device):
    @triton.jit
    def kernel(x, y, out):
        a, b = tl.load(x + grid2(16, 32)), tl.load(y + grid2(32, 16))
        first = tl.dot(a + 1, tl.maximum(b, 0.0), input_precision="ieee")
        biased = tl.dot(a, b, tl.broadcast_to(tl.load(x + tl.arange(0, 16))[None, :], (16, 16)))
        by_hand = tl.sum(a[:, :, None] * b[None, :, :], 1)
        put(out, 1024, (tl.dot(first, a), tl.trans(biased) * 2, tl.sum(first, 1), tl.dot(b, a), by_hand))

    a, b, out = small((16, 32)), small((32, 16), seed=1), unset((5, 1024))
    kernel[(1,)](a, b, out)
    first = (a + 1) @ b.clip(0)
    same_rows(out, [first @ a, (a @ b + a[0, :16]).T * 2, first.sum(1), b @ a, a @ b])


def test_masked_lanes_of_an_operand_take_part(device):
    @triton.jit
    def kernel(x, y, out, n):
        i = tl.arange(0, 16)
        a, b = tl.load(x + grid2(16, 16), mask=i[None, :] < n), tl.load(y + grid2(16, 16))
        ones = tl.load(x + grid2(16, 16), mask=(i[:, None] < n) & (i[None, :] < n), other=1.0)
        put(out, 256, (tl.dot(a, b), tl.dot(ones, ones)))

    x, y, out, inside = small((16, 16)), small((16, 16), seed=1), unset((2, 256)), np.arange(16) < 11
    y[15, 3] = np.inf  # meets a masked-off zero
    kernel[(1,)](x, y, out, 11)
    ones = np.where(inside[:, None] & inside, x, 1)
    with np.errstate(invalid="ignore"):
        same_rows(out, [((x * inside)[:, :, None] * y).sum(1), ones @ ones])


@pytest.mark.parametrize(("batch", "m", "n", "k"), [(4, 8, 32, 16), (2, 1, 64, 32), (1, 32, 1, 16), (2, 16, 16, 1)])
def test_batches_and_thin_matrices(device, batch, m, n, k):
    @triton.jit
    def kernel(a, b, out, B: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
        tl.store(out + grid3(B, M, N), tl.dot(tl.load(a + grid3(B, M, K)), tl.load(b + grid3(B, K, N))))

    a, b, out = small((batch, m, k), f16), small((batch, k, n), f16, 1), unset((batch, m, n))
    kernel[(1,)](a, b, out, batch, m, n, k)
    same(out, a.astype(f32) @ b)


def test_an_accumulator_that_is_also_an_operand(device):
    @triton.jit
    def kernel(x, out, turns):
        step = tl.load(x + grid2(16, 16))
        power = step
        for _ in range(turns):
            power = tl.dot(step, power, power)
        tl.store(out + grid2(16, 16), power)

    x, out = small((16, 16), limit=1), unset((16, 16))
    kernel[(1,)](x, out, 3)
    same(out, np.linalg.matrix_power(x + np.eye(16), 3) @ x)


@pytest.mark.parametrize("format_", ["e2m1", "e4m3", "e5m2"])
def test_scaled_product(device, format_):
    @triton.jit
    def kernel(a, scales, b, out, FORMAT: tl.constexpr, BYTES: tl.constexpr):
        left, right = tl.load(a + grid2(16, BYTES)), tl.load(b + grid2(64, 16))
        product = tl.dot_scaled(left, tl.load(scales + grid2(16, 2)), FORMAT, right, None, "bf16")
        tl.store(out + grid2(16, 16), product)

    kind = {"e2m1": ml_dtypes.float4_e2m1fn, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}[format_]
    a, b, scales, out = small((16, 64), kind), small((64, 16), bf16, 1), small((16, 2), np.uint8) + 125, unset((16, 16))
    raw = a.view(np.uint8)
    raw = raw[:, ::2] | raw[:, 1::2] << 4 if format_ == "e2m1" else raw
    kernel[(1,)](raw, scales, b, out, format_, raw.shape[1])
    same(out, a.astype(f64) * 2.0 ** (scales.repeat(32, 1) - 127.0) @ b.astype(f64))


@triton.jit
def half_dot(a, b, c):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at), out_dtype=tl.float16))


def test_an_fp16_result_is_rounded_once(c908x):
    a, b, c = np.ones((64, 64), np.float16), np.ones((64, 64), np.float16), np.zeros((64, 64), np.float16)
    a[:, 0] = 2048
    half_dot[(1,)](a, b, c)
    assert (c == np.float16(2048 + 63)).all()  # in fp16, each 1 would be lost


def test_an_operand_that_is_all_padding_is_still_a_tile(device):
    @triton.jit
    def kernel(a, b, out, n):
        empty = tl.make_tensor_descriptor(b, [0, n], [n, 1], [1, 16])
        sums = tl.dot(tl.load(a + grid2(16, 1)), empty.load([-2, 0]).to(tl.int8), out_dtype=tl.int32)
        tl.store(out + grid2(16, 16), sums + 1)

    out = unset((16, 16), i32)
    kernel[(1,)](small((16, 1), np.int8), np.ones(16, np.uint8), out, 16)
    same(out, np.ones((16, 16), i32))
