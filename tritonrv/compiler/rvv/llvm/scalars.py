"""Writes scalar elementwise ops. They mean what their vector forms mean, and leave nothing undefined."""

from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import F32, DType
from tritonrv.compiler.rvv.llvm.builder import LLVMBuilder
from tritonrv.compiler.rvv.llvm.syntax import INT1, LLVMValue, constant, integer, integer_type, llvm_type, scalar_type

# LLVM has an instruction of the same name and meaning for each of these.
PLAIN_BINARY = (ops.Add, ops.Sub, ops.Mul, ops.And, ops.Or, ops.Xor, ops.FAdd, ops.FSub, ops.FMul, ops.FDiv)
INTRINSICS: dict[type[Op], str] = {
    ops.SMin: "smin", ops.SMax: "smax", ops.UMin: "umin", ops.UMax: "umax", ops.FMin: "minnum", ops.FMax: "maxnum",
    ops.FSqrt: "sqrt", ops.Fma: "fma", ops.FAbs: "fabs", ops.CopySign: "copysign",
}  # fmt: skip
CASTS: dict[type[Op], str] = {
    ops.SExt: "sext", ops.ZExt: "zext", ops.Trunc: "trunc", ops.SIToFP: "sitofp", ops.UIToFP: "uitofp",
    ops.FExt: "fpext", ops.FTrunc: "fptrunc", ops.Bitcast: "bitcast",
}  # fmt: skip
ROUNDING_INTRINSICS = {"rne": "roundeven", "rdn": "floor", "rup": "ceil"}  # A conversion itself rounds towards zero.


def write_elementwise(builder: LLVMBuilder, op: ops.Elementwise, operands: Sequence[LLVMValue]) -> LLVMValue:
    """The only vector op that gets here is a bitcast, which needs no RVV instruction."""
    if isinstance(op, PLAIN_BINARY):
        return builder.binary(op.name, *operands)
    dtype, type_ = op.result.dtype, llvm_type(op.result.type)
    if type(op) in INTRINSICS:
        return builder.intrinsic(INTRINSICS[type(op)], type_, *operands)
    match op:
        case ops.ICmp():
            return builder.icmp(op.predicate, *operands)
        case ops.FCmp():
            return builder.fcmp(op.predicate, *operands)
        case ops.Select():
            return builder.select(*operands)
        case ops.FNeg():
            return builder.fneg(*operands)
        case ops.Shift():
            value, amount = operands
            amount_modulo_width = builder.binary("and", amount, constant(dtype.bits - 1, dtype))
            return builder.binary(op.name, value, amount_modulo_width)
        case ops.SMulHi() | ops.UMulHi():
            return _multiply_high(builder, op, *operands)
        case ops.Division():
            return _divide(builder, op, *operands)
        case ops.Estimate():  # These are exact, where the vector instructions estimate.
            (source,) = operands
            divisor = builder.intrinsic("sqrt", type_, source) if isinstance(op, ops.FRsqrt7) else source
            return builder.binary("fdiv", constant(1, dtype), divisor)
        case ops.FloatToInteger():
            return _to_integer(builder, op, *operands)
        case ops.FTrunc(rounding="rod"):
            return _round_to_odd(builder, dtype, *operands)
    (source,) = operands
    return builder.cast(CASTS[type(op)], source, type_)


def _multiply_high(builder: LLVMBuilder, op: ops.SMulHi | ops.UMulHi, left: LLVMValue, right: LLVMValue) -> LLVMValue:
    bits = op.result.dtype.bits
    wide = integer_type(2 * bits)
    extend = "sext" if isinstance(op, ops.SMulHi) else "zext"
    product = builder.binary("mul", builder.cast(extend, left, wide), builder.cast(extend, right, wide))
    return builder.cast("trunc", builder.binary("lshr", product, integer(bits, wide)), left.type)


def _divide(builder: LLVMBuilder, op: ops.Division, dividend: LLVMValue, divisor: LLVMValue) -> LLVMValue:
    """LLVM may assume that no divisor is zero, and that MIN is never divided by -1. Masked-off elements break both."""
    is_positive_constant = op.right.constant is not None and op.right.constant > 0
    if is_positive_constant or op.right.defined_by(ops.GridSize):  # A grid that runs has no empty axis.
        return builder.binary(op.name, dividend, divisor)

    dtype = op.result.dtype
    divides_by_zero = builder.icmp("eq", divisor, constant(0, dtype))
    overflows = integer(0, INT1)
    if isinstance(op, (ops.SDiv, ops.SRem)):
        is_minimum = builder.icmp("eq", dividend, constant(-(1 << (dtype.bits - 1)), dtype))
        overflows = builder.binary("and", is_minimum, builder.icmp("eq", divisor, constant(-1, dtype)))
    is_undefined = builder.binary("or", divides_by_zero, overflows)
    result = builder.binary(op.name, dividend, builder.select(is_undefined, constant(1, dtype), divisor))
    result_for_zero = constant(-1, dtype) if isinstance(op, (ops.SDiv, ops.UDiv)) else dividend
    return builder.select(divides_by_zero, result_for_zero, result)


def _to_integer(builder: LLVMBuilder, op: ops.FloatToInteger, value: LLVMValue) -> LLVMValue:
    """LLVM's saturating conversions turn NaN into 0, where RVV's give the largest integer."""
    dtype = op.result.dtype
    if op.source.dtype.bits < F32.bits:
        value = builder.cast("fpext", value, scalar_type(F32))
    if op.rounding in ROUNDING_INTRINSICS:
        value = builder.intrinsic(ROUNDING_INTRINSICS[op.rounding], value.type, value)
    saturated = builder.intrinsic(f"{op.name}.sat", scalar_type(dtype), value)
    is_nan = builder.fcmp("une", value, value)
    largest = -1 if isinstance(op, ops.FPToUI) else (1 << (dtype.bits - 1)) - 1
    return builder.select(is_nan, constant(largest, dtype), saturated)


def _round_to_odd(builder: LLVMBuilder, dtype: DType, value: LLVMValue) -> LLVMValue:
    """Rounds to nearest, steps back if that went away from zero, and sets the last bit if anything was lost."""
    narrow, narrow_bits = scalar_type(dtype), integer_type(dtype.bits)
    nearest = builder.cast("fptrunc", value, narrow)
    widened_again = builder.cast("fpext", nearest, value.type)
    new_magnitude = builder.intrinsic("fabs", value.type, widened_again)
    has_grown = builder.fcmp("ogt", new_magnitude, builder.intrinsic("fabs", value.type, value))
    nearest_bits = builder.cast("bitcast", nearest, narrow_bits)
    towards_zero = builder.binary("sub", nearest_bits, builder.cast("zext", has_grown, narrow_bits))
    is_inexact = builder.fcmp("one", widened_again, value)
    odd = builder.binary("or", towards_zero, builder.cast("zext", is_inexact, narrow_bits))
    return builder.cast("bitcast", odd, narrow)
