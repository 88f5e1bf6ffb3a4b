"""A 3 x 3 convolution with zero padding, in fp32 and channels first: direct, and as an implicit im2col."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def direct(image_ptr, weights_ptr, out_ptr, channels, height, width, FILTERS: tl.constexpr, BLOCK: tl.constexpr):
    """One row of the output for FILTERS filters, each tap a vector of pixels times a column of weights."""
    y, x = tl.program_id(0), tl.arange(0, BLOCK)[None, :]
    filters = (tl.program_id(1) * FILTERS + tl.arange(0, FILTERS))[:, None]
    sums = tl.zeros([FILTERS, BLOCK], tl.float32)
    for channel in range(channels):
        for tap in range(9):
            row, column = y + tap // 3 - 1, x + tap % 3 - 1
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            pixels = tl.load(image_ptr + (channel * height + row) * width + column, mask=inside, other=0.0)
            sums += tl.load(weights_ptr + (filters * channels + channel) * 9 + tap) * pixels
    tl.store(out_ptr + (filters * height + y) * width + x, sums, mask=x < width)


@triton.jit
def im2col(
    image_ptr, weights_ptr, out_ptr, channels, height, width,
    FILTERS: tl.constexpr, PIXELS: tl.constexpr, TAPS: tl.constexpr,
):  # fmt: skip
    """The weights times a matrix of patches that exists only as addresses."""
    pixels = (tl.program_id(0) * PIXELS + tl.arange(0, PIXELS))[None, :]
    filters = (tl.program_id(1) * FILTERS + tl.arange(0, FILTERS))[:, None]
    depth, area = channels * 9, height * width
    sums = tl.zeros([FILTERS, PIXELS], tl.float32)
    for start in range(0, depth, TAPS):
        taps = start + tl.arange(0, TAPS)
        tap = taps[:, None]
        row, column = pixels // width + tap // 3 % 3 - 1, pixels % width + tap % 3 - 1
        inside = (tap < depth) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        patches = tl.load(image_ptr + tap // 9 * area + row * width + column, mask=inside, other=0.0)
        weights = tl.load(weights_ptr + filters * depth + taps[None, :], mask=taps[None, :] < depth, other=0.0)
        sums = tl.dot(weights, patches, sums)
    tl.store(out_ptr + filters * area + pixels, sums, mask=pixels < area)


def main(channels=8, filters=32, height=16, width=128, methods=("direct", "im2col")):
    random = np.random.default_rng(0)
    image = random.standard_normal((channels, height, width), np.float32)
    weights = random.standard_normal((filters, channels, 3, 3), np.float32)
    padded = np.pad(image.astype(np.float64), [(0, 0), (1, 1), (1, 1)])
    expected = np.einsum("cyxij,fcij->fyx", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)), weights)
    for method in methods:
        out = np.empty((filters, height, width), np.float32)
        arguments = (image, weights, out, channels, height, width)
        if method == "direct":
            direct[(height, filters // 32)](*arguments, FILTERS=32, BLOCK=triton.next_power_of_2(width))
        else:
            im2col[(triton.cdiv(height * width, 256), filters // 32)](*arguments, FILTERS=32, PIXELS=256, TAPS=32)
        np.testing.assert_allclose(out, expected, atol=1e-4)


if __name__ == "__main__":
    main()
    print("convolution matches numpy")
