"""A product with int8 or int4 weights. Vectors run along the columns, and the sums stay narrow.

Each block of K is summed in 16 bits, at half the cost of a multiply-add in fp32. That sum is then multiplied by the
scales of the activations and of the weights, and added to an fp32 total.
"""

from typing import no_type_check

import triton
import triton.language as tl

from tritonrv.models.operators.epilogue import activate, first_sums


@no_type_check
@triton.jit
def blockwise_product(
    rounded, values, scales, zeros, out, bias, residual, activation, residual_strides, first_row, first_column,
    COLUMNS: tl.constexpr, DEPTH: tl.constexpr, GROUP: tl.constexpr, GROUPS: tl.constexpr,
    BLOCK: tl.constexpr, BITS: tl.constexpr, PANEL: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """A program takes `ROWS` rows through one panel. Rows share the work of loading and unpacking a weight."""
    row = first_row + tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    first_column += tl.program_id(1) * PANEL
    LANES: tl.constexpr = PANEL * BITS // 8
    BLOCKS: tl.constexpr = (DEPTH + BLOCK - 1) // BLOCK
    lane = tl.arange(0, LANES)[None, :]
    column = first_column + lane
    x_rounded, x_scales, x_sums = rounded
    x_rounded += row * (BLOCKS * BLOCK)
    values += first_column // (PANEL // LANES) * DEPTH + lane

    low = first_sums(out, bias, column, column < COLUMNS, (ROWS, LANES)).to(tl.float32)
    if BITS == 4:
        high = first_sums(out, bias, column + LANES, column + LANES < COLUMNS, (ROWS, LANES)).to(tl.float32)
    for block in range(BLOCKS):
        x, weights = x_rounded + block * BLOCK, values + block * (BLOCK * LANES)
        x_scale, x_sum = tl.load(x_scales + row * BLOCKS + block), tl.load(x_sums + row * BLOCKS + block)
        group = first_column * GROUPS + lane + (0 if GROUPS == 1 else block // (GROUP // BLOCK) * PANEL)
        if BITS == 4:
            low_sums, high_sums = _sums_of_nibbles(x, x_sum, weights, BLOCK, ROWS, LANES)
            low += scaled(low_sums, x_scale, x_sum, scales, zeros, group)
            high += scaled(high_sums, x_scale, x_sum, scales, zeros, group + LANES)
        elif x.dtype.element_ty == tl.float16:
            low += scaled(_sums_in_fp16(x, weights, BLOCK, ROWS, LANES), x_scale, x_sum, scales, zeros, group)
        else:
            low += scaled(_sums_of_bytes(x, weights, BLOCK, ROWS, LANES), x_scale, x_sum, scales, zeros, group)

    finish(low, out, row, column, True, residual, residual_strides, activation, COLUMNS)
    if BITS == 4:
        finish(high, out, row, column + LANES, True, residual, residual_strides, activation, COLUMNS)


@no_type_check
@triton.jit
def _sums_in_fp16(x, weights, BLOCK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr):
    """The roundings of 32 additions come to a sixth of the error that rounding the activations to int8 would make."""
    sums = tl.zeros((ROWS, LANES), tl.float16)
    for k in range(BLOCK):
        sums = tl.fma(tl.load(x + k), tl.load(weights + k * LANES).to(tl.float16), sums)
    return sums


@no_type_check
@triton.jit
def _sums_of_bytes(x, weights, BLOCK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr):
    """This is for a core with no fp16 arithmetic. Two products fit in 16 bits, so every second addition needs 32."""
    sums = tl.zeros((ROWS, LANES), tl.int32)
    for k in range(0, BLOCK, 2):
        first = tl.load(x + k).to(tl.int16) * tl.load(weights + k * LANES)
        second = tl.load(x + k + 1).to(tl.int16) * tl.load(weights + k * LANES + LANES)
        sums += first + second
    return sums


@no_type_check
@triton.jit
def _sums_of_nibbles(x, x_sum, weights, BLOCK: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr):
    """A byte is `16 * high + low + 8`, so the sum for the low nibbles follows from those for the bytes and the high.

    The sum for the bytes wraps. That does no harm, as the two that are wanted are at most 32 * 127 * 8, which fits.
    """
    of_bytes = tl.broadcast_to(x_sum * -8, (ROWS, LANES))
    of_high = tl.zeros((ROWS, LANES), tl.int16)
    for k in range(BLOCK):
        activation, both = tl.load(x + k).to(tl.int16), tl.load(weights + k * LANES)
        of_bytes += activation * both
        of_high += activation * (both >> 4)
    return of_bytes + of_high * -16, of_high


@no_type_check
@triton.jit
def scaled(sums, x_scale, x_sum, scales, zeros, group):
    sums = sums.to(tl.float32)
    if zeros is not None:
        sums -= x_sum.to(tl.float32) * tl.load(zeros + group).to(tl.float32)
    if scales is not None:
        sums *= tl.load(scales + group).to(tl.float32)
    return sums * x_scale


@no_type_check
@triton.jit
def finish(sums, out, row, column, is_a_row, residual, residual_strides, activation, COLUMNS: tl.constexpr):
    inside = (column < COLUMNS) & is_a_row
    if residual is not None:
        sums += tl.load(residual + row * residual_strides[0] + column * residual_strides[1], inside)
    tl.store(out + row * COLUMNS + column, activate(sums, activation), inside)
