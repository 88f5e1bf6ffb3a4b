"""A convolution as a matrix product. Its rows are the result's pixels, and K runs over the taps and the channels.

The image has its border already, so each patch is a few contiguous runs, which are read where they lie.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, no_type_check

import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.epilogue import Epilogue, activate, first_sums
from tritonrv.models.operators.matmul import block_of_rows
from tritonrv.models.operators.operator import Length, Operator, Tensor, ceil_divide, most
from tritonrv.models.operators.panels import panels_of

Pair = tuple[int, int]  # for the height, and for the width

_LONGEST_RUN = 48  # A block along K is whole runs, and this many steps of a full panel stay in L1.
_SHORTEST_LINE = 28  # A line this long uses each weight often enough to be a product of its own,
_PANEL_SHARE_OF_L2 = 0.6  # if the panel also stays in L2 from one line to the next.
_MOST_BLOCK_PIXELS = 896


@dataclass(frozen=True)
class Window:
    """Where the taps of a filter lie in the image."""

    size: Pair
    stride: Pair
    dilation: Pair

    def result_lengths(self, height: Length, width: Length) -> tuple[Length, Length]:
        """For an image of this size, with its border."""
        axes = zip((height, width), self.size, self.stride, self.dilation, strict=True)
        lines, pixels = ((length - (taps - 1) * gap - 1) // step + 1 for length, taps, step, gap in axes)
        return lines, pixels


@dataclass(frozen=True)
class Convolution(Operator):
    """Takes images of [images, height, width, channels], then the packed weights, then what the epilogue needs."""

    needs_dense_tensors: ClassVar[bool] = True

    window: Window
    filters: int
    groups: int
    packed_width: int
    epilogue: Epilogue

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        images, height, width, _ = tensors[0].shape
        return [tensors[0].new_empty(images, *self.window.result_lengths(height, width), self.filters)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (x, weights, *extras), (out,), window = tensors, results, self.window
        (images, height, width, all_channels), (_, out_height, out_width, _) = x.shape, out.shape
        channels, filters = all_channels // self.groups, self.filters // self.groups
        depth, pixels = window.size[0] * window.size[1] * channels, images * out_height * out_width
        taps_touch = self.groups == 1 and window.dilation[1] == 1
        contiguous = channels * window.size[1] if taps_touch else channels
        run = max(length for length in range(1, _LONGEST_RUN + 1) if contiguous % length == 0)

        for panels in panels_of(self.groups, depth, filters, self.packed_width):
            stays_in_l2 = depth * panels.width * x.element_size() <= _PANEL_SHARE_OF_L2 * target.caches.l2.size
            by_lines = most(images * out_height) == 1 or (most(out_width) >= _SHORTEST_LINE and stays_in_l2)
            if not by_lines:
                block = block_of_rows(pixels)
            else:
                block = block_of_rows(out_width) if most(out_height) == 1 else min(most(out_width), _MOST_BLOCK_PIXELS)
            arguments = {
                "x": x, "weights": weights, "out": out, **self.epilogue.arguments(extras),
                "shape": (images, height, width), "out_shape": (out_height, out_width),
                "size": window.size, "stride": window.stride, "dilation": window.dilation,
                "first_filter": panels.first_column, "first_weight": panels.first_weight,
                "GROUPS": self.groups, "CHANNELS": channels, "FILTERS": filters, "PANELS": panels.number,
                "BY_LINES": by_lines, "BLOCK_PIXELS": block, "PANEL": panels.width, "RUN": run,
            }  # fmt: skip
            blocks = (
                (ceil_divide(out_width, block), images * out_height) if by_lines else (ceil_divide(pixels, block), 1)
            )
            all_panels = self.groups * panels.number
            multiply_adds = pixels * depth * all_panels * panels.width
            yield Call(
                convolution,
                (blocks[0], blocks[1], all_panels),
                arguments,
                multiply_adds,
                continues=panels.first_column > 0,
            )


@no_type_check
@triton.jit
def convolution(
    x, weights, out, bias, residual, activation, shape, out_shape, size, stride, dilation, first_filter, first_weight,
    GROUPS: tl.constexpr, CHANNELS: tl.constexpr, FILTERS: tl.constexpr, PANELS: tl.constexpr,
    BY_LINES: tl.constexpr, BLOCK_PIXELS: tl.constexpr, PANEL: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    """`CHANNELS`, `FILTERS` and `PANELS` are those of one group.

    With `BY_LINES` a program's pixels are in one line, so their patches are evenly spaced, which is cheaper.
    """
    images, height, width = shape
    out_height, out_width = out_shape
    position = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    if BY_LINES:
        line, column = tl.program_id(1), position
        pixel, inside = line * out_width + column, column < out_width
    else:
        line, column = position // out_width, position % out_width
        pixel, inside = position, position < images * out_height * out_width
    first_line = line * stride[0] + line // out_height * (
        height - out_height * stride[0]
    )  # counted over all the images

    panel, in_panel = tl.program_id(2), tl.arange(0, PANEL)[None, :]
    group = panel // PANELS
    filters = group * FILTERS + first_filter + panel % PANELS * PANEL + in_panel
    PIXEL: tl.constexpr = GROUPS * CHANNELS
    LINE_OF_TAPS: tl.constexpr = size[1] * CHANNELS
    DEPTH: tl.constexpr = size[0] * LINE_OF_TAPS
    patches = x + (first_line * width + column * stride[1]) * PIXEL + group * CHANNELS
    weights += first_weight + panel * (DEPTH * PANEL) + in_panel

    sums, k = first_sums(out, bias, filters, None, (BLOCK_PIXELS, PANEL)), tl.arange(0, RUN)
    for start in range(0, DEPTH, RUN):
        in_line = start % LINE_OF_TAPS
        offset = start // LINE_OF_TAPS * dilation[0] * width * PIXEL + in_line
        offset += in_line // CHANNELS * (dilation[1] * PIXEL - CHANNELS)  # for the gaps between taps, if any
        patch_block = tl.load(patches + offset + k[None, :], inside, other=0)
        sums = tl.dot(patch_block, tl.load(weights + (start + k[:, None]) * PANEL), sums, out_dtype=sums.dtype)

    offsets = pixel * (GROUPS * FILTERS) + filters
    if residual is not None:
        sums += tl.load(residual + offsets, inside)
    tl.store(out + offsets, activate(sums, activation), inside)
