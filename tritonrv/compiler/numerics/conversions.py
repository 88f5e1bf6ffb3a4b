"""Leave only the conversions that the target has an instruction for, and hold the formats it lacks as integers.

A conversion that takes several steps still rounds once: each step but the last is exact, or rounds to odd.
"""

from dataclasses import replace

from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F16, F32, F64, I1, I8, DType
from tritonrv.compiler.numerics.formats import FORMATS, decode, encode, holder
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.machine.target import Target


def legalise_conversions(kernel: Kernel, target: Target) -> Kernel:
    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | list[Value] | None:
        if op.name == "const" and (held := holder(op.result.dtype, target)) is not op.result.dtype:
            return rewriter.const(FORMATS[op.result.dtype].encode(op.attrs["value"]), held)
        if op.name == "print" and any(
            old.dtype is not new.dtype for old, new in zip(op.operands, operands, strict=True)
        ):
            return rewriter.emit("print", operands, dtypes=tuple(old.dtype for old in op.operands), **op.attrs).results
        if op.name not in ("bitcast", "fext", "ftrunc", "sitofp", "uitofp", "fptosi", "fptoui"):
            return None
        x, source, goal = Num(rewriter, operands[0]), op.operands[0].dtype, op.result.dtype
        if op.name == "bitcast":
            return x.bitcast(holder(goal, target)).value
        if op.name in ("sitofp", "uitofp"):
            return _from_integer(op.name, x, goal, target).value
        if op.name in ("fptosi", "fptoui"):
            return _to_integer(op.name, _widen(x, source), goal, op.attrs["rounding"], target).value
        if goal is F16 and source in (F8E5M2, F8E4M3FN, F8E4M3FNUZ) and target.has("zvfh"):
            return decode(x, source, F16).value
        return _round(_widen(x, source), goal, op.attrs.get("rounding", "rne"), target).value

    return rewrite(kernel, rule, lambda type_: replace(type_, dtype=holder(type_.dtype, target)))


def _widen(x: Num, source: DType) -> Num:
    """The value as f32, unless it is f64."""
    if source not in FORMATS:
        return x
    return x.convert(F32) if x.dtype.is_float else decode(x, source)


def _round(x: Num, goal: DType, rounding: str, target: Target) -> Num:
    """From f32 or f64 to the holder of any float type."""
    if goal.bits >= x.width or (goal is F32 and rounding == "rne"):
        return x.convert(goal)
    if goal is F32:
        return _shorten(x, rounding, target)
    if x.dtype is F64:
        x = _shorten(x, "rod", target)
    held = holder(goal, target)
    return x.convert(goal) if held is goal and rounding == "rne" else encode(x, goal, rounding).bitcast(held)


def _shorten(x: Num, rounding: str, target: Target) -> Num:
    """From f64 to f32, towards zero or to odd."""
    if rounding == "rod" and x.value.shape and target.fp64_vectors:
        return x.apply("ftrunc", dtype=F32, rounding="rod")
    nearest = x.convert(F32)
    back = nearest.convert(F64)
    bits = where(abs(back) > abs(x), nearest.bits() - 1, nearest.bits())
    return (where(back.ne(x), bits | 1, bits) if rounding == "rod" else bits).as_float()


def _from_integer(name: str, x: Num, goal: DType, target: Target) -> Num:
    extend = "sext" if name == "sitofp" else "zext"
    if x.dtype is I1:
        one = 1 if name == "uitofp" else -1
        held = holder(goal, target)
        true = Num(x.builder, x.builder.const(one if held is goal else FORMATS[goal].encode(one), held))
        return where(x, true, 0)
    if goal is F16 and x.dtype is I8 and target.has("zvfh"):
        return x.apply(name, dtype=F16)
    wide = F64 if goal is F64 else F32
    x = x.resize(max(x.width, wide.bits // 2), extend)
    if goal is BF16 and x.width >= F32.bits:  # the other formats end before f32 runs out of integers
        x = _round_to_odd(x, abs(x.apply(name, dtype=F32)))
    return _round(x.apply(name, dtype=wide), goal, "rne", target)


def _round_to_odd(x: Num, size: Num) -> Num:
    """Fold an integer's low bits into one, so that f32 holds it exactly, with at least two bits more than bf16."""
    low = x.const(0)
    for start in range(24, x.width, 14):
        low = where(size >= 2.0**start, (1 << start - 10) - 1, low)
    return (x | ((x & low) + low)) & ~low


def _to_integer(name: str, x: Num, goal: DType, rounding: str, target: Target) -> Num:
    if rounding != "rtz" or target.truncating_conversions or (x.dtype is F64 and not target.fp64_vectors):
        return x.apply(name, dtype=goal, rounding=rounding)
    down = x.apply(name, dtype=goal, rounding="rdn")
    return down if name == "fptoui" else where(x < 0, x.apply(name, dtype=goal, rounding="rup"), down)
