"""Rounds the input of a linear layer to int8 or fp16, with a scale for each block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, no_type_check

import torch
import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import Operator, Tensor, ceil_divide

_MOST_BLOCKS_AT_ONCE = 512


@dataclass(frozen=True)
class RoundActivations(Operator):
    """Takes x of [rows, depth]. Gives the rounded numbers, padded to whole blocks, and each block's scale and sum."""

    result_count: ClassVar[int] = 3
    block: int
    dtype: Any

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        (x,) = tensors
        rows, blocks = x.shape[0], ceil_divide(x.shape[1], self.block)
        return [
            x.new_empty(rows, blocks * self.block, dtype=self.dtype),
            x.new_empty(rows, blocks, dtype=torch.float32),
            x.new_empty(rows, blocks, dtype=torch.float32 if self.dtype.is_floating_point else torch.int16),
        ]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (x,), (rounded, scales, sums) = tensors, results
        rows, blocks = scales.shape
        at_once = min(blocks, _MOST_BLOCKS_AT_ONCE)
        arguments = {
            "x": x, "rounded": rounded, "scales": scales, "sums": sums, "strides": x.stride(),
            "DEPTH": x.shape[1], "BLOCK": self.block, "BLOCKS": blocks, "AT_ONCE": at_once,
        }  # fmt: skip
        yield Call(round_activations, (ceil_divide(blocks, at_once), rows, 1), arguments)


@no_type_check
@triton.jit
def round_activations(
    x, rounded, scales, sums, strides,
    DEPTH: tl.constexpr, BLOCK: tl.constexpr, BLOCKS: tl.constexpr, AT_ONCE: tl.constexpr,
):  # fmt: skip
    TO_INTEGERS: tl.constexpr = rounded.dtype.element_ty == tl.int8
    LARGEST: tl.constexpr = 127 if TO_INTEGERS else 8  # Then 32 products with int8 weights can't overflow fp16.
    SMALLEST_EXTREME: tl.constexpr = 0x07800000  # the bits of 2^-112, by which 127 can still be divided
    ROUNDER: tl.constexpr = 12582912.0  # Once 1.5 * 2^23 is added to a float, its low bits are the nearest integer.

    row, block = tl.program_id(1), tl.arange(0, AT_ONCE)
    if BLOCKS > AT_ONCE:
        block += tl.program_id(0) * AT_ONCE
    k = block[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    numbers = tl.load(x + row * strides[0] + k * strides[1], k < DEPTH, other=0).to(tl.float32)

    # The magnitudes are compared as bits. A NaN is then the largest, and so it reaches the layer's result by the scale.
    extreme_bits = tl.max(numbers.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 1)
    extreme = tl.maximum(extreme_bits, SMALLEST_EXTREME).to(tl.float32, bitcast=True)
    scaled = numbers * (LARGEST / extreme)[:, None]
    if TO_INTEGERS:
        scaled = (scaled + ROUNDER).to(tl.int32, bitcast=True)

    tl.store(rounded + row * BLOCKS * BLOCK + k, scaled, block[:, None] < BLOCKS)
    tl.store(scales + row * BLOCKS + block, extreme * (1 / LARGEST), block < BLOCKS)
    tl.store(sums + row * BLOCKS + block, tl.sum(scaled, 1), block < BLOCKS)
