"""Writes the vector ops whose instructions depend on LMUL, which is not yet known when instructions are selected."""

from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import F32, I8, DType, Lanes
from tritonrv.compiler.rvv.instructions import COMBINERS, ROUNDING_MODES, ROUNDS
from tritonrv.compiler.rvv.llvm.builder import LLVMBuilder
from tritonrv.compiler.rvv.llvm.syntax import INT64, VOID, LLVMValue, integer, scalar_type, undefined, vector_type
from tritonrv.machine.registers import count_at_lmul, group, vtype

VLMAX = integer(-1)  # as the `vl` of an intrinsic
VSEW_FOR_BYTES = 0
VLMUL_MASK = 0b111  # This field of `vtype` holds log2(LMUL) in two's complement.
FIRST_FIELD_REGISTER = 24  # A segment takes at most 8 registers, so it fits from here.


def set_length(builder: LLVMBuilder, lanes: Lanes, wanted: LLVMValue) -> LLVMValue:
    """A `vsetvli` for bytes. Only the ratio of SEW to LMUL matters, and LLVM picks the pair that it needs."""
    log2_lmul = lanes.count.bit_length() - count_at_lmul(I8.bits, 1).bit_length()
    return builder.intrinsic("riscv.vsetvli", INT64, wanted, integer(VSEW_FOR_BYTES), integer(log2_lmul & VLMUL_MASK))


def set_length_in_assembly(vl_operand: str, bits: int, count: int) -> str:
    """LLVM places no `vsetvli` for inline assembly, so that starts with its own."""
    sew_and_lmul = vtype(bits, count).replace("m", ", m", 1)
    return f"vsetvli zero, {vl_operand}, {sew_and_lmul}, ta, ma"


def opaque_length(builder: LLVMBuilder, length: LLVMValue) -> LLVMValue:
    """The same length, but one that LLVM can't see through. It would hoist the splats that use it, and then spill."""
    return builder.assembly("", "=r,0", INT64, length)


def copy_of_length(builder: LLVMBuilder, length: LLVMValue) -> LLVMValue:
    """The same length in another register, which LLVM can't merge with the first."""
    return builder.assembly("mv $0, $1", "=r,r", INT64, length)


def horizontal_reduction(builder: LLVMBuilder, op: ops.VReduce, operands: Sequence[LLVMValue]) -> LLVMValue:
    """Takes the planned steps, and then reduces what is left to a scalar with one instruction."""
    vector, start, vl = operands
    assert op.source.type.lanes
    dtype, count = op.source.dtype, op.source.type.lanes.count
    combiner = COMBINERS[op.combiner]
    if op.whole:
        vl = VLMAX

    for step in op.steps:
        if step == "widen":
            vector = _instruction(builder, "vfwcvt.f.f.v", F32, count, [vector], vl)
        else:
            count //= 2
            half = vector_type(dtype, count)
            halves = [builder.intrinsic("vector.extract", half, vector, integer(first)) for first in (0, count)]
            if step == "halve":
                vector = _instruction(builder, combiner.elementwise, dtype, count, halves, vl)
            else:
                vector = _instruction(builder, "vfwadd", F32, count, halves, vl)
        if step != "halve":
            dtype, start = F32, builder.cast("fpext", start, scalar_type(F32))

    # A reduction instruction takes its start from lane 0 of one register, and leaves its result in another.
    into_lane, out_of_lane = ("vfmv.s.f", "vfmv.f.s") if dtype.is_float else ("vmv.s.x", "vmv.x.s")
    one_register = count_at_lmul(dtype.bits, 1)
    if op.whole and count == one_register and combiner.is_idempotent:
        seed = vector  # It can start from its own first element.
    else:
        seed = _instruction(builder, into_lane, dtype, one_register, [start], vl)
    total = _instruction(builder, combiner.reduction, dtype, one_register, [vector, seed], vl)
    if dtype is not op.result.dtype:  # It is rounded in its register, so that a store needs no trip through a scalar.
        first_lane = builder.intrinsic("vector.extract", vector_type(dtype, 1), total, integer(0))
        total = _instruction(builder, "vfncvt.f.f.w", op.result.dtype, 1, [first_lane], integer(1))
    return builder.intrinsic(f"riscv.{out_of_lane}", scalar_type(op.result.dtype), total)


def _instruction(
    builder: LLVMBuilder, intrinsic: str, dtype: DType, count: int, sources: Sequence[LLVMValue], vl: LLVMValue
) -> LLVMValue:
    """An RVV instruction whose result has this element type and count, and an undefined tail."""
    result = vector_type(dtype, count)
    rounding_mode = [integer(ROUNDING_MODES["rne"])] if intrinsic in ROUNDS else []
    return builder.intrinsic(f"riscv.{intrinsic}", result, undefined(result), *sources, *rounding_mode, vl)


def store_segments(builder: LLVMBuilder, op: ops.StoreSegments, operands: Sequence[LLVMValue]) -> None:
    """This is assembly, because the intrinsics' signatures changed in LLVM 20 and no spelling suits both sides."""
    address, stride, *fields, vl = operands
    field_type = op.fields[0].type
    assert field_type.lanes
    bits, count = field_type.dtype.bits, field_type.lanes.count

    shape = f"seg{len(fields)}e{bits}.v v{FIRST_FIELD_REGISTER}"
    store = f"vs{shape}, ($0)" if op.contiguous else f"vss{shape}, ($0), $1"
    text = f"{set_length_in_assembly('$2', bits, count)}\n{store}"
    registers = [f"{{v{FIRST_FIELD_REGISTER + field * group(bits, count)}}}" for field in range(len(fields))]
    constraints = ",".join(["r", "r", "r", *registers, "~{vl}", "~{vtype}", "~{memory}"])

    one_register = count_at_lmul(bits, 1)
    if count < one_register:  # LLVM crashes on a fraction of a named register.
        whole = vector_type(field_type.dtype, one_register)
        fields = [builder.intrinsic("vector.insert", whole, undefined(whole), field, integer(0)) for field in fields]
    builder.assembly(text, constraints, VOID, address, stride, vl, *fields)
