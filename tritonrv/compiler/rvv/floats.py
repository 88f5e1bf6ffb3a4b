"""Selects instructions for float arithmetic and conversions, with their widening and fused forms.

    fma(fext(a), fext(b), c)    ->    vfwmacc
    fma(fneg(a), b, c)          ->    vfnmsac
    fmul(fext(a), fext(b))      ->    vfwmul

A 16-bit float that the target can only convert is held as an i16, and is a float just at the instructions that take it.
"""

import ml_dtypes
import numpy as np

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import BF16, F16, F32, I16, DType, Type
from tritonrv.compiler.rvv.instructions import Instructions
from tritonrv.machine.cost_model import CostModel
from tritonrv.machine.target import Target

INTRINSICS: dict[type[Op], str] = {
    ops.FAdd: "vfadd", ops.FSub: "vfsub", ops.FMul: "vfmul", ops.FDiv: "vfdiv", ops.FMin: "vfmin", ops.FMax: "vfmax",
    ops.CopySign: "vfsgnj", ops.FSqrt: "vfsqrt", ops.FRec7: "vfrec7", ops.FRsqrt7: "vfrsqrt7",
}  # fmt: skip
REVERSED: dict[type[Op], str] = {ops.FSub: "vfrsub", ops.FDiv: "vfrdiv"}  # for a scalar on the left
WIDENING: dict[type[Op], str] = {ops.FAdd: "vfwadd", ops.FSub: "vfwsub", ops.FMul: "vfwmul"}
SIGN_INJECTIONS: dict[type[Op], str] = {ops.FNeg: "vfsgnjn", ops.FAbs: "vfsgnjx"}  # of a value's sign into itself
# How a multiply-add's name ends, by whether its product is negated and whether its addend is.
MULTIPLY_ADDS = {(False, False): "macc", (True, False): "nmsac", (False, True): "msac", (True, True): "nmacc"}
# How a conversion's name gives the kinds of its result and its source.
CONVERSIONS: dict[type[Op], str] = {
    ops.FExt: "f.f", ops.FTrunc: "f.f", ops.SIToFP: "f.x", ops.UIToFP: "f.xu", ops.FPToSI: "x.f", ops.FPToUI: "xu.f",
}  # fmt: skip
ROUNDINGS_IN_THE_NAME = ("rtz", "rod")  # These have instructions of their own, which take no rounding mode.


