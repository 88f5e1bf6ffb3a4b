"""Every choice about how one matrix product runs. `contraction/planning/` makes it, and `blocking.py` follows it.

A plan affects only speed: the code is right for any sizes. Its rows and columns are those of the microkernel.
"""

from dataclasses import dataclass

from tritonrv.machine.registers import BITS_PER_COUNT


@dataclass(frozen=True)
class ProductPlan:
    microkernel: str  # a name in `contraction/microkernels/`
    count: int  # the length of its vectors, as `machine/registers.py` explains
    heights: tuple[int, ...]  # of its register tile, as in `RegisterTile`
    row_block: int
    column_block: int
    depth_block: int
    panel: int  # the columns that the microkernel takes at a time
    transposed: bool = False  # The microkernel's rows are the product's columns.
    depth_slack: int = 0  # The last block along K may be this much longer, which saves a pass over the sums.
    narrow_counts: tuple[int, ...] = ()  # of further microkernels, for panels that are not full; shortest first
    packs_left: bool = False
    packs_right: bool = False
    reads_right_along_k: bool = False  # as `contraction/words.py` packs it
    stages_loads: bool = False  # The right operand's slow loads are copied to scratch first, as `Read.is_staged` says.
    fuses_epilogue: bool = False
    joins_tiles: bool = False  # The tiles of several programs are joined into rectangles.
    most_rows: int | None = None  # Where a kernel has several plans, a rectangle with more rows takes the next one.

    def describe(self) -> str:
        packed = [side for side, packs in (("left", self.packs_left), ("right", self.packs_right)) if packs]
        return ", ".join(
            [
                self.microkernel.replace("_", " ") + (" with the operands swapped" if self.transposed else ""),
                f"a register tile of {self.heights[0]} by VLEN / {BITS_PER_COUNT // self.count}",
                f"in blocks of {self.row_block} x {self.column_block} x {self.depth_block}",
                f"packing {' and '.join(packed) or 'nothing'}",
                "across programs" if self.joins_tiles else "within each program",
            ]
        ) + (f"; for at most {self.most_rows} rows" if self.most_rows else "")
