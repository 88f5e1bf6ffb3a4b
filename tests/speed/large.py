"""Kernels as other people write them, whose tiles are far larger than the L1. Each checks its own result."""

import numpy as np
import triton
import triton.language as tl
from speed.variants import normal


@triton.jit
def softmax_of_rows(x, out, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    inside = (rows < height) & (columns < width)
    logits = tl.load(x + rows * width + columns, inside, other=float("-inf"))
    weights = tl.exp(logits - tl.max(logits, 1)[:, None])
    tl.store(out + rows * width + columns, weights / tl.sum(weights, 1)[:, None], inside)


def softmax(rows=128, height=256, width=4096):
    x, out = normal((height, width)), np.zeros((height, width), np.float32)
    softmax_of_rows[(triton.cdiv(height, rows),)](x, out, height, width, rows, triton.next_power_of_2(width))
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@triton.jit
def standardise_lines(x, out, means, AXIS: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    at = tl.arange(0, HEIGHT)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    values = tl.load(x + at)
    mean = tl.sum(values, AXIS) / values.shape[AXIS]
    centred = values - tl.expand_dims(mean, AXIS)
    variance = tl.sum(centred * centred, AXIS, keep_dims=True) / values.shape[AXIS]
    tl.store(out + at, centred * tl.rsqrt(variance))
    tl.store(means + tl.arange(0, mean.shape[0]), mean)


def standardise(axis, height=512, width=1040):
    x, out = normal((height, width)), np.zeros((height, width), np.float32)
    means = np.zeros(x.shape[1 - axis], np.float32)
    standardise_lines[(1,)](x, out, means, axis, height, width)
    np.testing.assert_allclose(means, x.mean(axis), atol=1e-5)
    np.testing.assert_allclose(out, (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True), atol=1e-4)


@triton.jit
def add_planes(x, bias, out, PLANES: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    in_plane = tl.arange(0, HEIGHT)[None, :, None] * (WIDTH + 16) + tl.arange(0, WIDTH)[None, None, :]
    at = tl.arange(0, PLANES)[:, None, None] * HEIGHT * (WIDTH + 16) + in_plane
    tl.store(out + at, tl.load(x + at) + tl.load(bias + in_plane))


def planes(count=4, height=256, width=1024):
    """One large bias is added to several planes."""
    x, bias = normal((count, height, width + 16)), normal((height, width + 16))
    out = np.zeros_like(x)
    add_planes[(1,)](x, bias, out, count, height, width)
    np.testing.assert_array_equal(out[..., :width], (x + bias)[..., :width])
