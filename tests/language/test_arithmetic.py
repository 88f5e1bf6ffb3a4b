"""Elementwise arithmetic, comparisons and casts on every type."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import bf16, f16, f32, f64, i32, i64, put, same, same_rows, small, unset

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = [f16, bf16, f32, f64]


def every_bit(dtype, seed):
    """256 integers over the whole range, with both ends among them."""
    limits = np.iinfo(dtype)
    x = np.random.default_rng(seed).integers(limits.min, limits.max, 256, dtype, endpoint=True)
    x[seed * 3 : seed * 3 + 3] = limits.min, limits.max, 1
    x[128:] >>= limits.bits - 5
    return x


def wrapped(numbers, dtype):
    return np.array([int(n) % 2**64 for n in numbers], np.uint64).astype(dtype)


def assert_same_signs(got, want):
    known = ~np.isnan(want.astype(f64))
    same(np.signbit(got.astype(f64))[known], np.signbit(want.astype(f64))[known])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_wrap(device, dtype):
    @triton.jit
    def kernel(x, y, out, flags):
        i = tl.arange(0, 256)
        a, b, one = tl.load(x + i), tl.load(y + i), tl.load(y + 7)
        by = b & 7
        put(out, 256, (a + b, a - b, a * b, a & b, a | b, a ^ b, ~a, -a, a << by, a >> by, tl.abs(a)))
        put(out + 11 * 256, 256, (tl.minimum(a, b), tl.maximum(a, b), one - a, a * one + b, tl.where(a > b, one, a)))
        put(flags, 256, (a < b, a <= b, a == b, a != b, a >= one, one > a))

    a, b, out, flags = every_bit(dtype, 0), every_bit(dtype, 1), unset((16, 256), dtype), unset((6, 256), bool)
    kernel[(1,)](a, b, out, flags)
    by, one = b & 7, b[7]
    same_rows(out[:11], [a + b, a - b, a * b, a & b, a | b, a ^ b, ~a, -a, a << by, a >> by, abs(a)])
    same_rows(out[11:], [np.minimum(a, b), np.maximum(a, b), one - a, a * one + b, np.where(a > b, one, a)])
    same_rows(flags, [a < b, a <= b, a == b, a != b, a >= one, one > a])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_rounds_towards_zero(device, dtype):
    @triton.jit
    def kernel(x, y, out):
        i = tl.arange(0, 256)
        a, b, one = tl.load(x + i), tl.load(y + i), tl.load(y + 200)
        put(out, 256, (a // b, a % b, a // 8, a % 8, a // 7, a % 7, a // one, a % one))

    a, b, out = every_bit(dtype, 0), every_bit(dtype, 1), unset((8, 256), dtype)
    b[b == 0] = 3
    kernel[(1,)](a, b, out)
    same_rows(out, [part for d in (b, 8, 7, b[200]) for part in ((a - np.fmod(a, d)) // d, np.fmod(a, d))])


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_high_product(each_device, dtype):
    @triton.jit
    def kernel(x, y, out):
        i = tl.arange(0, 256)
        tl.store(out + i, tl.umulhi(tl.load(x + i), tl.load(y + i)))

    a, b, out = every_bit(dtype, 0), every_bit(dtype, 1), unset(256, dtype)
    kernel[(1,)](a, b, out)
    assert out.tolist() == [m * n >> a.itemsize * 8 for m, n in zip(a.tolist(), b.tolist(), strict=True)]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_casts_extend_by_the_source_sign(device, dtype):
    @triton.jit
    def kernel(x, out, floats):
        v = tl.load(x + tl.arange(0, 256))
        put(out, 256, (v.to(tl.int1), v.to(tl.int8), v.to(tl.uint8), v.to(tl.int16), v.to(tl.uint32), v.to(tl.int64)))
        put(floats, 256, (v.to(tl.float32), (v >> 3).to(tl.int8).to(tl.float16)))

    x, out, floats = every_bit(dtype, 0), unset((6, 256), i64), unset((2, 256))
    kernel[(1,)](x, out, floats)
    same_rows(out, [x != 0, *(x.astype(to) for to in ("int8", "uint8", "int16", "uint32", "int64"))])
    same_rows(floats, [x.astype(f32), (x >> 3).astype(np.int8)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_truncate_to_integers(each_device, dtype):
    @triton.jit
    def kernel(x, out):
        v = tl.load(x + tl.arange(0, 64))
        put(out, 64, (v.to(tl.int8), v.to(tl.int32), v.to(tl.int64), tl.abs(v).to(tl.uint16), v.to(tl.int1)))

    x, out = (small(64, limit=500) / 4).astype(dtype), unset((5, 64), i64)
    x[:4] = -0.75, 0.75, 0, -0.0
    kernel[(1,)](x, out)
    whole = np.trunc(x.astype(f64))
    same_rows(out, [whole, whole, whole, abs(whole), x != 0])


def test_booleans(each_device):
    @triton.jit
    def kernel(x, y, out, numbers, flag):
        i = tl.arange(0, 128)
        a, b = tl.load(x + i), tl.load(y + i, mask=i < 100, other=True)
        put(out, 128, (a & b, a | b, a ^ b, ~a, a == b, tl.where(a, b, flag), a & flag, tl.load(x + 1) | flag))
        put(numbers, 128, (a.to(tl.float32), a.to(tl.int32) - b.to(tl.int32), tl.sum(a.to(tl.int32))))

    a, b, out, numbers = small(128) > 0, small(128, seed=1) > 0, unset((8, 128), bool), unset((3, 128))
    kernel[(1,)](a, b, out, numbers, False)
    b[100:] = True
    same_rows(out.view(np.uint8), [a & b, a | b, a ^ b, ~a, a == b, a & b, a & False, a[1]])
    same_rows(numbers, [a, a.astype(int) - b, a.sum()])


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_honour_nan_infinity_and_signed_zero(each_device, dtype):
    @triton.jit
    def kernel(x, y, out, flags):
        i = tl.arange(0, 256)
        a, b = tl.load(x + i), tl.load(y + i)
        loud: tl.constexpr = tl.PropagateNan.ALL
        put(out, 256, (a + b, a - b, a * b, tl.abs(a), a * 0, a + 0, tl.where(a < b, a, b), 2 - a))
        put(out + 2048, 256, (tl.minimum(a, b), tl.maximum(a, b), tl.minimum(a, b, loud), tl.maximum(a, b, loud)))
        put(flags, 256, (a < b, a <= b, a == b, a != b, ~(a >= b), a > 0, a != a))

    a, b = np.random.default_rng(0).normal(0, 3, (2, 256)).astype(dtype)
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2.0**-20], dtype)
    a[:64], b[:64] = special.repeat(8), np.tile(special, 8)
    out, flags = unset((12, 256), dtype), unset((7, 256), bool)
    kernel[(1,)](a, b, out, flags)
    with np.errstate(all="ignore"):
        a, b = a.astype(f64), b.astype(f64)
        exact = np.array([a + b, a - b, a * b, abs(a), a * 0, a + 0, np.where(a < b, a, b), 2 - a]).astype(dtype)
    same_rows(out, [*exact, np.fmin(a, b), np.fmax(a, b), np.minimum(a, b), np.maximum(a, b)])
    assert_same_signs(out[:8], exact)
    assert np.signbit(out[8:, [1, 8]].astype(f64)).tolist() == [[True, True], [False, False]] * 2
    same_rows(flags, [a < b, a <= b, a == b, a != b, ~(a >= b), a > 0, a != a])


def test_precise_division_and_root_are_exact(each_device):
    @triton.jit
    def kernel(x, y, out):
        i = tl.arange(0, 512)
        a, b = tl.load(x + i), tl.load(y + i)
        put(out, 512, (tl.div_rn(a, b), tl.div_rn(a, 3.0), tl.div_rn(a, tl.load(y + 9)), tl.sqrt_rn(a)))

    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 512), np.uint32).view(f32)
    a[:4], b[:4], out = (1e-40, 0, np.inf, 5), (3, 0, 2, -0.0), unset((4, 512))
    kernel[(1,)](a, b, out)
    with np.errstate(all="ignore"):
        same_rows(out, [a / b, a / f32(3), a / b[9], np.sqrt(a)])


@pytest.mark.parametrize("dtype", [f32, f64])
def test_fusion_can_be_turned_off_and_fma_always_fuses(device, dtype):
    @triton.jit
    def kernel(x, out):
        v = tl.load(x + tl.arange(0, 64))
        put(out, 64, (v * v - 1, tl.fma(v, v, tl.full([64], -1, v.dtype)), tl.load(x) * tl.load(x + 1) - 1))

    tiny = np.sqrt(np.finfo(dtype).eps, dtype=f64) / 4
    tiny = 2.0 ** np.floor(np.log2(tiny))
    x, out = np.full(64, 1 + tiny, dtype), unset((3, 64), dtype)
    kernel[(1,)](x, out, enable_fp_fusion=False)
    same(out[:, 0], [2 * tiny, 2 * tiny + tiny**2, 2 * tiny])


def test_remainder_clamp_and_bitcast(device):
    @triton.jit
    def kernel(x, out, raw):
        v = tl.load(x + tl.arange(0, 64))
        flipped = (v.to(tl.uint32, bitcast=True) ^ 0x80000000).to(tl.float32, bitcast=True)
        put(out, 64, (v % 2.5, tl.clamp(v, -1.0, 2.0), flipped, tl.floor(v), tl.ceil(v)))
        put(raw, 64, (v.to(tl.int32, bitcast=True), v.to(tl.float16).to(tl.int16, bitcast=True)))

    x, out, raw = small(64, limit=40) / 4, unset((5, 64)), unset((2, 64), i32)
    kernel[(1,)](x, out, raw)
    same_rows(out, [np.fmod(x, 2.5), x.clip(-1, 2), -x, np.floor(x), np.ceil(x)])
    same_rows(raw, [x.view(i32), x.astype(f16).view(np.int16)])


def test_index_arithmetic_wraps_when_it_is_a_value(each_device):
    @triton.jit
    def kernel(out, big):
        i = tl.arange(0, 64)
        narrow = i * big + big
        put(out, 64, (narrow, narrow >> 4, narrow.to(tl.uint32), i.to(tl.int64) * big, (i * 9).to(tl.int8), narrow % 7))

    out, big = unset((6, 64), i64), 0x31234567
    kernel[(1,)](out, big)
    i = np.arange(64)
    narrow = wrapped(i * big + big, i32)
    same_rows(out, [narrow, narrow >> 4, narrow.view(np.uint32), i * big, (i * 9).astype(np.int8), np.fmod(narrow, 7)])


def test_scalar_arguments_of_every_kind(device):
    @triton.jit
    def kernel(ints, floats, a, b, c, one, flag, d, e: tl.float64, g: tl.int8, h: tl.float16, k: tl.bfloat16, nothing):
        put(ints, 1, (a, b, (c >> 1).to(tl.int64), a + one, flag, g))
        put(floats, 1, (d, e, h, k))
        tl.static_assert(nothing is None)

    ints, floats = unset(6, i64), unset(4, f64)
    kernel[(1,)](ints, floats, -5, -(2**40), 2**63 + 2, 1, True, 0.1, 0.1, -3, 1.5, -2.5, None)
    assert ints.tolist() == [-5, -(2**40), 2**62 + 1, -4, 1, -3]
    assert floats.tolist() == [float(f32(0.1)), 0.1, 1.5, -2.5]


def philox(seed, counters):
    """Philox 4x32-10, as Salmon and others published it in 2011."""
    low = np.uint64(0xFFFFFFFF)
    c = [counters.astype(np.uint64), *np.zeros((3, len(counters)), np.uint64)]
    key = [seed & 0xFFFFFFFF, seed >> 32]
    for _ in range(10):
        first, second = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        c = [second >> 32 ^ c[1] ^ key[0], second & low, first >> 32 ^ c[3] ^ key[1], first & low]
        key = [(key[0] + 0x9E3779B9) & 0xFFFFFFFF, (key[1] + 0xBB67AE85) & 0xFFFFFFFF]
    return c


def test_random_numbers(each_device):
    @triton.jit
    def kernel(words, floats, seed):
        i = tl.arange(0, 1024)
        put(words, 1024, tl.randint4x(seed, i))
        put(floats, 1024, (tl.rand(seed, i), tl.randn(seed, i)))

    words, floats, seed = unset((4, 1024), np.uint32), unset((2, 1024)), 0x123456789AB
    kernel[(1,)](words, floats, seed)
    same_rows(words, philox(seed, np.arange(1024)))
    first = words[0].view(i32)
    np.testing.assert_allclose(floats[0], np.where(first < 0, ~first, first) / 2**31, rtol=1e-6)
    assert abs(floats[1].mean()) < 0.1 and abs(floats[1].std() - 1) < 0.1
