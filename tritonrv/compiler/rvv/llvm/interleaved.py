"""Writes the loads and stores of interleaved data. They work on vectors longer than their nest's, so they need LMUL.

Two neighbouring elements are the low and the high half of an integer of twice their width. So a narrowing shift parts
the even elements of a vector from the odd ones, and widening arithmetic puts them together:

    unzip:  even = vnsrl(pairs, 0);  odd = vnsrl(pairs, bits)
    zip:    pairs = even + odd * 2**bits = vwaddu(even, odd) + odd * (2**bits - 1)

Records of four or eight elements take two or three such steps. Memory is always accessed at the elements' own width,
since a wider access could be misaligned.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import I1, I8, INTEGERS, DType, Type
from tritonrv.compiler.rvv.instructions import AGNOSTIC
from tritonrv.compiler.rvv.llvm.builder import LLVMBuilder
from tritonrv.compiler.rvv.llvm.sequences import set_length_in_assembly
from tritonrv.compiler.rvv.llvm.syntax import (
    INT64,
    VOID,
    LLVMType,
    LLVMValue,
    constant,
    integer,
    llvm_type,
    undefined,
    vector_type,
)
from tritonrv.machine.registers import count_at_lmul, next_power_of_two


def load_segments(builder: LLVMBuilder, op: ops.LoadSegments, operands: Sequence[LLVMValue]) -> list[LLVMValue]:
    """This is assembly for the same reason as `sequences.store_segments`.

    The assembly gives one register group that holds all the fields, so the allocator is free to place them.
    """
    address, stride, _mask, vl = operands
    field = op.results[0].type
    assert field.lanes
    bits, count = op.dtype.bits, field.lanes.count

    shape = f"seg{op.span}e{bits}.v $0, ($1)"
    load = f"vl{shape}" if op.span == op.record_length else f"vls{shape}, $2"
    text = f"{set_length_in_assembly('$3', bits, count)}\n{load}"
    spacing = max(count, count_at_lmul(bits, 1))  # Each field starts a register, even if it fills only a part of it.
    all_fields = vector_type(op.dtype, spacing * next_power_of_two(op.span))
    loaded = builder.assembly(text, "=^vr,r,r,r,~{vl},~{vtype},~{memory}", all_fields, address, stride, vl)
    starts = [integer(position * spacing) for position in op.positions]
    return [builder.intrinsic("vector.extract", llvm_type(field), loaded, start) for start in starts]


def load_unzipped(
    builder: LLVMBuilder, op: ops.LoadUnzipped, pointer: LLVMValue, operands: Sequence[LLVMValue]
) -> list[LLVMValue]:
    _address, _stride, mask, vl = operands
    field, length = op.results[0].type, op.record_length
    strip = _Strip.of(builder, field, vl)

    elements = strip.vl_of(length)
    if op.span < length:  # The load stops at the last field, since the rest of the last record may not exist.
        elements = builder.binary("sub", elements, integer(length - op.span))
        if not op.vl.defined_by(ops.SetVl, ops.Capacity):  # Any other length may be zero.
            elements = builder.intrinsic("smax", INT64, elements, integer(0))
    tail = undefined(strip.type_of(length))
    if op.mask.is_vector:
        spread = strip.spread_mask(mask, length, op.positions)
        records = builder.intrinsic("riscv.vle.mask", tail.type, tail, pointer, spread, elements, integer(AGNOSTIC))
    else:
        records = builder.intrinsic("riscv.vle", tail.type, tail, pointer, elements)

    fields = strip.unzip(records, length, op.positions)
    return [builder.cast("bitcast", fields[position], llvm_type(field)) for position in op.positions]


def store_zipped(builder: LLVMBuilder, op: ops.StoreZipped, pointer: LLVMValue, operands: Sequence[LLVMValue]) -> None:
    _address, _stride, mask, *fields, vl = operands
    strip, length = _Strip.of(builder, op.fields[0].type, vl), len(fields)
    records = strip.zip([builder.cast("bitcast", field, strip.type_of(1)) for field in fields])
    if op.mask.is_vector:
        spread = strip.spread_mask(mask, length, range(length))
        builder.intrinsic("riscv.vse.mask", VOID, records, pointer, spread, strip.vl_of(length))
    else:
        builder.intrinsic("riscv.vse", VOID, records, pointer, strip.vl_of(length))


@dataclass(frozen=True)
class _Strip:
    """Writes instructions on vectors that have a record of some `length` for each of a strip's lanes."""

    builder: LLVMBuilder
    element: DType  # the integer type that is as wide as a field
    count: int
    vl: LLVMValue

    @staticmethod
    def of(builder: LLVMBuilder, field: Type, vl: LLVMValue) -> "_Strip":
        assert field.lanes
        return _Strip(builder, INTEGERS[field.dtype.bits], field.lanes.count, vl)

    def type_of(self, length: int) -> LLVMType:
        return vector_type(self.element, self.count * length)

    def type_of_pairs(self, length: int) -> LLVMType:
        return vector_type(INTEGERS[2 * self.element.bits], self.count * length // 2)

    def vl_of(self, length: int) -> LLVMValue:
        return self.vl if length == 1 else self.builder.binary("mul", self.vl, integer(length))

    def unzip(self, records: LLVMValue, length: int, positions: Sequence[int]) -> dict[int, LLVMValue]:
        """The fields at these positions. Each half of the records that holds one of them is unzipped in its turn."""
        if length == 1:
            return {0: records}
        pairs = self.builder.cast("bitcast", records, self.type_of_pairs(length))
        tail, vl = undefined(self.type_of(length // 2)), self.vl_of(length // 2)
        halves = {
            parity: self.builder.intrinsic("riscv.vnsrl", tail.type, tail, pairs, integer(shift), vl)
            for parity, shift in enumerate((0, self.element.bits))
            if any(position % 2 == parity for position in positions)
        }
        fields = {}
        for parity, half in halves.items():
            in_half = [position // 2 for position in positions if position % 2 == parity]
            for position, field in self.unzip(half, length // 2, in_half).items():
                fields[2 * position + parity] = field
        return fields

    def zip(self, fields: Sequence[LLVMValue]) -> LLVMValue:
        """The records that have these fields."""
        length = len(fields)
        if length == 1:
            return fields[0]
        even, odd = self.zip(fields[0::2]), self.zip(fields[1::2])
        pairs, vl, all_ones = self.type_of_pairs(length), self.vl_of(length // 2), constant(-1, self.element)
        total = self.builder.intrinsic("riscv.vwaddu", pairs, undefined(pairs), even, odd, vl)
        total = self.builder.intrinsic("riscv.vwmaccu", pairs, total, all_ones, odd, vl, integer(AGNOSTIC))
        return self.builder.cast("bitcast", total, self.type_of(length))

    def spread_mask(self, mask: LLVMValue, length: int, positions: Iterable[int]) -> LLVMValue:
        """A mask with a bit for each element, which is set at these positions in the records of the active lanes.

        Each lane chooses an integer that has a byte for each element of its record, and those bytes are then tested.
        """
        builder, flags_dtype = self.builder, INTEGERS[I8.bits * length]
        flags = constant(sum(1 << I8.bits * position for position in positions), flags_dtype)
        tail = undefined(vector_type(flags_dtype, self.count))
        zeros = builder.intrinsic("riscv.vmv.v.x", tail.type, tail, constant(0, flags_dtype), self.vl)
        chosen = builder.intrinsic("riscv.vmerge", tail.type, tail, zeros, flags, mask, self.vl)
        as_bytes = builder.cast("bitcast", chosen, vector_type(I8, self.count * length))
        spread = vector_type(I1, self.count * length)
        return builder.intrinsic("riscv.vmsne", spread, as_bytes, constant(0, I8), self.vl_of(length))
