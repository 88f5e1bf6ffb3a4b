"""A `tl.sum` of products is as accurate as any other sum, whichever microkernel takes it."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import f32, same, small, unset


@triton.jit
def matrix_vector(w, x, out, depth, K_STRIDE: tl.constexpr, N_STRIDE: tl.constexpr, BLOCK: tl.constexpr):
    n, sums = tl.arange(0, 16), tl.zeros([16], tl.float32)
    for start in range(0, depth, BLOCK):
        k = start + tl.arange(0, BLOCK)
        weights = tl.load(w + k[:, None] * K_STRIDE + n[None, :] * N_STRIDE, k[:, None] < depth, other=0)
        sums += tl.sum(weights * tl.load(x + k, k < depth, other=0)[:, None], 0)
    tl.store(out + n, sums)


def multiply(w, x, block):
    out = unset(16)
    matrix_vector[(1,)](w, x, out, len(x), *(stride // 4 for stride in w.strides), block)
    return out


@pytest.mark.parametrize("order", ["C", "F"], ids=["outer products", "inner products"])
@pytest.mark.parametrize("block", [1024, 1 << 16])
def test_the_error_does_not_grow_with_the_length(device, order, block):
    depth = 1 << 17
    out = multiply(np.full((depth, 16), 0.1, f32, order), np.ones(depth, f32), block)
    np.testing.assert_allclose(out, depth * float(f32(0.1)), rtol=5e-6)


@pytest.mark.parametrize("depth", [255, 256, 257, 512, 1001])
def test_each_term_is_added_once(device, depth):
    w, x = small((depth, 16)), small(depth, seed=1)
    same(multiply(w, x, 64), x @ w)


def test_an_infinite_sum_stays_infinite(device):
    w = np.ones((1001, 16), f32)
    w[3, :2] = np.inf, -np.inf
    same(multiply(w, np.ones(1001, f32), 64), w.sum(0))


@pytest.mark.parametrize("depth", [64, 1024])
@pytest.mark.parametrize("along", [0, 1], ids=["outer products", "inner products"])
def test_a_sum_of_negative_zeros_is_negative(device, depth, along):
    @triton.jit
    def kernel(w, x, out, DEPTH: tl.constexpr, K_STRIDE: tl.constexpr, N_STRIDE: tl.constexpr):
        k, n = tl.arange(0, DEPTH)[:, None], tl.arange(0, 64)
        tl.store(out + n, tl.sum(tl.load(w + k * K_STRIDE + n[None, :] * N_STRIDE) * tl.load(x + k), 0))

    out = unset(64)
    kernel[(1,)](np.zeros(64 * depth, f32), np.full(depth, -1, f32), out, depth, *[(64, 1), (1, depth)][along])
    assert np.signbit(out).all() and not out.any()
