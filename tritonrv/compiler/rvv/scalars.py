"""Scalar elementwise ops in LLVM IR, with the meaning that their vector forms have, and nothing left undefined."""

from collections.abc import Sequence

from llvmlite import ir

from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import F32, INTEGERS, DType
from tritonrv.compiler.rvv.llvm_builder import LLVMBuilder, LLVMValue, constant, scalar_type

INSTRUCTIONS = {
    "add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor", "select": "select",
    "fadd": "fadd", "fsub": "fsub", "fmul": "fmul", "fdiv": "fdiv", "fneg": "fneg",
}  # fmt: skip
INTRINSICS = {
    "smin": "smin", "smax": "smax", "umin": "umin", "umax": "umax",
    "fsqrt": "sqrt", "fma": "fma", "fabs": "fabs", "copysign": "copysign", "fmin": "minnum", "fmax": "maxnum",
}  # fmt: skip
CASTS = {
    "sext": "sext",
    "zext": "zext",
    "trunc": "trunc",
    "sitofp": "sitofp",
    "uitofp": "uitofp",
    "fext": "fpext",
    "bitcast": "bitcast",
}
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ROUNDINGS = {"rne": "roundeven", "rdn": "floor", "rup": "ceil"}


def scalar_op(b: LLVMBuilder, op: Op, operands: Sequence[LLVMValue]) -> LLVMValue:
    name, dtype, x = op.name, op.result.dtype, operands[0]
    type_ = scalar_type(dtype)
    if name in INSTRUCTIONS:
        return getattr(b, INSTRUCTIONS[name])(*operands)
    if name in INTRINSICS:
        return b.intrinsic(INTRINSICS[name], type_, *operands)
    if name in CASTS:
        return getattr(b, CASTS[name])(x, type_)
    if name in ("icmp", "fcmp"):
        predicate = op.attrs["predicate"]
        kinds = {"s": "icmp_signed", "o": "fcmp_ordered", "u": "icmp_unsigned" if name == "icmp" else "fcmp_unordered"}
        return getattr(b, kinds.get(predicate[:-2], "icmp_signed"))(RELATIONS[predicate[-2:]], *operands)
    if name in ("shl", "lshr", "ashr"):
        return getattr(b, name)(x, b.and_(operands[1], type_(dtype.bits - 1)))
    if name in ("smulhi", "umulhi"):
        wide, extend = ir.IntType(2 * dtype.bits), b.sext if name == "smulhi" else b.zext
        return b.trunc(b.lshr(b.mul(extend(x, wide), extend(operands[1], wide)), wide(dtype.bits)), type_)
    if name in ("frec7", "frsqrt7"):  # exact, where the vector instruction estimates
        return b.fdiv(constant(1, dtype), x if name == "frec7" else b.intrinsic("sqrt", type_, x))
    if name == "ftrunc":
        return _round_to_odd(b, x, dtype) if op.attrs["rounding"] == "rod" else b.fptrunc(x, type_)
    if name in ("fptosi", "fptoui"):
        return _to_integer(b, op, x)
    return _divide(b, op, *operands)


def _divide(b: LLVMBuilder, op: Op, x: LLVMValue, y: LLVMValue) -> LLVMValue:
    """LLVM may assume that no divisor is zero, and that MIN is never divided by -1. Masked-off elements break both."""
    divide, type_, known = getattr(b, op.name), x.type, op.operands[1].constant
    if (known is not None and known > 0) or op.operands[1].made_by("grid_size"):  # a grid that runs has no empty axis
        return divide(x, y)
    zero = b.icmp_signed("==", y, type_(0))
    overflows = ir.IntType(1)(0)
    if op.name[0] == "s":
        overflows = b.and_(b.icmp_signed("==", x, type_(-1 << type_.width - 1)), b.icmp_signed("==", y, type_(-1)))
    result = divide(x, b.select(b.or_(zero, overflows), type_(1), y))
    return b.select(zero, type_(-1) if op.name.endswith("div") else x, result)


def _to_integer(b: LLVMBuilder, op: Op, x: LLVMValue) -> LLVMValue:
    dtype = op.result.dtype
    if op.operands[0].dtype.bits < 32:
        x = b.fpext(x, scalar_type(F32))
    if op.attrs["rounding"] in ROUNDINGS:
        x = b.intrinsic(ROUNDINGS[op.attrs["rounding"]], x.type, x)
    largest = -1 if op.name == "fptoui" else (1 << dtype.bits - 1) - 1
    saturated = b.intrinsic(f"{op.name}.sat", scalar_type(dtype), x)
    return b.select(b.fcmp_unordered("!=", x, x), constant(largest, dtype), saturated)


def _round_to_odd(b: LLVMBuilder, x: LLVMValue, dtype: DType) -> LLVMValue:
    """Round to nearest, step back if that went away from zero, and set the last bit if anything was lost."""
    type_, integer = scalar_type(dtype), scalar_type(INTEGERS[dtype.bits])
    nearest = b.fptrunc(x, type_)
    back = b.fpext(nearest, x.type)
    grew = b.fcmp_ordered(">", b.intrinsic("fabs", x.type, back), b.intrinsic("fabs", x.type, x))
    bits = b.sub(b.bitcast(nearest, integer), b.zext(grew, integer))
    return b.bitcast(b.or_(bits, b.zext(b.fcmp_ordered("!=", back, x), integer)), type_)
