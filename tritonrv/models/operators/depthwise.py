"""A depthwise convolution, in which each channel has one filter of its own.

Each product needs two vectors, so the loads set the pace. A program therefore computes a small block of pixels, which
share their weights and most of their inputs. The image needs no border: a tap outside it reads a row of zeros.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, no_type_check

import torch
import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.convolution import Pair, Window
from tritonrv.models.operators.copying import Border
from tritonrv.models.operators.epilogue import Epilogue, activate, first_sums
from tritonrv.models.operators.operator import Operator, Tensor, ceil_divide, most

_MOST_WEIGHTS_IN_REGISTERS = 9
_MOST_PIXELS = 16  # The compiler gives one loop to this many stores at most.
_REGISTERS_FOR_PIXELS = 20  # beside the weights


@dataclass(frozen=True)
class Depthwise(Operator):
    """Takes images of [images, height, width, channels], then the packed weights, then any bias."""

    needs_dense_tensors: ClassVar[bool] = True

    window: Window
    border: Border
    epilogue: Epilogue

    @staticmethod
    def pack(weight: Tensor) -> Tensor:
        """A row of channels for each tap, and then the row of zeros."""
        by_tap = weight.flatten(1).T
        return torch.cat([by_tap, torch.zeros_like(by_tap[:1])]).contiguous()

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        (images, height, width, channels), (left, right, top, bottom) = tensors[0].shape, self.border
        lengths = self.window.result_lengths(top + height + bottom, left + width + right)
        return [tensors[0].new_empty(images, *lengths, channels)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (x, weights, *extras), (out,), window = tensors, results, self.window
        images, out_height, out_width, channels = out.shape
        patch = self._patch()
        block = self._block(patch, (most(out_height), most(out_width)))
        left, _, top, _ = self.border
        always_inside = tuple(self._always_inside(axis, x, out, block, patch) for axis in (0, 1))
        epilogue = self.epilogue.arguments(extras)
        arguments = {
            "x": x, "weights": weights, "out": out, "bias": epilogue["bias"], "activation": epilogue["activation"],
            "shape": tuple(x.shape[1:3]), "out_shape": (out_height, out_width), "corner": (-top, -left),
            "size": window.size, "stride": window.stride, "dilation": window.dilation,
            "patch": patch, "block": block, "always_inside": always_inside, "CHANNELS": channels,
        }  # fmt: skip
        grid = ceil_divide(out_width, block[1]), ceil_divide(out_height, block[0]), images
        yield Call(depthwise, grid, arguments, out.numel() * window.size[0] * window.size[1])

    def _always_inside(self, axis: int, x: Tensor, out: Tensor, block: Pair, patch: Pair) -> Pair:
        """The range of a block's inputs along this axis that lie in the image for every program, and need no test."""
        length, result, before = x.shape[1 + axis], out.shape[1 + axis], self.border[2 - 2 * axis]
        if not isinstance(length, int) or patch[axis] != self.window.size[axis]:
            return 0, 0
        start_of_last_block = (ceil_divide(result, block[axis]) - 1) * block[axis] * self.window.stride[axis] - before
        return before, length - start_of_last_block

    def _patch(self) -> Pair:
        """The taps whose weights are in registers together: all of them, one line of them, or one."""
        lines, taps = self.window.size
        if self.window.dilation != (1, 1) or taps > _MOST_WEIGHTS_IN_REGISTERS:
            return 1, 1
        return (lines, taps) if lines * taps <= _MOST_WEIGHTS_IN_REGISTERS else (1, taps)

    def _block(self, patch: Pair, result: Pair) -> Pair:
        """The block that fits the registers, and that covers the result with the fewest loads and multiply-adds."""
        taps, stride = patch[0] * patch[1], self.window.stride

        def inputs(block: Pair, axis: int) -> int:
            return (block[axis] - 1) * min(stride[axis], patch[axis]) + patch[axis]

        def registers(block: Pair) -> int:
            """Pixels are finished column by column. With several patches, all their sums must wait in registers too."""
            sums = 1 if patch == self.window.size else block[0] * block[1]
            return sums + inputs(block, 0) * patch[1]

        def work(block: Pair) -> int:
            programs: int = ceil_divide(result[0], block[0]) * ceil_divide(result[1], block[1])
            return programs * (taps + inputs(block, 0) * inputs(block, 1) + taps * block[0] * block[1])

        blocks = [(lines, pixels) for lines in range(1, 5) for pixels in range(1, _MOST_PIXELS // lines + 1)]
        return min((block for block in blocks if registers(block) <= _REGISTERS_FOR_PIXELS), key=work)


@no_type_check
@triton.jit
def depthwise(
    x, weights, out, bias, activation, shape, out_shape, corner, size, stride, dilation, patch, block, always_inside,
    CHANNELS: tl.constexpr,
):  # fmt: skip
    """`corner` is where the first tap of the first pixel lies. The block's sums are a tuple, column by column."""
    first_line, first_column = tl.program_id(1) * block[0], tl.program_id(0) * block[1]
    image, channels = tl.program_id(2), tl.arange(0, CHANNELS)
    x += image * shape[0] * shape[1] * CHANNELS
    zeros = weights + size[0] * size[1] * CHANNELS
    top, left = corner[0] + first_line * stride[0], corner[1] + first_column * stride[1]

    sums = (first_sums(out, bias, channels, None, (CHANNELS,)),) * (block[0] * block[1])
    TAPS: tl.constexpr = size[0] * size[1]
    if patch[0] * patch[1] == TAPS:
        sums = _add_patch(sums, x, weights, zeros, top, left, shape, stride, patch, block, always_inside, CHANNELS)
    else:
        for tap in range(0, TAPS, patch[1]):
            line, column = top + tap // size[1] * dilation[0], left + tap % size[1] * dilation[1]
            own_weights = weights + tap * CHANNELS
            sums = _add_patch(
                sums, x, own_weights, zeros, line, column, shape, stride, patch, block, always_inside, CHANNELS
            )

    for across in tl.static_range(block[1]):
        for down in tl.static_range(block[0]):
            inside = (first_line + down < out_shape[0]) & (first_column + across < out_shape[1])
            pixel = (image * out_shape[0] + first_line) * out_shape[1] + first_column + down * out_shape[1] + across
            tl.store(out + pixel * CHANNELS + channels, activate(sums[across * block[0] + down], activation), inside)


@no_type_check
@triton.jit
def _add_patch(sums, x, weights, zeros, top, left, shape, stride, patch, block, always_inside, CHANNELS: tl.constexpr):
    """Each input is loaded once, however many of the block's pixels it counts for."""
    LINES: tl.constexpr = (block[0] - 1) * stride[0] + patch[0]
    channels, inputs, taps, new_sums = tl.arange(0, CHANNELS), (), (), ()
    for across in tl.static_range((block[1] - 1) * stride[1] + patch[1]):
        for down in tl.static_range(LINES):
            line, column = top + down, left + across
            pixel = x + (top * shape[1] + left) * CHANNELS + (down * shape[1] + across) * CHANNELS
            if down < always_inside[0][0] or down >= always_inside[0][1]:
                pixel = tl.where((line >= 0) & (line < shape[0]), pixel, zeros)
            if across < always_inside[1][0] or across >= always_inside[1][1]:
                pixel = tl.where((column >= 0) & (column < shape[1]), pixel, zeros)
            inputs += (tl.load(pixel + channels),)
    for tap in tl.static_range(patch[0] * patch[1]):
        taps += (tl.load(weights + tap * CHANNELS + channels),)

    for across in tl.static_range(block[1]):
        for down in tl.static_range(block[0]):
            total = sums[across * block[0] + down]
            for tap_across in tl.static_range(patch[1]):
                for tap_down in tl.static_range(patch[0]):
                    value = inputs[(across * stride[1] + tap_across) * LINES + down * stride[0] + tap_down]
                    total += value.to(total.dtype) * taps[tap_down * patch[1] + tap_across].to(total.dtype)
            new_sums += (total,)
    return new_sums
