"""Builds RVV instructions as `rvv` ops, with their operands in the order of LLVM's `llvm.riscv.*` intrinsics.

Most intrinsics take the vector that gives the result's tail, then the sources, then perhaps a rounding mode, and `vl`:

    %sum: f32<lanes0> = rvv %tail, %x, f32 1.0, i64 7, %vl [intrinsic='vfadd', mnemonic='vfadd.vf', ...]

One intrinsic serves the `.vv`, `.vx` and `.vf` forms. The mnemonic is used only to find the instruction's cost.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter
from tritonrv.compiler.ir.types import I1, I8, I64, INTEGERS, DType, Lanes, Type

# Mode 7 reads `frm`, which is round-to-nearest-even, and so costs no CSR write.
ROUNDING_MODES = {"rne": 7, "rdn": 2, "rup": 3}
# A policy says what becomes of the lanes beyond `vl` and of those that are masked off.
UNDISTURBED, TAIL_UNDISTURBED, AGNOSTIC = 0, 2, 3
MASK_SEW = 8  # An instruction on masks has no element width of its own, so it is priced as for bytes.

# These intrinsics always take a rounding mode.
ROUNDS = frozenset({
    "vfadd", "vfsub", "vfrsub", "vfmul", "vfdiv", "vfrdiv", "vfsqrt", "vfrec7", "vfwadd", "vfwsub", "vfwmul",
    "vfredusum", "vfncvt.f.f.w",
})  # fmt: skip
SHIFTS = frozenset({"vsll", "vsrl", "vsra", "vnsrl", "vnsra"})  # A scalar amount must be an i64.
SPLATS = frozenset({"vmv.v.x", "vfmv.v.f", "vid"})  # `vid` counts as one, since it too reads no vector.


class Combiner(NamedTuple):
    """The two instructions that apply one binary op: lane by lane, and across the lanes."""

    elementwise: str
    reduction: str
    is_idempotent: bool  # Taking in an element twice does not change the result.


COMBINERS = {
    "add": Combiner("vadd", "vredsum", is_idempotent=False),
    "xor": Combiner("vxor", "vredxor", is_idempotent=False),
    "fadd": Combiner("vfadd", "vfredusum", is_idempotent=False),
    "and": Combiner("vand", "vredand", is_idempotent=True),
    "or": Combiner("vor", "vredor", is_idempotent=True),
    "smin": Combiner("vmin", "vredmin", is_idempotent=True),
    "smax": Combiner("vmax", "vredmax", is_idempotent=True),
    "umin": Combiner("vminu", "vredminu", is_idempotent=True),
    "umax": Combiner("vmaxu", "vredmaxu", is_idempotent=True),
    "fmin": Combiner("vfmin", "vfredmin", is_idempotent=True),
    "fmax": Combiner("vfmax", "vfredmax", is_idempotent=True),
}


def lanes_of(op: Op) -> Lanes | None:
    """The lanes of the nest that the op belongs to, or None if it is a scalar op."""
    if isinstance(op, (ops.Strips, ops.Length)):
        return op.lanes
    for value in op.results + op.operands:
        if value.type.lanes:
            return value.type.lanes
    return None


class Instructions:
    """Emits the instructions that replace one vector op. They work on `vl` lanes, and take values of the new kernel."""

    def __init__(self, builder: Rewriter, lanes: Lanes, vl: Value) -> None:
        self.builder = builder
        self.lanes = lanes
        self.vl = vl

    def new(self, old: Value) -> Value:
        """What stands in the new kernel for a value of the old one."""
        return self.builder.new[old]

    def vector_type(self, dtype: DType) -> Type:
        return Type(dtype, lanes=self.lanes)

    def i64(self, number: int) -> Value:
        return self.builder.const(number, I64)

    def undefined(self, dtype: DType) -> Value:
        return self.builder.emit("undefined", (), [self.vector_type(dtype)]).result

    def emit(
        self,
        intrinsic: str,
        mnemonic: str,
        operands: Sequence[Value],
        result: Type | None,
        sew: int,
        first_operand: Literal["tail", "total", "plain"] = "plain",
    ) -> Op:
        """Emits any instruction, with just the operands that are given."""
        types = [result] if result else []
        return self.builder.emit(
            "rvv", operands, types, intrinsic=intrinsic, mnemonic=mnemonic, sew=sew, first_operand=first_operand
        )

    def compute(
        self,
        intrinsic: str,
        *sources: Value,
        dtype: DType | None = None,
        mnemonic: str = "",
        rounding: str | None = None,
    ) -> Value:
        """Emits an instruction of the usual shape. Its result has the first source's type, unless `dtype` is given."""
        dtype = dtype or sources[0].dtype
        # SEW is the narrower side of a widening or narrowing instruction, but the wider side of an extension.
        has_sew_of_result = intrinsic in ("vsext", "vzext") or not sources
        sew = dtype.bits if has_sew_of_result else min(dtype.bits, sources[0].dtype.bits)
        mnemonic = mnemonic or _usual_mnemonic(intrinsic, sources)
        if intrinsic in ROUNDS:
            rounding = rounding or "rne"
        rounding_mode = [self.i64(ROUNDING_MODES[rounding])] if rounding else []
        if intrinsic in SHIFTS:
            shifted, amount = sources
            if not amount.is_vector and amount.dtype is not I64:
                sources = (shifted, self.builder.apply("zext", amount, dtype=I64))
        operands = [self.undefined(dtype), *sources, *rounding_mode, self.vl]
        return self.emit(intrinsic, mnemonic, operands, self.vector_type(dtype), sew, "tail").result

    def multiply_add(self, intrinsic: str, total: Value, left: Value, right: Value, *, in_place: bool = False) -> Value:
        """LLVM may turn a multiply-add round to overwrite a factor, which upsets a full register tile.

        It can't if the tail is undisturbed, so that is how the result is made to stay `in_place`.
        """
        if left.is_vector and not right.is_vector:
            left, right = right, left  # Only the first factor may be a scalar.
        rounding_mode = [self.i64(ROUNDING_MODES["rne"])] if total.dtype.is_float else []
        policy = self.i64(TAIL_UNDISTURBED if in_place else AGNOSTIC)
        operands = [self.splat(total), left, self.splat(right), *rounding_mode, self.vl, policy]
        mnemonic = f"{intrinsic}.v{_form_letter(left)}"
        return self.emit(intrinsic, mnemonic, operands, self.vector_type(total.dtype), right.dtype.bits, "total").result

    def widening_add(self, wide: Value, narrow: Value) -> Value:
        operands = [self.undefined(wide.dtype), wide, narrow, self.vl]
        return self.emit("vwadd.w", "vwadd.wv", operands, wide.type, narrow.dtype.bits, "tail").result

    def compare(self, intrinsic: str, left: Value, right: Value) -> Value:
        priced_as = "vmfeq" if left.dtype.is_float else "vmseq"  # Some of the others are pseudo-instructions.
        mnemonic = f"{priced_as}.v{_form_letter(right)}"
        return self.emit(intrinsic, mnemonic, [left, right, self.vl], self.vector_type(I1), left.dtype.bits).result

    def mask_logic(self, intrinsic: str, *masks: Value) -> Value:
        operands = [*map(self.splat, masks), self.vl]
        return self.emit(intrinsic, "vmand.mm", operands, self.vector_type(I1), MASK_SEW).result

    def mask_not(self, mask: Value) -> Value:
        return self.mask_logic("vmnand", mask, mask)

    def merge(self, mask: Value, if_true: Value, if_false: Value) -> Value:
        if if_true.is_vector and not if_false.is_vector:  # Only the side for a set mask may be a scalar.
            mask, if_true, if_false = self.mask_not(mask), if_false, if_true
        intrinsic = "vfmerge" if if_true.dtype.is_float and not if_true.is_vector else "vmerge"
        return self.compute(intrinsic, self.splat(if_false), if_true, self.splat(mask), mnemonic="vmerge.vvm")

    def slide(self, intrinsic: str, destination: Value, source: Value, distance: Value) -> Value:
        """The lanes that nothing moves into come from `destination`."""
        operands = [destination, source, distance, self.vl, self.i64(AGNOSTIC)]
        return self.emit(intrinsic, f"{intrinsic}.vx", operands, source.type, source.dtype.bits).result

    def splat(self, value: Value) -> Value:
        """A scalar in every lane, or a vector as it is. `hoisting.py` may later take the splat out of its loop."""
        if value.is_vector:
            return value
        if value.dtype is not I1:
            return self.compute("vfmv.v.f" if value.dtype.is_float else "vmv.v.x", value)
        if value.constant is not None:
            return self.mask_logic("vmset" if value.constant else "vmclr")
        as_bytes = self.splat(self.builder.apply("zext", value, dtype=I8))
        return self.compare("vmsne", as_bytes, self.builder.const(0, I8))

    def narrow(self, value: Value, dtype: DType) -> Value:
        """Truncates integers. An instruction can only halve their width."""
        if dtype is I1:
            low_bit = self.compute("vand", value, self.builder.const(1, value.dtype))
            return self.compare("vmsne", low_bit, self.builder.const(0, value.dtype))
        while value.dtype is not dtype:
            half = INTEGERS[value.dtype.bits // 2]
            value = self.compute("vnsrl", value, self.i64(0), dtype=half, mnemonic="vnsrl.wi")
        return value

    def widen(self, value: Value, dtype: DType, signed: bool) -> Value:
        """Extends a scalar integer, a mask or a vector of integers."""
        extend = "sext" if signed else "zext"
        if not value.is_vector:
            return self.builder.apply(extend, value, dtype=dtype)
        if value.dtype is I1:
            return self.merge(value, self.builder.const(-1 if signed else 1, dtype), self.builder.const(0, dtype))
        factor = dtype.bits // value.dtype.bits
        return self.compute(f"v{extend}", value, dtype=dtype, mnemonic=f"v{extend}.vf{factor}")

    def reinterpret(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        return self.builder.emit("bitcast", [value], [Type(dtype, lanes=value.type.lanes)]).result


def _usual_mnemonic(intrinsic: str, sources: Sequence[Value]) -> str:
    if "." in intrinsic:
        return intrinsic  # It names its form already, as `vfmv.v.f` does.
    return f"{intrinsic}.v{_form_letter(sources[1])}" if len(sources) > 1 else f"{intrinsic}.v"


def _form_letter(operand: Value) -> str:
    """The last letter of `.vv`, `.vf` or `.vx`."""
    if operand.is_vector:
        return "v"
    return "f" if operand.dtype.is_float else "x"
