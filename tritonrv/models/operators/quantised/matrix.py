"""A matrix of weights in fewer bits, and how one is rounded.

The integer formats hold what ggml's Q8_0 and Q4_0 hold: 32 neighbouring inputs of one output share an fp16 scale.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from tritonrv.models.operators.operator import Tensor, ceil_divide

BLOCK = 32
LARGEST_INT8 = 127  # Activations never take -128, so two of their products with int8 weights fit in 16 bits.
LEAST_INT4, LARGEST_INT4 = -8, 7
SMALLEST_EXTREME = 2.0**-112  # of a block of activations, so that 127 can still be divided by it

# The integers that the largest weight of a block is tried as. Q4_0 takes the first. Beyond it that weight is clipped,
# which makes the steps finer for the other 31.
_INT4_EXTREMES = (-8.0, -8.8, -8.4, -7.6, -7.2, -6.8)
_ROUNDED_AT_ONCE = 1 << 17  # So many weights stay in the host's cache.


@dataclass(frozen=True, eq=False)
class Quantised:
    """A weight is `(value - zero) * scale`. Each tensor has a row for each output."""

    values: Tensor  # fp16, or else int8 even if they fit in 4 bits
    bits: int
    scales: Tensor | None = None  # one for each group
    zeros: Tensor | None = None  # one for each group
    group: int = BLOCK  # the inputs that share a scale

    @property
    def block(self) -> int:
        """How many activations share a scale. A block never straddles two groups of weights."""
        return BLOCK if self.group >= self.values.shape[1] else math.gcd(self.group, BLOCK)

    def in_float(self) -> Tensor:
        def for_each_input(of_groups: Tensor) -> Tensor:
            return of_groups.float().repeat_interleave(self.group, 1)[:, : self.values.shape[1]]

        centred = self.values.float() if self.zeros is None else self.values - for_each_input(self.zeros)
        return centred if self.scales is None else centred * for_each_input(self.scales)

    def is_finite(self) -> bool:
        floats = self.values if self.scales is None else self.scales
        return bool(floats.isfinite().all())


def quantise(weights: Tensor, bits: int) -> Quantised:
    """`weights` has a row for each output. If a row is no multiple of the block, its last block is shorter."""
    if bits == 16:
        return Quantised(weights.half(), bits)
    outputs, depth = weights.shape
    values = torch.empty(outputs, depth, dtype=torch.int8)
    scales = torch.empty(outputs, ceil_divide(depth, BLOCK), dtype=torch.float16)
    rows_at_once = ceil_divide(_ROUNDED_AT_ONCE, depth)
    for first in range(0, outputs, rows_at_once):
        rows = slice(first, first + rows_at_once)
        blocks = _in_blocks(weights[rows], BLOCK)
        scale = _int8_scale(blocks) if bits == 8 else _int4_scale(blocks)
        values[rows], scales[rows] = _integers(blocks, scale, bits).flatten(1)[:, :depth], scale[..., 0]
    return Quantised(values, bits, scales)


def from_integers(integers: Tensor, scales: Tensor | None = None, zeros: Tensor | None = None) -> Quantised:
    """A matrix that someone else has rounded. Integers that all fit in 4 bits are stored in 4."""
    outputs, depth = integers.shape
    least, largest = integers.aminmax()
    bits = 4 if least >= LEAST_INT4 and largest <= LARGEST_INT4 else 8
    if scales is None:
        return Quantised(integers, bits, group=depth)

    def by_output(tensor: Tensor) -> Tensor:
        return tensor.reshape(min(tensor.numel(), outputs), -1).expand(outputs, -1)

    scales, zeros = by_output(scales), by_output(zeros) if zeros is not None and zeros.any() else None
    return Quantised(integers, bits, scales, zeros, depth // scales.shape[1])


def rounded_activations(x: Tensor, block: int) -> Tensor:
    """What a layer with 4-bit weights makes of its input: int8, with a scale for each block of its last axis."""
    blocks = _in_blocks(x, block)
    extreme = blocks.abs().amax(-1, keepdim=True).clamp(min=SMALLEST_EXTREME)
    factor = torch.full_like(extreme, LARGEST_INT8) / extreme
    integers = (blocks.double() * factor).round().float()  # The kernel rounds the exact product, and ties are common.
    return (integers * (extreme / LARGEST_INT8)).flatten(-2)[..., : x.shape[-1]]


def _in_blocks(x: Tensor, block: int) -> Tensor:
    return F.pad(x.float(), (0, -x.shape[-1] % block)).unflatten(-1, (-1, block))


def _integers(blocks: Tensor, scale: Tensor, bits: int) -> Tensor:
    least, largest = (LEAST_INT4, LARGEST_INT4) if bits == 4 else (-LARGEST_INT8, LARGEST_INT8)
    return (blocks / torch.where(scale == 0, 1, scale)).round_().clamp_(least, largest)


def _as_stored(scale: Tensor) -> Tensor:
    """The integers are chosen for the scale that the kernels will see, and not for the exact one."""
    return scale.half().float()


def _int8_scale(blocks: Tensor) -> Tensor:
    return _as_stored(blocks.abs().amax(-1, keepdim=True) / LARGEST_INT8)


def _int4_scale(blocks: Tensor) -> Tensor:
    """The best of a few scales, by the squared error. Q4_0's is among them, so no block comes out worse than there."""
    least, largest = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
    extreme = torch.where(-least > largest, least, largest)
    best = _as_stored(extreme / LEAST_INT4)
    least_error = _squared_error(blocks, _integers(blocks, best, bits=4), best)
    for integer_of_extreme in _INT4_EXTREMES:
        integers = _integers(blocks, extreme / integer_of_extreme, bits=4)
        fitted = _as_stored(_dot(blocks, integers) / _dot(integers, integers).clamp_(min=1))  # by least squares
        error = _squared_error(blocks, integers, fitted)
        best, least_error = torch.where(error < least_error, fitted, best), torch.fmin(error, least_error)
    return best


def _squared_error(blocks: Tensor, integers: Tensor, scale: Tensor) -> Tensor:
    difference = torch.addcmul(blocks, integers, scale, value=-1)
    return _dot(difference, difference)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)
