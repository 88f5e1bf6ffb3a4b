"""Lays out the activations and the scales for a matrix instruction, whose left operand is a step of several rows.

The rows are taken in tall blocks, and a few that are left over one by one. A *band* holds as many rows as the
instruction takes: the first step along K of each row, then the second step of each, and so on. The scales of both
operands are repeated, so that each lane of a tile of sums finds its own.

A single row gets a band to itself, as the last row among zeros. A left operand that is read from one row further on
then has it one row higher. With four rows, and with `a` and `b` for the row's first two steps:

    the band          0 0 0 a 0 0 0 b 0 0 0 0
    instruction 0     0 0 0 a                     adds to lane 3 of every four, so it takes the columns 3, 7, ...
    instruction 1       0 0 a 0                   adds to lane 2, and takes the columns 2, 6, ...
    instruction 3           a 0 0 0
    instruction 4             0 0 0 b             starts the next step

The last instructions read past the last step, so each band ends with a step of zeros.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, no_type_check

import torch
import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import Length, Tensor, ceil_divide, most
from tritonrv.models.operators.quantised.activations import RoundActivations

_BANDS_IN_A_TALL_BLOCK = 2  # With two tiles' worth of columns, their sums and totals take half the registers.
_MOST_STEPS_AT_ONCE = 4096


@dataclass(frozen=True)
class TiledActivations(RoundActivations):
    """It adds four results: the bands of the single rows, and the bands, scales and sums of the tall blocks."""

    result_count: ClassVar[int] = 7
    side: int  # the instruction's rows
    step: int  # and its depth

    @property
    def height(self) -> int:
        return _BANDS_IN_A_TALL_BLOCK * self.side

    def split(self, rows: Length) -> tuple[Length, Length]:
        """The tall blocks and the single rows. A block that is over half full costs less than its rows one by one."""
        if most(rows) <= self.height // 2:
            return 0, rows
        tall_blocks = (rows + (self.height // 2 - 1)) // self.height
        return tall_blocks, torch.sym_max(rows - tall_blocks * self.height, 0)

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        rounded, scales, sums = super().results(*tensors)
        (rows, depth), blocks = rounded.shape, scales.shape[1]
        band_bytes = self.side * (depth + self.step)
        tall_bands = self.split(most(rows))[0] * _BANDS_IN_A_TALL_BLOCK
        return [
            rounded, scales, sums,
            rounded.new_empty(min(most(rows), self.height // 2), band_bytes),
            rounded.new_empty(tall_bands, band_bytes),
            scales.new_empty(tall_bands, blocks, self.side, self.side),
            sums.new_empty(tall_bands, blocks, self.side, self.side, dtype=torch.int32),
        ]  # fmt: skip

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        rounded, scales, sums, single_bands, tall_bands, tall_scales, tall_sums = results
        yield from super().calls(target, [rounded, scales, sums], *tensors)
        (rows, depth), (tall_blocks, single_rows) = rounded.shape, self.split(rounded.shape[0])
        steps = depth // self.step + 1
        at_once = min(steps, _MOST_STEPS_AT_ONCE)
        common = {"rounded": rounded, "rows": rows, "DEPTH": depth, "SIDE": self.side, "STEP": self.step}
        if most(tall_blocks):
            bands = tall_blocks * _BANDS_IN_A_TALL_BLOCK
            own = {"bands": tall_bands, "first_row": 0, "ROWS": self.side, "AT_ONCE": at_once}
            yield Call(fill_bands, (ceil_divide(steps, at_once), bands, 1), common | own)
            own = {"scales": scales, "sums": sums, "tall_scales": tall_scales, "tall_sums": tall_sums}
            yield Call(repeat_row_scales, (self.side, bands, 1), common | own | {"BLOCKS": scales.shape[1]})
        if most(single_rows):
            own = {"bands": single_bands, "first_row": rows - single_rows, "ROWS": 1, "AT_ONCE": at_once}
            yield Call(fill_bands, (ceil_divide(steps, at_once), single_rows, 1), common | own)


@no_type_check
@triton.jit
def fill_bands(
    rounded, bands, first_row, rows,
    DEPTH: tl.constexpr, SIDE: tl.constexpr, STEP: tl.constexpr, ROWS: tl.constexpr, AT_ONCE: tl.constexpr,
):  # fmt: skip
    """Each band gets `ROWS` rows as its last ones, and zeros elsewhere. The bytes move in pieces of eight."""
    PIECES: tl.constexpr = STEP // 8
    STEPS: tl.constexpr = DEPTH // STEP
    band, step = tl.program_id(1), tl.program_id(0) * AT_ONCE + tl.arange(0, AT_ONCE)
    source = rounded.to(tl.pointer_type(tl.int64)) + step * PIECES
    target = bands.to(tl.pointer_type(tl.int64)) + (band * (STEPS + 1) + step) * (SIDE * PIECES)
    for place in range(SIDE):
        row = first_row + band * ROWS + place - (SIDE - ROWS)
        steps_to_copy = tl.where((place >= SIDE - ROWS) & (row < rows), STEPS, 0)
        for piece in range(PIECES):
            pieces = tl.load(source + row * (DEPTH // 8) + piece, step < steps_to_copy, other=0)
            tl.store(target + place * PIECES + piece, pieces, step <= STEPS)


@no_type_check
@triton.jit
def repeat_row_scales(scales, sums, tall_scales, tall_sums, rows, BLOCKS: tl.constexpr, SIDE: tl.constexpr):
    """A program fills the lanes of one column of a tile. Those of a row that is missing repeat the last row."""
    band, place, block = tl.program_id(1), tl.arange(0, SIDE)[:, None], tl.arange(0, BLOCKS)[None, :]
    source = tl.minimum(band * SIDE + place, rows - 1) * BLOCKS + block
    target = ((band * BLOCKS + block) * SIDE + tl.program_id(0)) * SIDE + place
    tl.store(tall_scales + target, tl.load(scales + source))
    tl.store(tall_sums + target, tl.load(sums + source))


@no_type_check
@triton.jit
def repeat_column_scales(
    scales, repeated, first_column, GROUPS: tl.constexpr, BITS: tl.constexpr, PANEL: tl.constexpr, SIDE: tl.constexpr
):
    """A program repeats the weights' scales, or their zeros, for one part of a panel. All tall blocks share them."""
    PARTS: tl.constexpr = PANEL // (2 * SIDE)
    part, first_column = tl.program_id(1) % PARTS, first_column + tl.program_id(1) // PARTS * PANEL
    group, place = tl.arange(0, GROUPS)[None, :], tl.arange(0, SIDE)[:, None]
    scales += first_column * GROUPS + group * PANEL
    repeated += first_column * (SIDE * GROUPS) + (part * GROUPS + group) * (2 * SIDE * SIDE) + place
    for tile in range(2):
        for column in range(SIDE):
            of_column = tl.load(scales + column_in_panel(part, tile, column, BITS, PANEL, SIDE))
            tl.store(repeated + (tile * SIDE + column) * SIDE, of_column)


@no_type_check
@triton.jit
def column_in_panel(part, tile, column, BITS: tl.constexpr, PANEL: tl.constexpr, SIDE: tl.constexpr):
    """Where a column of a part's first or second tile lies. A part has neighbours in one share of `layout.py`.

    At 4 bits its two tiles are the two nibbles of the same bytes, which are half a panel apart.
    """
    PARTS_OF_A_SHARE: tl.constexpr = PANEL // (2 * SIDE * SIDE)
    share, in_share = part // PARTS_OF_A_SHARE, part % PARTS_OF_A_SHARE
    first = tile * (PANEL // 2) + in_share * (SIDE * SIDE) if BITS == 4 else (2 * in_share + tile) * (SIDE * SIDE)
    return first + column * SIDE + (SIDE - 1 - share)
