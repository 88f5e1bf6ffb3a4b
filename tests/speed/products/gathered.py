"""Products whose left operand is not a matrix in memory."""

import math
from functools import partial

import numpy as np
import triton
import triton.language as tl
from language.support import f32, i32, same, small, unset
from speed.products.support import (
    BLOCKS,
    exact_product,
    laid_out,
    load_tile,
    operands,
    store_tile,
    strides,
    tile_counts,
    tile_product,
    zero_sums,
)


@triton.jit
def experts_kernel(
    x, weights, y, sorted_tokens, block_experts, m, n, k, x_strides, weight_strides, y_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    block, columns = tl.program_id(0), tl.program_id(1) * BN + tl.arange(0, BN)
    tokens = tl.load(sorted_tokens + block * BM + tl.arange(0, BM))
    weights += tl.load(block_experts + block) * weight_strides[0]
    sums = tile_product(x, weights, x_strides, weight_strides[1:], tokens, columns, m, n, k, BK)
    store_tile(y, y_strides, tokens, columns, m, n, sums)


def mixture_of_experts(m, n, k, blocks=BLOCKS, dtype=f32, layout="NTN", experts=3):
    """Tokens are sorted by their expert. Each expert's list is padded to whole blocks with `m`, which is no token."""
    x, _, y = operands(m, n, k, dtype, layout)
    weights = laid_out(small((experts, k, n), dtype, seed=1), layout[1])
    expert_of_token = np.random.default_rng(2).integers(0, experts, m)
    sorted_tokens, block_experts, want = [], [], np.zeros((m, n))
    for expert in range(experts):
        (tokens,) = np.nonzero(expert_of_token == expert)
        sorted_tokens += [*tokens, *[m] * (-len(tokens) % blocks[0])]
        block_experts += [expert] * triton.cdiv(len(tokens), blocks[0])
        want[tokens] = exact_product(x[tokens], weights[expert])
    routing = np.array(sorted_tokens, i32), np.array(block_experts, i32)
    grid = len(block_experts), triton.cdiv(n, blocks[1])
    experts_kernel[grid](x, weights, y, *routing, m, n, k, *strides(x, weights, y), *blocks)
    same(y, want)


@triton.jit
def convolution_kernel(
    image, filters, out, height, width, channels, n,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, WINDOW: tl.constexpr,
):  # fmt: skip
    pixels, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    m, k = height * width, WINDOW * WINDOW * channels
    sums = zero_sums(image, BM, BN)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        tap, channel = depth // channels, depth % channels
        y = (pixels // width)[:, None] + (tap // WINDOW)[None, :] - WINDOW // 2
        x = (pixels % width)[:, None] + (tap % WINDOW)[None, :] - WINDOW // 2
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width) & (depth < k)[None, :]
        patches = tl.load(image + (y * width + x) * channels + channel[None, :], mask=inside, other=0.0)
        sums += tl.dot(patches, load_tile(filters, (n, 1), depth, columns, k, n))
    store_tile(out, (n, 1), pixels, columns, m, n, sums)


def convolution(m, n, k, blocks=BLOCKS, dtype=f32, window=3):
    """A channels-last image of `m` pixels, as square as can be, is padded with zeros and convolved with `n` filters.

    K is the window's area times the number of channels, so `k` is rounded up to a multiple of that area.
    """
    height = max(divisor for divisor in range(1, math.isqrt(m) + 1) if m % divisor == 0)
    width, channels = m // height, triton.cdiv(k, window**2)
    image, filters = small((height, width, channels), dtype), small((window**2 * channels, n), dtype, seed=1)
    out = unset((m, n), i32 if image.dtype.kind in "iu" else f32)
    convolution_kernel[tile_counts(m, n, blocks)](image, filters, out, height, width, channels, n, *blocks, window)
    border = window // 2
    padded = np.pad(image.astype(f32), [(border, border), (border, border), (0, 0)])
    taps = [padded[y : y + height, x : x + width] for y in range(window) for x in range(window)]
    same(out, exact_product(np.concatenate(taps, axis=2).reshape(m, -1), filters))


@triton.jit
def taps_kernel(
    images, filters, out, m, length, channels, n,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TAPS: tl.constexpr, CHANNELS_FIRST: tl.constexpr,
):  # fmt: skip
    pixels, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    image, x = pixels // length, pixels % length
    sums = zero_sums(images, BM, BN)
    for tap in range(TAPS):
        inside = (pixels < m) & (x + tap < length)
        for start in range(0, channels, BK):
            depth = start + tl.arange(0, BK)
            addresses = images + (pixels + tap)[:, None] * channels + depth[None, :]
            patches = tl.load(addresses, mask=inside[:, None] & (depth < channels)[None, :], other=0.0)
            sums += tl.dot(patches, load_tile(filters + tap * channels * n, (n, 1), depth, columns, channels, n))
    if CHANNELS_FIRST:
        offsets = (image * n * length + x)[:, None] + columns[None, :] * length
    else:
        offsets = pixels[:, None] * n + columns[None, :]
    tl.store(out + offsets, sums, mask=(pixels < m)[:, None] & (columns < n)[None, :])


def convolution_by_taps(m, n, k, blocks=BLOCKS, channels_first=False, taps=2):
    """One-dimensional images, with `m` pixels in all, are padded with zeros at their ends and convolved.

    K is the number of taps times the number of channels, so `k` is rounded up to a multiple of the taps.
    """
    count = 2 if channels_first and m % 2 == 0 else 1
    length, channels = m // count, triton.cdiv(k, taps)
    images, filters = small((count, length, channels), f32), small((taps * channels, n), f32, seed=1)
    out = unset((count, n, length) if channels_first else (count, length, n))
    taps_kernel[tile_counts(m, n, blocks)](images, filters, out, m, length, channels, n, *blocks, taps, channels_first)
    padded = np.pad(images, [(0, 0), (0, taps - 1), (0, 0)])
    want = exact_product(np.concatenate([padded[:, tap : tap + length] for tap in range(taps)], axis=2), filters)
    same(out, want.swapaxes(1, 2) if channels_first else want)


PRODUCTS = {
    "mixture of experts": mixture_of_experts,
    "im2col convolution": convolution,
    "convolution with a loop over taps": convolution_by_taps,
    "convolution of several images": partial(convolution_by_taps, channels_first=True),
}
