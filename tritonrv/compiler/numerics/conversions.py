"""Leaves only the conversions that the target has an instruction for, and stores the formats it lacks as integers.

A conversion that takes several steps must still give the result of a single rounding. So each step but the last is
exact, or rounds to odd: it truncates, and sets the lowest bit if anything was lost. That bit keeps an inexact value
from looking like a tie to the last step, provided that it lies at least two bits below the final precision.
"""

from dataclasses import replace

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F16, F32, F64, I1, I8, DType
from tritonrv.compiler.numerics.formats import FORMATS, decode, encode, storage_type
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.machine.target import Target

_F32_PRECISION = 24  # significant bits
_FP8_WITHIN_F16 = (F8E5M2, F8E4M3FN, F8E4M3FNUZ)  # These have no larger an exponent bias than f16.


def legalise_conversions(kernel: Kernel, target: Target) -> Kernel:
    def changes_type(value: Value) -> bool:
        return storage_type(value.dtype, target) is not value.dtype

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | list[Value] | None:
        match op:
            case ops.Const() if changes_type(op.result):
                return _constant(rewriter, op.value, op.result.dtype, target).value
            case ops.Print() if any(changes_type(value) for value in op.values):
                return rewriter.copy(op, operands, dtypes=tuple(value.dtype for value in op.values)).results
            case ops.Cast():
                converted = _convert(op, Num(rewriter, rewriter.new[op.source]), target)
                return None if converted is None else converted.value
        return None

    return rewrite(kernel, rule, lambda type_: replace(type_, dtype=storage_type(type_.dtype, target)))


def _constant(builder: Builder, number: float, dtype: DType, target: Target) -> Num:
    """A float constant in its storage type."""
    stored = storage_type(dtype, target)
    return Num(builder, builder.const(number if stored is dtype else FORMATS[dtype].encode(number), stored))


def _convert(op: ops.Cast, x: Num, target: Target) -> Num | None:
    """Builds a cast of `x`, which is already in its storage type. A cast between integers needs no change."""
    source, goal = op.source.dtype, op.result.dtype
    match op:
        case ops.Bitcast():
            return x.bitcast(storage_type(goal, target))
        case ops.SIToFP() | ops.UIToFP():
            return _from_integer(op, x, target)
        case ops.FloatToInteger():
            return _to_integer(op, _widen(x, source), target)
        case ops.FExt() if goal is F16 and source in _FP8_WITHIN_F16 and target.has("zvfh"):
            return decode(x, source, F16)
        case ops.FExt():
            return _round(_widen(x, source), goal, "rne", target)
        case ops.FTrunc():
            return _round(_widen(x, source), goal, op.rounding, target)
    return None


def _widen(x: Num, source: DType) -> Num:
    """Converts a narrow format to f32, which is exact. An f32 or an f64 is left as it is."""
    if source not in FORMATS:
        return x
    return x.convert(F32) if x.dtype.is_float else decode(x, source)


def _round(x: Num, goal: DType, rounding: str, target: Target) -> Num:
    """Converts an f32 or an f64 to any float type. The result has the storage type of `goal`."""
    if goal.bits >= x.width or (goal is F32 and rounding == "rne"):
        return x.convert(goal)
    if goal is F32:
        return _truncate_to_f32(x, rounding, target)
    if x.dtype is F64:
        x = _truncate_to_f32(x, "rod", target)
    stored = storage_type(goal, target)
    if stored is goal and rounding == "rne":
        return x.convert(goal)
    return encode(x, goal, rounding).bitcast(stored)


def _truncate_to_f32(x: Num, rounding: str, target: Target) -> Num:
    """Converts an f64 to f32, rounding towards zero or to odd."""
    if rounding == "rod" and x.value.shape and target.fp64_vectors:  # Only the vector unit can round to odd.
        return x.apply("ftrunc", dtype=F32, rounding="rod")
    nearest = x.convert(F32)
    round_trip = nearest.convert(F64)
    # Subtracting 1 from a float's bits gives its neighbour towards zero.
    bits = where(abs(round_trip) > abs(x), nearest.bits() - 1, nearest.bits())
    if rounding == "rod":
        bits = where(round_trip.ne(x), bits | 1, bits)
    return bits.as_float()


def _from_integer(op: ops.SIToFP | ops.UIToFP, x: Num, target: Target) -> Num:
    goal, is_signed = op.result.dtype, isinstance(op, ops.SIToFP)
    if x.dtype is I1:
        return where(x, _constant(x.builder, -1 if is_signed else 1, goal, target), 0)
    if goal is F16 and x.dtype is I8 and target.has("zvfh"):
        return x.apply(op.name, dtype=F16)
    wide = F64 if goal is F64 else F32
    if x.width < wide.bits // 2:  # One instruction can at most double the width.
        x = x.resize(wide.bits // 2, "sext" if is_signed else "zext")
    # A large integer would be rounded twice, to f32 and then to bf16. The other formats overflow before that happens.
    if goal is BF16 and x.width >= F32.bits:
        x = _round_to_odd(x, abs(x.apply(op.name, dtype=F32)))
    return _round(x.apply(op.name, dtype=wide), goal, "rne", target)


def _round_to_odd(x: Num, magnitude: Num) -> Num:
    """Rounds an integer to odd, so that f32 holds it exactly, and with at least two more bits than bf16 has.

    `magnitude` is |x| as a float. It picks how many low bits to drop, such that from 11 to 24 bits are left.
    """
    fewest_kept = 11
    dropped = x.const(0)  # a mask of the low bits
    for exponent in range(_F32_PRECISION, x.width, _F32_PRECISION - fewest_kept + 1):
        dropped_count = exponent + 1 - fewest_kept
        dropped = where(magnitude >= 2.0**exponent, (1 << dropped_count) - 1, dropped)
    sticky = (x & dropped) + dropped  # This carries into the lowest kept bit if any dropped bit is set.
    return (x | sticky) & ~dropped


def _to_integer(op: ops.FloatToInteger, x: Num, target: Target) -> Num:
    """Where `vfcvt.rtz` must not appear, this rounds negative numbers up and the others down."""

    def rounded(rounding: str) -> Num:
        return x.apply(op.name, dtype=op.result.dtype, rounding=rounding)

    runs_on_scalar_unit = x.dtype is F64 and not target.fp64_vectors
    if op.rounding != "rtz" or target.truncating_conversions or runs_on_scalar_unit:
        return rounded(op.rounding)
    down = rounded("rdn")
    if isinstance(op, ops.FPToUI):  # A negative number saturates to 0 either way.
        return down
    return where(x < 0, rounded("rup"), down)
