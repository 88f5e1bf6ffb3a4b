"""Copies a tensor of four axes to a contiguous one. That changes an image's layout, or gives it a border of zeros."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import no_type_check

import triton
import triton.language as tl
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import MOST_TILE_ELEMENTS, Operator, Tensor, block_length

Border = tuple[int, int, int, int]  # the zeros to the left, the right, the top and the bottom, as for `F.pad`
NO_BORDER: Border = (0, 0, 0, 0)
_LONGEST_BLOCK = 4096


@dataclass(frozen=True)
class Copy(Operator):
    """The axes are taken for images, lines, pixels and channels."""

    border: Border = NO_BORDER

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        (x,), (left, right, top, bottom) = tensors, self.border
        images, height, width, channels = x.shape
        return [x.new_empty(images, top + height + bottom, left + width + right, channels)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (x,), (out,) = tensors, results
        images, height, width, channels = x.shape
        block_pixels = block_length(width, _LONGEST_BLOCK)
        block_channels = block_length(channels, MOST_TILE_ELEMENTS // block_pixels)
        arguments = {
            "x": x, "out": out, "height": height, "width": width, "channels": channels, "strides": x.stride(),
            "border": self.border, "BLOCK_PIXELS": block_pixels, "BLOCK_CHANNELS": block_channels,
        }  # fmt: skip
        yield Call(copy, (out.shape[1], images, 1), arguments)


def dense(x: Tensor, border: Border = NO_BORDER) -> Tensor:
    """The tensor with this border, and contiguous along its last axis. A real one is a constant, and is copied now."""
    if not is_fake(x):
        assert border == NO_BORDER
        return x.contiguous()
    has_contiguous_channels = statically_known_true(x.stride(3) == 1) or statically_known_true(x.shape[3] == 1)
    return x if has_contiguous_channels and border == NO_BORDER else Copy(border)(x)


@no_type_check
@triton.jit
def copy(x, out, height, width, channels, strides, border, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr):
    """A program writes one line."""
    left, right, top, bottom = border
    line, image = tl.program_id(0), tl.program_id(1)
    line_length = (left + width + right) * channels
    out += (image * (top + height + bottom) + line) * line_length
    if (line < top) | (line >= top + height):
        _clear(out, line_length)
    else:
        x += image * strides[0] + (line - top) * strides[1]
        _clear(out, left * channels)
        _clear(out + (left + width) * channels, right * channels)
        for first_pixel in range(0, width, BLOCK_PIXELS):
            for first_channel in range(0, channels, BLOCK_CHANNELS):
                pixel = first_pixel + tl.arange(0, BLOCK_PIXELS)[:, None]
                channel = first_channel + tl.arange(0, BLOCK_CHANNELS)[None, :]
                inside = (pixel < width) & (channel < channels)
                values = tl.load(x + pixel * strides[2] + channel * strides[3], inside)
                tl.store(out + (left + pixel) * channels + channel, values, inside)


@no_type_check
@triton.jit
def _clear(out, length):
    for first in range(0, length, 1024):
        position = first + tl.arange(0, 1024)
        tl.store(out + position, 0, position < length)
