"""A product with int8 or int4 weights, on a core that has a dot or a matrix instruction.

It is `blockwise.py` with other sums: the instruction adds each block of K exactly, in 32 bits. The lanes of a vector of
sums are used in one of three ways.

- With a dot instruction, each lane is a column, and each row has a vector of its own.
- With a matrix instruction and many rows, the lanes are *tiles*: a few rows for each of a few columns.
- With a matrix instruction and a single row, most of a tile would be idle. So each lane is a column again. A step along
  K then takes several instructions, each for one *share* of the columns. Its left operand is zero but for one row,
  which picks the lanes that it adds to.

`layout.py` packs the weights for all three, and `tiles.py` lays out the other operands of a matrix instruction. In
every kernel, `SIDE` and `STEP` are the instruction's rows and its depth.
"""

from typing import no_type_check

import triton
import triton.language as tl

from tritonrv.models.operators.epilogue import first_sums
from tritonrv.models.operators.quantised.blockwise import finish, scaled
from tritonrv.models.operators.quantised.tiles import column_in_panel
from tritonrv.plugin.language.packed_dot import packed_dot

# A sum that starts from the bits of one of these floats is still that float's bits, with the sum in its mantissa. A
# subtraction then converts it exactly. The second has four bits after the point, so it divides by 16 as well.
_WHOLE, _WHOLE_BITS = tl.constexpr(1.5 * 2**23), tl.constexpr(0x4B400000)
_SIXTEENTHS, _SIXTEENTHS_BITS = tl.constexpr(1.5 * 2**19), tl.constexpr(0x49400000)


