"""The instructions that multiply bytes and add several of their products to each 32-bit sum.

All of them compute `sums += left @ right` for a left operand of `rows` by `depth` bytes, and a right one of `depth` by
some columns. Each row of the left and each column of the right is `depth` consecutive bytes. The sums lie column by
column, so the sum for a row and a column is in the lane `column * rows + row`.

- A *dot* instruction has one row, which it takes from a scalar register. Each lane is a column, at any LMUL.
- A *matrix* instruction has several rows, which fill a vector register. It takes as many columns as rows, so its right
  operand fills another register, and its square *tile* of sums a pair.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tritonrv.machine.registers import count_at_lmul
from tritonrv.machine.target import Target

SUM_BITS = 32
COUNT_OF_A_TILE = count_at_lmul(SUM_BITS, 2)


class Signs(NamedTuple):
    """Whether the bytes of each operand are read as signed."""

    left: bool
    right: bool


BOTH_SIGNED, BOTH_UNSIGNED = Signs(True, True), Signs(False, False)
LEFT_SIGNED, RIGHT_SIGNED = Signs(True, False), Signs(False, True)


@dataclass(frozen=True)
class DotInstruction:
    name: str
    extension: str
    rows: int
    depth: int
    operands: str = field(compare=False)  # in the assembler's order
    mnemonics: Mapping[Signs, str] = field(compare=False)

    @property
    def is_matrix(self) -> bool:
        return self.rows > 1

    @property
    def word_bits(self) -> int:
        """An operand is held as *words* of this width, so that the right one has as many lanes as the sums."""
        return 8 * self.depth // self.rows

    @property
    def tile_lanes(self) -> int:
        """The sums of one tile, which is also the number of words in a left operand."""
        return self.rows * self.rows

    def assembly(self, signs: Signs, sums: str, left: str, right: str) -> str:
        return f"{self.mnemonics[signs]} {self.operands.format(sums=sums, left=left, right=right)}"

    def is_in(self, target: Target) -> bool:
        fills_a_register = not self.is_matrix or target.vlen == 8 * self.rows * self.depth
        return target.has(self.extension) and fills_a_register


# "su" says that the first source is signed and the second unsigned.
_VQDOT = {BOTH_SIGNED: "vqdot.vx", BOTH_UNSIGNED: "vqdotu.vx", RIGHT_SIGNED: "vqdotsu.vx", LEFT_SIGNED: "vqdotus.vx"}
_VMAQA = {
    BOTH_SIGNED: "th.vmaqa.vx", BOTH_UNSIGNED: "th.vmaqau.vx",
    LEFT_SIGNED: "th.vmaqasu.vx", RIGHT_SIGNED: "th.vmaqaus.vx",
}  # fmt: skip
_VMADOT = {
    BOTH_SIGNED: "smt.vmadot", BOTH_UNSIGNED: "smt.vmadotu", RIGHT_SIGNED: "smt.vmadotsu", LEFT_SIGNED: "smt.vmadotus",
}  # fmt: skip

# `vmadot` gives each row of its first source a run of lanes. So our right operand, read by columns, goes there.
DOT_INSTRUCTIONS = (
    DotInstruction("vmadot_8x16x8", "xsmtvdot", 8, 16, "{sums}, {right}, {left}", _VMADOT),
    DotInstruction("vmadot_4x8x4", "xsmtvdot", 4, 8, "{sums}, {right}, {left}", _VMADOT),
    DotInstruction("vqdot", "zvqdotq", 1, 4, "{sums}, {right}, {left}", _VQDOT),
    DotInstruction("th.vmaqa", "xtheadvdot", 1, 4, "{sums}, {left}, {right}", _VMAQA),
)
DOT_INSTRUCTIONS_BY_NAME = {instruction.name: instruction for instruction in DOT_INSTRUCTIONS}


def best_dot_instruction(target: Target) -> DotInstruction | None:
    """The one that does the most work at once, if the target has any."""
    return next((instruction for instruction in DOT_INSTRUCTIONS if instruction.is_in(target)), None)
