"""Writes dot and matrix instructions as inline assembly, since LLVM has intrinsics for only some of them.

LLVM forgets the vector unit's settings at each piece of assembly, and each piece must set its own. So one piece holds
the instructions for several rows. They all add to different sums, so none waits for the one before it.
"""

from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import I8, I32, DType
from tritonrv.compiler.rvv.llvm.builder import LLVMBuilder
from tritonrv.compiler.rvv.llvm.sequences import set_length_in_assembly
from tritonrv.compiler.rvv.llvm.syntax import LLVMValue, integer, vector_type
from tritonrv.machine.dot_instructions import COUNT_OF_A_TILE, Signs
from tritonrv.machine.registers import count_at_lmul


def packed_multiply_add(
    builder: LLVMBuilder, op: ops.PackedMultiplyAdd, operands: Sequence[LLVMValue]
) -> list[LLVMValue]:
    right, *others, vl = operands
    lefts, sums = others[: len(op.results)], others[len(op.results) :]
    instruction, lanes = op.instruction, op.right.type.lanes
    assert lanes
    if not instruction.is_matrix:
        return _one_piece(builder, op, sums, lefts, [right], vl, I32.bits, lanes.count)

    rights = _tiles_of(builder, right, op.right.dtype, lanes.count)
    tiles = [tile for row in sums for tile in _tiles_of(builder, row, I32, lanes.count)]
    one_register = integer(instruction.rows * instruction.depth), I8.bits, count_at_lmul(I8.bits, 1)
    new_tiles, results = iter(_one_piece(builder, op, tiles, lefts, rights, *one_register)), []
    for row in sums:
        for start in range(0, lanes.count, COUNT_OF_A_TILE):
            row = builder.intrinsic("vector.insert", row.type, row, next(new_tiles), integer(start))
        results.append(row)
    return results


def _tiles_of(builder: LLVMBuilder, vector: LLVMValue, dtype: DType, count: int) -> list[LLVMValue]:
    """A matrix instruction takes one tile, so a register group is taken apart. That needs no instructions."""
    tile, starts = vector_type(dtype, COUNT_OF_A_TILE), range(0, count, COUNT_OF_A_TILE)
    return [builder.intrinsic("vector.extract", tile, vector, integer(start)) for start in starts]


def _one_piece(
    builder: LLVMBuilder, op: ops.PackedMultiplyAdd,
    sums: Sequence[LLVMValue], lefts: Sequence[LLVMValue], rights: Sequence[LLVMValue],
    vl: LLVMValue, bits: int, count: int,
) -> list[LLVMValue]:  # fmt: skip
    """An instruction for each pair of a left and a right operand. `sums` has their sums, row by row."""
    first_left, first_right = len(sums), len(sums) + len(lefts)  # The results are the first of the operands.
    lines = [set_length_in_assembly(f"${first_right + len(rights)}", bits, count)]
    for number in range(len(sums)):
        row, column = divmod(number, len(rights))
        registers = f"${number}", f"${first_left + row}", f"${first_right + column}"
        lines.append(op.instruction.assembly(Signs(*op.signed), *registers))
    constraints = [
        *["=^vr"] * len(sums),
        *["^vr" if op.instruction.is_matrix else "r"] * len(lefts),
        *["^vr"] * len(rights),
        "r",
        *map(str, range(len(sums))),  # Each sum comes in the register of its result.
        "~{vl}",
        "~{vtype}",
    ]
    result_types = [total.type for total in sums]
    return builder.assembly_with_results(
        "\n".join(lines), ",".join(constraints), result_types, *lefts, *rights, vl, *sums
    )
