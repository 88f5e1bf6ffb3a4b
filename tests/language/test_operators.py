"""Whole operators, written the way that kernel libraries write them, on ragged shapes."""

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import bf16, f16, f32, f64, i64, same, small, unset

TOLERANCE = {f32: 2e-5, f16: 4e-3, bf16: 3e-2}


def normal(shape, dtype=f32, seed=0):
    return np.random.default_rng(seed).normal(0, 1, shape).astype(dtype)


def close(got, want):
    np.testing.assert_allclose(got.astype(f64), want, rtol=TOLERANCE[got.dtype.type], atol=TOLERANCE[got.dtype.type])


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("rows", [1, 4])
def test_softmax(each_device, rows):
    @triton.jit
    def kernel(x, out, height, width, ROWS: tl.constexpr):
        r, c = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, 512)[None, :]
        inside = (r < height) & (c < width)
        v = tl.load(x + r * width + c, mask=inside, other=-float("inf"))
        e = tl.exp(v - tl.max(v, 1, keep_dims=True))
        tl.store(out + r * width + c, e / tl.sum(e, 1, keep_dims=True), mask=inside)

    x, out = normal((6, 333)) * 9, unset((6, 333))
    kernel[(triton.cdiv(6, rows),)](x, out, *x.shape, ROWS=rows)
    close(out, softmax(x.astype(f64)))


@pytest.mark.parametrize("dtype", [f16, bf16, f32])
def test_layer_norm(device, dtype):
    @triton.jit
    def kernel(x, weight, out, width):
        row, c = tl.program_id(0).to(tl.int64) * width, tl.arange(0, 1024)
        v = tl.load(x + row + c, mask=c < width).to(tl.float32)
        centred = tl.where(c < width, v - tl.sum(v) / width, 0.0)
        scale = tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
        tl.store(out + row + c, centred * scale * tl.load(weight + c, mask=c < width), mask=c < width)

    x, weight, out = normal((3, 555), dtype), normal(555, dtype, 1), unset((3, 555), dtype)
    kernel[(3,)](x, weight, out, 555)
    x = x.astype(f64)
    close(out, (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight.astype(f64))


@pytest.mark.parametrize("dtype", [f16, f32])
def test_causal_flash_attention(each_device, dtype):
    @triton.jit
    def kernel(q, k, v, out, n, BLOCK: tl.constexpr, D: tl.constexpr):
        rows, d = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, D)
        queries = tl.load(q + rows[:, None] * D + d[None, :], mask=rows[:, None] < n)
        top, weight = tl.full([BLOCK], -float("inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
        total = tl.zeros([BLOCK, D], tl.float32)
        for first in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
            keys = first + tl.arange(0, BLOCK)
            at, inside = keys[:, None] * D + d[None, :], keys[:, None] < n
            scores = tl.dot(queries, tl.trans(tl.load(k + at, mask=inside))) * 0.25
            scores = tl.where(keys[None, :] <= rows[:, None], scores, -float("inf"))
            new_top = tl.maximum(top, tl.max(scores, 1))
            p, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
            total = tl.dot(p.to(queries.dtype), tl.load(v + at, mask=inside), total * fade[:, None])
            top, weight = new_top, weight * fade + tl.sum(p, 1)
        tl.store(out + rows[:, None] * D + d[None, :], total / weight[:, None], mask=rows[:, None] < n)

    (q, k, v), out = normal((3, 41, 32), dtype), unset((41, 32), dtype)
    kernel[(3,)](q, k, v, out, 41, BLOCK=16, D=32)
    close(out, softmax(np.where(np.tri(41), q.astype(f64) @ k.T * 0.25, -np.inf)) @ v)


def test_cross_entropy_that_leaves_its_gradient_in_place(device):
    @triton.jit
    def kernel(logits, labels, losses, width):
        row, label = logits + tl.program_id(0) * width, tl.load(labels + tl.program_id(0))
        top, weight, picked = -float("inf"), 0.0, tl.load(row + label)
        for first in range(0, width, 128):
            c = first + tl.arange(0, 128)
            v = tl.load(row + c, mask=c < width, other=-float("inf"))
            new_top = tl.maximum(top, tl.max(v))
            top, weight = new_top, weight * tl.exp(top - new_top) + tl.sum(tl.exp(v - new_top))
        for first in range(0, width, 128):
            c = first + tl.arange(0, 128)
            p = tl.exp(tl.load(row + c, mask=c < width) - top) / weight
            tl.store(row + c, tl.where(c == label, p - 1, p), mask=c < width)
        tl.store(losses + tl.program_id(0), top + tl.log(weight) - picked)

    logits, labels, losses = normal((3, 300)), np.array([0, 299, 130], i64), unset(3)
    p = softmax(logits.astype(f64))
    kernel[(3,)](logits, labels, losses, 300)
    close(losses, -np.log(p[range(3), labels]))
    close(logits, p - np.eye(300)[labels])


@pytest.mark.parametrize("dtype", [np.int8, f16, f32, f64])
def test_transpose(device, dtype):
    @triton.jit
    def kernel(x, out, height, width):
        r, c = tl.program_id(0) * 32 + tl.arange(0, 32), tl.program_id(1) * 32 + tl.arange(0, 32)
        inside = (r[:, None] < height) & (c[None, :] < width)
        tile = tl.load(x + r[:, None] * width + c[None, :], mask=inside)
        tl.store(out + c[:, None] * height + r[None, :], tile.T, mask=inside.T)

    x, out = small((67, 45), dtype, limit=90), unset((45, 67), dtype)
    kernel[3, 2](x, out, *x.shape)
    same(out, x.T)
