"""torch's convolution of one or two axes, in terms of our three operators.

A layer is packed and applied in two steps, so that a compiled model can do the first ahead of time.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tritonrv.models.operators import panels
from tritonrv.models.operators.convolution import Convolution, Pair, Window
from tritonrv.models.operators.copying import NO_BORDER, Border, dense
from tritonrv.models.operators.depthwise import Depthwise
from tritonrv.models.operators.epilogue import Epilogue
from tritonrv.models.operators.matmul import Matmul
from tritonrv.models.operators.operator import FLOATS, Length, Tensor, ceil_divide


@dataclass(frozen=True)
class ConvolutionLayer:
    """It takes and gives images of [images, channels, height, width], in any layout. One axis is a single line."""

    window: Window
    border: Border
    channels: int
    filters: int
    groups: int
    packed_width: int
    epilogue: Epilogue = field(default_factory=Epilogue)
    channels_first: bool = False  # The result is wanted in that layout, which a pointwise layer can give for nothing.

    @property
    def is_depthwise(self) -> bool:
        return self.channels == self.filters == self.groups > 1

    @property
    def takes_residual(self) -> bool:
        return not self.is_depthwise

    def pack(self, weight: Tensor) -> Tensor:
        if self.is_depthwise:
            return Depthwise.pack(weight)
        by_group = weight.reshape(self.groups, self.filters // self.groups, self.channels // self.groups, -1)
        return panels.pack(by_group.mT, self.packed_width)

    def pack_bias(self, bias: Tensor) -> Tensor:
        return bias.contiguous()

    def apply(self, x: Tensor, packed: Tensor, *extras: Tensor) -> Tensor:
        """`extras` are the bias and the residual, as far as the epilogue has them."""
        image = _channels_last(x)
        bias = extras[:1] if self.epilogue.has_bias else ()
        residual = [_channels_last(extras[-1])] if self.epilogue.has_residual else []
        if self.is_depthwise:
            result = Depthwise(self.window, self.border, self.epilogue)(dense(image), packed, *bias)
        elif self.window.size == self.window.stride == (1, 1) and self.groups == 1 and self.border == NO_BORDER:
            product = Matmul(self.epilogue, self.packed_width, self.filters, self.channels_first)
            as_rows = [each.flatten(1, 2) for each in (image, *residual)]
            if not self.channels_first and all(statically_known_true(each.stride(2) == 1) for each in as_rows):
                as_rows = [each.flatten(0, 1)[None] for each in as_rows]  # then the images share one product
            result = product(as_rows[0], packed, *bias, *as_rows[1:]).reshape(*image.shape[:3], self.filters)
        else:
            operator = Convolution(self.window, self.filters, self.groups, self.packed_width, self.epilogue)
            result = operator(dense(image, self.border), packed, *bias, *map(dense, residual))
        result = result.permute(0, 3, 1, 2)
        return result.squeeze(2) if x.dim() == 3 else result


@dataclass(frozen=True)
class TransposedConvolutionLayer:
    """A transposed convolution is an ordinary one for each *phase*, which is a pixel's position modulo the stride.

    The phases are computed together, as further filters, and are then interleaved.
    """

    window: Window
    padding: Pair  # is cut from each side of the result,
    output_padding: Pair  # and this is put back at its ends
    channels: int
    filters: int
    groups: int
    packed_width: int
    epilogue: Epilogue = field(default_factory=Epilogue)
    channels_first: bool = False
    takes_residual = False

    @property
    def _reach(self) -> Pair:
        (lines, taps), (line_gap, gap) = self.window.size, self.window.dilation
        return (lines - 1) * line_gap + 1, (taps - 1) * gap + 1

    @property
    def _of_phases(self) -> ConvolutionLayer:
        down, across = self.window.stride
        lines, taps = ceil_divide(self._reach[0], down), ceil_divide(self._reach[1], across)
        more_lines, more_pixels = (
            ceil_divide(max(extra - cut, 0), step)
            for extra, cut, step in zip(self.output_padding, self.padding, self.window.stride, strict=True)
        )
        border = taps - 1, taps - 1 + more_pixels, lines - 1, lines - 1 + more_lines
        window, filters = Window((lines, taps), (1, 1), (1, 1)), self.filters * down * across
        return ConvolutionLayer(window, border, self.channels, filters, self.groups, self.packed_width, self.epilogue)

    def pack(self, weight: Tensor) -> Tensor:
        """The weight is [channels, filters of a group, lines, taps]. The gaps of a dilation become zeros."""
        lines, taps = self._of_phases.window.size
        (down, across), (line_gap, gap) = self.window.stride, self.window.dilation
        weight = weight.reshape(self.groups, self.channels // self.groups, -1, *self.window.size)
        spread = F.pad(weight[..., :, None, :, None], (0, gap - 1, 0, 0, 0, line_gap - 1)).flatten(-2).flatten(-3, -2)
        whole = F.pad(spread, (0, taps * across - spread.shape[-1], 0, lines * down - spread.shape[-2]))
        by_phase = whole.unflatten(-1, (taps, across)).unflatten(-3, (lines, down)).flip(3, 5)
        # From [group, channel, filter, line, phase down, tap, phase across] to an ordinary convolution's weight.
        return self._of_phases.pack(by_phase.permute(0, 4, 6, 2, 1, 3, 5).flatten(0, 3))

    def pack_bias(self, bias: Tensor) -> Tensor:
        down, across = self.window.stride
        return bias.reshape(self.groups, 1, -1).expand(-1, down * across, -1).flatten().contiguous()

    def apply(self, x: Tensor, packed: Tensor, *extras: Tensor) -> Tensor:
        image = x.unsqueeze(2) if x.dim() == 3 else x
        phases = _channels_last(self._of_phases.apply(image, packed, *extras))
        (images, lines, pixels, _), (down, across) = phases.shape, self.window.stride
        by_phase = phases.reshape(images, lines, pixels, self.groups, down, across, -1)
        result = by_phase.permute(0, 1, 4, 2, 5, 3, 6).reshape(images, lines * down, pixels * across, self.filters)
        for axis in (0, 1):
            uncut: Length = (image.shape[2 + axis] - 1) * self.window.stride[axis] + self._reach[axis]
            result = result.narrow(
                1 + axis, self.padding[axis], uncut - 2 * self.padding[axis] + self.output_padding[axis]
            )
        result = result.permute(0, 3, 1, 2)
        return result.squeeze(2) if x.dim() == 3 else result


AnyConvolutionLayer = ConvolutionLayer | TransposedConvolutionLayer


def convolution_layer(
    weight: Tensor, stride: Any, padding: Any, dilation: Any, transposed: bool, output_padding: Any, groups: int,
    *, packed_width: int,
) -> AnyConvolutionLayer | None:  # fmt: skip
    """The layer for the arguments of `aten.convolution`, or None if we have no kernel for them."""
    axes = weight.dim() - 2
    if axes not in (1, 2) or weight.dtype not in FLOATS or not weight.numel():
        return None

    def pair(lengths: Any, for_one_line: int) -> Pair:
        return (int(lengths[0]) if axes == 2 else for_one_line), int(lengths[-1])

    window = Window(pair(weight.shape[2:], 1), pair(stride, 1), pair(dilation, 1))
    (lines, pixels), first, second = pair(padding, 0), int(weight.shape[0]), int(weight.shape[1]) * int(groups)
    if transposed:
        paddings = (lines, pixels), pair(output_padding, 0)
        return TransposedConvolutionLayer(window, *paddings, first, second, int(groups), packed_width)
    return ConvolutionLayer(window, (pixels, pixels, lines, lines), second, first, int(groups), packed_width)


def convolve(layer: AnyConvolutionLayer, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Pack and apply in one go. The result has the layout that torch would give it."""
    layer = replace(layer, epilogue=Epilogue(has_bias=bias is not None))
    result = layer.apply(x, layer.pack(weight), *([] if bias is None else [layer.pack_bias(bias)]))
    is_channels_last = torch.channels_last in map(torch._prims_common.suggest_memory_format, (x, weight))
    return result.contiguous(memory_format=torch.channels_last if is_channels_last else torch.contiguous_format)


def _channels_last(x: Tensor) -> Tensor:
    return (x.unsqueeze(2) if x.dim() == 3 else x).permute(0, 2, 3, 1)
