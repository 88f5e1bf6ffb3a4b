"""Packs an operand of bytes for a dot or a matrix instruction, which reads several neighbours along K as words.

The operand is first copied as any other is, which deals with its masks, conversions and periods. That copy is aligned
and dense, so a second one can put it in the instruction's order, often by whole words. The first copy has no
period, so here a *step* is the bytes along K that one instruction takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tritonrv.compiler.contraction.builder import ProductBuilder, Span
from tritonrv.compiler.contraction.operands import InPlace, Packed, Steps
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I8, I64, INTEGERS, DType, Shape
from tritonrv.compiler.transforms.scratch import new_buffer, strided_pointers
from tritonrv.machine.dot_instructions import DotInstruction


@dataclass(frozen=True)
class Words:
    """A packed operand. For each step, it has a step's bytes for each of some rows or columns, one after another."""

    base: Value
    steps: Span
    step_stride: int  # in bytes
    tile_stride: int = 0  # in a left operand: the bytes from one instruction's rows to the next one's


def steps_at_once(instruction: DotInstruction) -> int:
    """The steps that one load of the left operand serves. A scalar register holds two of a dot instruction's."""
    return 1 if instruction.is_matrix else I64.size // instruction.depth


def pack_left(original: InPlace, rows: Span, depth: Steps, instruction: DotInstruction) -> Words:
    """The last load is filled up with zeros, so it doesn't matter what the right operand holds there.

    The rows that fill up the last tile hold anything, since their sums are never read.
    """
    b, height, step_bytes = original.b, instruction.rows, instruction.depth
    by_rows, steps = Packed(original, rows, depth, "rows", I8), in_units(b, depth.elements, step_bytes)
    row_bytes, load_bytes = by_rows.own_stride, steps_at_once(instruction) * step_bytes
    missing_bytes = -depth.elements.size & (load_bytes - 1)

    def fill_last_load() -> None:
        missing = b.span(depth.elements.size, missing_bytes, load_bytes)
        start = b.apply("addptr", by_rows.base, missing.start.value, size=1)
        b.store(strided_pointers(b, start, (rows.length, missing.length), (row_bytes, 1)), b.const(0, I8))

    b.when(missing_bytes > 0, fill_last_load)
    if not instruction.is_matrix:
        return Words(by_rows.base, steps, step_bytes, row_bytes)
    words = Words(new_buffer(b, rows.limit * row_bytes), steps, height * step_bytes, height * row_bytes)
    shape = in_units(b, rows, height).length, height, steps.length
    from_strides, to_strides = (
        (words.tile_stride, row_bytes, step_bytes),
        (words.tile_stride, step_bytes, words.step_stride),
    )
    _copy_steps(b, shape, step_bytes, by_rows.base, from_strides, words.base, to_strides)
    return words


def pack_right(original: InPlace, panel: Span, depth: Steps, instruction: DotInstruction, along_k: bool) -> Words:
    """If it is read `along_k`, whole steps are transposed. Otherwise the bytes of each step are interleaved."""
    b, step_bytes = original.b, instruction.depth
    first_copy = Packed(original, panel, depth, "rows" if along_k else "panel", I8)
    steps = in_units(b, depth.elements, step_bytes)
    words = Words(new_buffer(b, panel.limit * depth.elements.limit), steps, panel.limit * step_bytes)
    if along_k:
        from_strides, to_strides = (first_copy.own_stride, step_bytes), (step_bytes, words.step_stride)
        _copy_steps(b, (panel.length, steps.length), step_bytes, first_copy.base, from_strides, words.base, to_strides)
    else:
        shape = steps.length, step_bytes, panel.length
        from_bytes, to_bytes = (words.step_stride, panel.limit, 1), (words.step_stride, 1, step_bytes)
        _copy(b, I8, shape, first_copy.base, from_bytes, words.base, to_bytes)
    return words


def in_units(b: ProductBuilder, span: Span, unit: int) -> Span:
    """The units of this many positions that cover the span, counted from 0. The span's limit is a multiple of it."""
    assert span.limit % unit == 0
    return b.span(b.number(0), (span.size + (unit - 1)) >> (unit.bit_length() - 1), span.limit // unit)


def _copy_steps(
    b: ProductBuilder, shape: Shape, step_bytes: int,
    source: Value, from_strides: Sequence[int], target: Value, to_strides: Sequence[int],
) -> None:  # fmt: skip
    """Each element of `shape` is a step's bytes, which move as the widest integers that there are."""
    piece = INTEGERS[min(8 * step_bytes, I64.bits)]
    pieces = step_bytes // piece.size
    _copy(b, piece, (pieces, *shape), source, (piece.size, *from_strides), target, (piece.size, *to_strides))


def _copy(
    b: ProductBuilder, dtype: DType, shape: Shape,
    source: Value, from_strides: Sequence[int], target: Value, to_strides: Sequence[int],
) -> None:  # fmt: skip
    tile = b.load(strided_pointers(b, source, shape, from_strides), dtype)
    b.store(strided_pointers(b, target, shape, to_strides), tile)