@no_type_check
@triton.jit
def product_by_columns(
    rounded, values, scales, zeros, out, bias, residual, activation, residual_strides, first_row, first_column,
    COLUMNS: tl.constexpr, DEPTH: tl.constexpr, GROUP: tl.constexpr, GROUPS: tl.constexpr,
    BLOCK: tl.constexpr, BITS: tl.constexpr, PANEL: tl.constexpr, ROWS: tl.constexpr,
    INSTRUCTION: tl.constexpr, SIDE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """A program takes `ROWS` rows through one panel."""
    LANES: tl.constexpr = PANEL * BITS // 8
    BLOCKS: tl.constexpr = (DEPTH + BLOCK - 1) // BLOCK
    COUNT: tl.constexpr = BLOCK // STEP * SIDE  # the instructions for each vector in a block
    WORD: tl.constexpr = tl.int32 if SIDE == 1 else tl.int16
    number, lane = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]
    row, first_column = first_row + number, first_column + tl.program_id(1) * PANEL
    column = first_column + lane
    x_rounded, x_scales, x_sums = rounded
    x_rounded += row * (BLOCKS * BLOCK) if SIDE == 1 else number * (SIDE * (BLOCKS * BLOCK + STEP))
    x = x_rounded.to(tl.pointer_type(WORD)) + tl.arange(0, SIDE * SIDE)[None, :]
    weights = (values + first_column // (PANEL // LANES) * (BLOCKS * BLOCK)).to(tl.pointer_type(WORD)) + lane

    low = first_sums(out, bias, column, column < COLUMNS, (ROWS, LANES)).to(tl.float32)
    if BITS == 4:
        high = first_sums(out, bias, column + LANES, column + LANES < COLUMNS, (ROWS, LANES)).to(tl.float32)
    for block in range(BLOCKS):
        x_scale, x_sum = tl.load(x_scales + row * BLOCKS + block), tl.load(x_sums + row * BLOCKS + block)
        left, right = x + block * (COUNT * SIDE), weights + block * (COUNT * LANES)
        sums, high_sums = _two_sums(left, right, x_sum.to(tl.int32), COUNT, SIDE, LANES, 0, BITS, INSTRUCTION)
        group = first_column * GROUPS + lane + (0 if GROUPS == 1 else block // (GROUP // BLOCK) * PANEL)
        low += scaled(sums, x_scale, x_sum, scales, zeros, group)
        if BITS == 4:  # A panel of bytes is a single vector, and its second sums are dropped as dead code.
            high += scaled(high_sums, x_scale, x_sum, scales, zeros, group + LANES)

    finish(low, out, row, column, True, residual, residual_strides, activation, COLUMNS)
    if BITS == 4:
        finish(high, out, row, column + LANES, True, residual, residual_strides, activation, COLUMNS)


@no_type_check
@triton.jit
def product_by_tiles(
    rounded, values, scales, zeros, out, bias, residual, activation, residual_strides, rows, first_column,
    COLUMNS: tl.constexpr, DEPTH: tl.constexpr, GROUP: tl.constexpr, GROUPS: tl.constexpr,
    BLOCK: tl.constexpr, BITS: tl.constexpr, PANEL: tl.constexpr, ROWS: tl.constexpr,
    INSTRUCTION: tl.constexpr, SIDE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """A program takes `ROWS` rows through one *part* of a panel, which is two tiles' worth of its columns.

    The scales, the zeros and the sums of the activations have all been repeated, so that each lane has its own.
    """
    LANES: tl.constexpr = SIDE * SIDE
    PARTS: tl.constexpr = PANEL // (2 * SIDE)
    PART_WORDS: tl.constexpr = LANES * BITS // 4  # in each step
    BLOCKS: tl.constexpr = (DEPTH + BLOCK - 1) // BLOCK
    COUNT: tl.constexpr = BLOCK // STEP
    SHAPE: tl.constexpr = (ROWS // SIDE, LANES)
    band, lane = tl.program_id(0) * SHAPE[0] + tl.arange(0, SHAPE[0])[:, None], tl.arange(0, LANES)[None, :]
    part, first_column = tl.program_id(1) % PARTS, first_column + tl.program_id(1) // PARTS * PANEL
    row = band * SIDE + lane % SIDE
    column = first_column + column_in_panel(part, 0, lane // SIDE, BITS, PANEL, SIDE)
    second_column = first_column + column_in_panel(part, 1, lane // SIDE, BITS, PANEL, SIDE)
    x_bands, x_scales, x_sums = rounded
    x = (x_bands + band * (SIDE * (BLOCKS * BLOCK + STEP))).to(tl.pointer_type(tl.int16)) + lane
    values += first_column // (8 // BITS) * (BLOCKS * BLOCK)
    weights = values.to(tl.pointer_type(tl.int16)) + part * PART_WORDS + lane

    first = first_sums(out, bias, column, column < COLUMNS, SHAPE).to(tl.float32)
    second = first_sums(out, bias, second_column, second_column < COLUMNS, SHAPE).to(tl.float32)
    for block in range(BLOCKS):
        of_block = (band * BLOCKS + block) * LANES + lane
        x_scale, x_sum = tl.load(x_scales + of_block), tl.load(x_sums + of_block)
        left, right = x + block * (COUNT * LANES), weights + block * (COUNT * PARTS * PART_WORDS)
        sums, second_sums = _two_sums(left, right, x_sum, COUNT, LANES, PARTS * PART_WORDS, LANES, BITS, INSTRUCTION)
        in_part = part * GROUPS + (0 if GROUPS == 1 else block // (GROUP // BLOCK))
        group = first_column * (SIDE * GROUPS) + in_part * (2 * LANES) + lane
        first += scaled(sums, x_scale, x_sum, scales, zeros, group)
        second += scaled(second_sums, x_scale, x_sum, scales, zeros, group + LANES)

    finish(first, out, row, column, row < rows, residual, residual_strides, activation, COLUMNS)
    finish(second, out, row, second_column, row < rows, residual, residual_strides, activation, COLUMNS)


@no_type_check
@triton.jit
def _two_sums(
    x, weights, x_sum, COUNT: tl.constexpr, X_STRIDE: tl.constexpr, STRIDE: tl.constexpr, APART: tl.constexpr,
    BITS: tl.constexpr, INSTRUCTION: tl.constexpr,
):  # fmt: skip
    """One block's sums in fp32, for the low and the high nibbles, or else for two vectors of bytes `APART` words apart.

    A byte of nibbles is `16 * high + low + 8`, so the sum for the low ones follows from those for the bytes and for the
    high ones. No sum is over 32 * 127 * 128, so each fits the mantissa.
    """
    SHAPE: tl.constexpr = (x.shape[0], weights.shape[1])
    if BITS == 4:
        first = tl.broadcast_to((_WHOLE_BITS + _SIXTEENTHS_BITS - 2**32) - 8 * x_sum, SHAPE)
        second = tl.full(SHAPE, _SIXTEENTHS_BITS, tl.int32)
    else:
        first, second = tl.full(SHAPE, _WHOLE_BITS, tl.int32), tl.full(SHAPE, _WHOLE_BITS, tl.int32)
    for number in range(COUNT):
        left, right = tl.load(x + number * X_STRIDE), tl.load(weights + number * STRIDE)
        if BITS == 4:
            second_right = right & tl.full((), ~0x0F0F0F0F, tl.int32).to(right.dtype)
        else:
            second_right = tl.load(weights + number * STRIDE + APART)
        first = packed_dot(left, right, first, INSTRUCTION)
        second = packed_dot(left, second_right, second, INSTRUCTION)
    if BITS == 4:
        first -= second
    first, second = first.to(tl.float32, bitcast=True), second.to(tl.float32, bitcast=True)
    return first - _WHOLE, second - (_SIXTEENTHS if BITS == 4 else _WHOLE)
