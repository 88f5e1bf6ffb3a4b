"""The vector ops whose instructions depend on LMUL, and so are written only once that is settled."""

from collections.abc import Sequence

from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import F16, F32, Lanes
from tritonrv.compiler.rvv.instructions import COMBINERS, ROUNDING_MODES
from tritonrv.compiler.rvv.llvm_builder import INT64, VOID, LLVMBuilder, LLVMValue, scalar_type, undefined, vector_type
from tritonrv.machine.registers import group, vtype

VLMAX = INT64(-1)
FIRST_FIELD = 24  # the register where a segment starts


def set_length(b: LLVMBuilder, lanes: Lanes, wanted: LLVMValue) -> LLVMValue:
    """`vsetvli` for bytes: only the ratio of SEW to LMUL matters, and LLVM picks the pair that it needs."""
    return b.intrinsic("riscv.vsetvli", INT64, wanted, INT64(0), INT64((lanes.count.bit_length() - 4) % 8))


def pinned(b: LLVMBuilder, length: LLVMValue) -> LLVMValue:
    """The same length, but one that LLVM can't see through. It would hoist the splats that use it, and then spill."""
    return b.assembly("", "=r,0", INT64, length)


def copied(b: LLVMBuilder, length: LLVMValue) -> LLVMValue:
    """The same length in another register, which LLVM can't merge with the first."""
    return b.assembly("mv $0, $1", "=r,r", INT64, length)


def fold(b: LLVMBuilder, op: Op, operands: Sequence[LLVMValue]) -> LLVMValue:
    """A reduction to a scalar. A full group is first halved with plain arithmetic, as its `steps` say."""
    vector, start, length = operands
    name, dtype, lanes = op.attrs["combiner"], op.result.dtype, op.operands[0].type.lanes
    assert lanes
    count, whole = lanes.count, op.attrs.get("whole", False)
    step, reduction, is_idempotent = COMBINERS[name]
    mode = [INT64(ROUNDING_MODES["rne"])] if name == "fadd" else []

    def in_one_register() -> int:
        return 64 // dtype.bits

    def halves() -> list[LLVMValue]:
        half = vector_type(dtype, count // 2)
        return [b.intrinsic("vector.extract", half, vector, INT64(at)) for at in (0, count // 2)]

    def halved() -> tuple[LLVMValue, int]:
        half = vector_type(dtype, count // 2)
        return b.intrinsic(f"riscv.{step}", half, undefined(half), *halves(), *mode, VLMAX), count // 2

    for planned in op.attrs.get("steps", ()):
        if planned == "halve":
            vector, count = halved()
            continue
        if planned == "halve_and_widen":
            wide = vector_type(F32, count // 2)
            vector, count = b.intrinsic("riscv.vfwadd", wide, undefined(wide), *halves(), *mode, VLMAX), count // 2
        else:
            wide = vector_type(F32, count)
            vector = b.intrinsic("riscv.vfwcvt.f.f.v", wide, undefined(wide), vector, VLMAX)
        dtype, start = F32, b.fpext(start, scalar_type(F32))
    widens = dtype is not op.result.dtype
    if whole:
        length = VLMAX
    one = vector_type(dtype, in_one_register())
    seed = (
        vector
        if whole and count == in_one_register() and is_idempotent
        else b.intrinsic("riscv.vfmv.s.f" if dtype.is_float else "riscv.vmv.s.x", one, undefined(one), start, length)
    )
    total = b.intrinsic(f"riscv.{reduction}", one, undefined(one), vector, seed, *mode, length)
    result = b.intrinsic("riscv.vfmv.f.s" if dtype.is_float else "riscv.vmv.x.s", scalar_type(dtype), total)
    return b.fptrunc(result, scalar_type(F16)) if widens else result


def store_segments(b: LLVMBuilder, op: Op, operands: Sequence[LLVMValue]) -> None:
    """In assembly, because the intrinsics' signatures changed in LLVM 20 and no spelling suits both sides."""
    address, stride, *fields, length = operands
    type_ = op.operands[2].type
    assert type_.lanes
    bits, count = type_.dtype.bits, type_.lanes.count
    shape = vtype(bits, count).replace("m", ", m", 1)
    kind, last = ("", "") if op.attrs["contiguous"] else ("s", ", $1")
    text = f"vsetvli zero, $2, {shape}, ta, ma\\0Avs{kind}seg{len(fields)}e{bits}.v v{FIRST_FIELD}, ($0){last}"
    registers = [f"{{v{FIRST_FIELD + at * group(bits, count)}}}" for at in range(len(fields))]
    constraints = ",".join(["r", "r", "r", *registers, "~{vl}", "~{vtype}", "~{memory}"])
    if bits * count < 64:  # LLVM crashes on a fraction of a named register
        whole = vector_type(type_.dtype, 64 // bits)
        fields = [b.intrinsic("vector.insert", whole, undefined(whole), field, INT64(0)) for field in fields]
    b.assembly(text, constraints, VOID, address, stride, length, *fields)