class FloatSelector:
    def __init__(self, target: Target, uses: Uses) -> None:
        self._target = target
        self._uses = uses
        self._model = CostModel(target)
        self._held_as_integers = {BF16} if target.has("zvfh") else {BF16, F16}

    def held_type(self, type_: Type) -> Type:
        """The type that a value has after instruction selection."""
        return Type(I16, lanes=type_.lanes) if type_.dtype in self._held_as_integers else type_

    def scalar(self, builder: Builder, op: Op, operands: list[Value]) -> Value | None:
        """Replaces a scalar op that makes or reads a float that is held as an integer. Any other gives None."""
        match op:
            case ops.Const() if op.result.dtype in self._held_as_integers:
                number = np.array(op.value, np.float16 if op.result.dtype is F16 else ml_dtypes.bfloat16)
                return builder.const(int(number.view(np.int16)), I16)
            case ops.FExt() if op.source.dtype in self._held_as_integers:
                as_float = builder.apply("bitcast", *operands, dtype=op.source.dtype)
                return builder.apply("fext", as_float, dtype=F32)
            case ops.FTrunc() if op.result.dtype in self._held_as_integers:
                as_float = builder.apply("ftrunc", *operands, dtype=op.result.dtype, rounding=op.rounding)
                return builder.apply("bitcast", as_float, dtype=I16)
        return None

    def arithmetic(self, rvv: Instructions, op: ops.FloatArithmetic, sources: list[Value]) -> Value:
        if isinstance(op, ops.Fma):
            return self._multiply_add(rvv, op)
        if isinstance(op, ops.Binary) and (widening := self._widening(rvv, op)):
            return widening
        kind, (first, *others) = type(op), sources
        if kind in SIGN_INJECTIONS:
            return rvv.compute(SIGN_INJECTIONS[kind], first, first)
        if kind in REVERSED and not first.is_vector:
            return rvv.compute(REVERSED[kind], *others, first)
        return rvv.compute(INTRINSICS[kind], rvv.splat(first), *others)

    def convert(self, rvv: Instructions, op: ops.Cast) -> Value:
        """Converts to or from floats, with an instruction such as `vfwcvt.f.x.v` or `vfncvt.rod.f.f.w`."""
        before, after = op.source.dtype, op.result.dtype
        widens, narrows = after.bits > before.bits, after.bits < before.bits
        rounding = op.rounding if isinstance(op, (ops.FTrunc, ops.FloatToInteger)) else "rne"

        if isinstance(op, ops.FExt) and before is F16 and before not in self._held_as_integers:
            cost = self._model.vector
            if cost("vfwmul.vf", before.bits) < cost("vfwcvt.f.f.v", before.bits):  # Multiplying by one is exact.
                return rvv.compute("vfwmul", rvv.new(op.source), rvv.builder.const(1, before), dtype=after)

        stem = "vfwcvt" if widens else "vfncvt" if narrows else "vfcvt"
        if BF16 in (before, after):
            stem += "bf16"
        if rounding in ROUNDINGS_IN_THE_NAME:
            stem += f".{rounding}"
        intrinsic = f"{stem}.{CONVERSIONS[type(op)]}.{'w' if narrows else 'v'}"

        is_exact = widens and after.is_float
        rounding_mode = None if is_exact or rounding in ROUNDINGS_IN_THE_NAME else rounding
        source = rvv.reinterpret(rvv.new(op.source), before)
        result = rvv.compute(intrinsic, source, dtype=after, rounding=rounding_mode)
        return rvv.reinterpret(result, self.held_type(op.result.type).dtype)

    def _multiply_add(self, rvv: Instructions, op: ops.Fma) -> Value:
        left, is_left_negated = _without_negation(op.left)
        right, is_right_negated = _without_negation(op.right)
        addend, is_addend_negated = _without_negation(op.addend)
        ending = MULTIPLY_ADDS[is_left_negated != is_right_negated, is_addend_negated]
        total = rvv.new(addend)

        narrow_left = self._before_widening(rvv, left, for_vfwmacc=ending == "macc")
        narrow_right = self._before_widening(rvv, right, for_vfwmacc=ending == "macc")
        if narrow_left and narrow_right and narrow_left.dtype is narrow_right.dtype:
            has_vector_factor = narrow_left.is_vector or narrow_right.is_vector
            if has_vector_factor and addend.is_vector:
                intrinsic = _widening_multiply_add(ending, narrow_left.dtype)
                return rvv.multiply_add(intrinsic, total, narrow_left, narrow_right)
        return rvv.multiply_add(f"vf{ending}", total, rvv.new(left), rvv.new(right), in_place=op.in_place)

    def _widening(self, rvv: Instructions, op: ops.Binary) -> Value | None:
        """An instruction that also does the `fext` of its operands, if that saves at least one conversion."""
        if type(op) not in WIDENING:
            return None
        left, right = (self._before_widening(rvv, side, for_vfwmacc=False) for side in (op.left, op.right))
        saves_conversion = any(side.is_vector and self._uses.count(side) == 1 for side in (op.left, op.right))
        if left and right and left.dtype is right.dtype and left.is_vector and saves_conversion:
            return rvv.compute(WIDENING[type(op)], left, right, dtype=op.result.dtype)
        return self._add_by_multiplying(rvv, op) if isinstance(op, ops.FAdd) else None

    def _add_by_multiplying(self, rvv: Instructions, op: ops.FAdd) -> Value | None:
        """Writes `total + fext(x)` as the widening multiply-add `total + 1 * x`, where that is cheaper.

        Multiplying by one is exact, and needs the total's register only if this is its last use.
        """
        if not (op.left.is_vector and op.right.is_vector):
            return None
        for term, total in ((op.left, op.right), (op.right, op.left)):
            narrow = self._before_widening(rvv, term, for_vfwmacc=True) if self._uses.count(term) == 1 else None
            if not narrow:
                continue
            cost = self._model.vector
            convert_and_add = cost("vfwcvt.f.f.v", narrow.dtype.bits) + cost("vfadd.vv", total.dtype.bits)
            if cost("vfwmacc.vf", narrow.dtype.bits) < convert_and_add:
                one = rvv.builder.const(1, narrow.dtype)
                return rvv.multiply_add(_widening_multiply_add("macc", narrow.dtype), rvv.new(total), one, narrow)
        return None

    def _before_widening(self, rvv: Instructions, value: Value, for_vfwmacc: bool) -> Value | None:
        """What an old value was widened from, as a new value, if a widening instruction can take it in that form."""
        extension = value.defined_by(ops.FExt)
        if not extension:
            return None
        narrow = extension.source
        if narrow.dtype is BF16:
            is_usable = for_vfwmacc and self._target.has("zvfbfwma")  # No other arithmetic takes bf16.
        else:
            is_usable = narrow.dtype not in self._held_as_integers
        return rvv.reinterpret(rvv.new(narrow), narrow.dtype) if is_usable else None


def _without_negation(value: Value) -> tuple[Value, bool]:
    """What a vector is the negation of and True, or else the value itself and False."""
    negation = value.defined_by(ops.FNeg)
    return (negation.source, True) if negation and value.is_vector else (value, False)


def _widening_multiply_add(ending: str, narrow: DType) -> str:
    return f"vfw{ending}bf16" if narrow is BF16 else f"vfw{ending}"
