"""Rotary position embedding: each element in the first half of a row turns together with its like in the second."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import no_type_check

import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import (
    MOST_TILE_ELEMENTS,
    Operator,
    Tensor,
    block_length,
    ceil_divide,
    with_four_axes,
)

_MOST_HEADS = 32  # in a block
LONGEST_ROW = 2 * MOST_TILE_ELEMENTS // _MOST_HEADS


@dataclass(frozen=True)
class Rotation(Operator):
    """Takes x, the cosines and the sines, which broadcast to x. That is [batch, heads, positions, features]."""

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        return [tensors[0].new_empty(tensors[0].shape)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (x, cosines, sines), (out,) = tensors, results
        x, cosines, sines, out = (with_four_axes(each.expand(x.shape)) for each in (x, cosines, sines, out))
        batch, heads, positions, features = x.shape
        block = block_length(heads, _MOST_HEADS)
        arguments = {
            "x": x, "cosines": cosines, "sines": sines, "out": out, "x_strides": x.stride(),
            "cosine_strides": cosines.stride(), "sine_strides": sines.stride(), "out_strides": out.stride(),
            "heads": heads, "HALF": features // 2, "BLOCK_HEADS": block,
        }  # fmt: skip
        yield Call(rotation, (ceil_divide(heads, block), positions, batch), arguments)


def rotate(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Return `x * cosines + cat([-second half of x, first half of x]) * sines`, for an x of up to four axes."""
    return Rotation()(x, cosines, sines)


@no_type_check
@triton.jit
def rotation(
    x, cosines, sines, out, x_strides, cosine_strides, sine_strides, out_strides, heads,
    HALF: tl.constexpr, BLOCK_HEADS: tl.constexpr,
):  # fmt: skip
    """A program takes a block of heads at one position."""
    head = tl.program_id(0) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)[:, None]
    feature, exists = tl.arange(0, HALF)[None, :], head < heads
    first, second = _halves(x, x_strides, head, feature, exists, HALF)
    first_cosines, second_cosines = _halves(cosines, cosine_strides, head, feature, exists, HALF)
    first_sines, second_sines = _halves(sines, sine_strides, head, feature, exists, HALF)
    tl.store(_at(out, out_strides, head, feature), first * first_cosines - second * first_sines, exists)
    tl.store(_at(out, out_strides, head, HALF + feature), second * second_cosines + first * second_sines, exists)


@no_type_check
@triton.jit
def _halves(tensor, strides, head, feature, exists, HALF: tl.constexpr):
    first = tl.load(_at(tensor, strides, head, feature), exists)
    second = tl.load(_at(tensor, strides, head, HALF + feature), exists)
    return first.to(tl.float32), second.to(tl.float32)


@no_type_check
@triton.jit
def _at(tensor, strides, head, feature):
    position, batch = tl.program_id(1), tl.program_id(2)
    return tensor + batch * strides[0] + head * strides[1] + position * strides[2] + feature * strides[3]
