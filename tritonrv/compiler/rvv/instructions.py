"""RVV instructions as IR ops, with their operands in the order of LLVM's `llvm.riscv.*` intrinsics.

    rvv(operands...) {intrinsic, mnemonic, sew, shape}

`mnemonic` and `sew` find its cost. `shape` tells later passes how it uses its first operand:
"tail" takes the tail from it, "total" adds to it, and "plain" does neither.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, I8, I64, INTEGERS, DType, Lanes, Type

ROUNDING_MODES = {"rne": 7, "rdn": 2, "rup": 3}  # 7 reads `frm`, which is round-to-nearest-even, and costs no CSR write
UNDISTURBED, TAIL_UNDISTURBED, AGNOSTIC = 0, 2, 3
ROUNDS = frozenset({
    "vfadd", "vfsub", "vfrsub", "vfmul", "vfdiv", "vfrdiv", "vfsqrt", "vfrec7", "vfwadd", "vfwsub", "vfwmul",
    "vfredusum",
})  # fmt: skip
SHIFTS = frozenset({"vsll", "vsrl", "vsra", "vnsrl"})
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


class Instructions:
    """Emits instructions that work on `vl` lanes."""

    def __init__(self, b: Builder, lanes: Lanes, vl: Value) -> None:
        self.b, self.lanes, self.vl = b, lanes, vl

    def type(self, dtype: DType) -> Type:
        return Type(dtype, lanes=self.lanes)

    def number(self, value: int) -> Value:
        return self.b.const(value, I64)

    def undefined(self, dtype: DType) -> Value:
        return self.b.emit("undefined", (), [self.type(dtype)]).result

    def call(
        self,
        intrinsic: str,
        mnemonic: str,
        operands: Sequence[Value],
        result: Type | None,
        sew: int,
        shape: str = "plain",
    ) -> Value:
        """Gives the result, or for a store its `vl`."""
        op = self.b.emit(
            "rvv",
            operands,
            [result] if result else [],
            intrinsic=intrinsic,
            mnemonic=mnemonic,
            sew=sew,
            first_operand=shape,
        )
        return op.result if result else self.vl

    def compute(
        self,
        intrinsic: str,
        *operands: Value,
        dtype: DType | None = None,
        mnemonic: str = "",
        rounding: str | None = None,
    ) -> Value:
        """An instruction of the usual shape: a tail, the operands, perhaps a rounding mode, and vl."""
        dtype = dtype or operands[0].dtype
        sew = (
            dtype.bits
            if intrinsic in ("vsext", "vzext")
            else min(dtype.bits, operands[0].dtype.bits)
            if operands
            else dtype.bits
        )
        rounding = rounding or ("rne" if intrinsic in ROUNDS else None)
        mode = [self.number(ROUNDING_MODES[rounding])] if rounding else []
        if not mnemonic:
            mnemonic = intrinsic if "." in intrinsic else f"{intrinsic}.v{_kind(operands[1]) if operands[1:] else ''}"
        if intrinsic in SHIFTS and not operands[1].type.lanes and operands[1].dtype is not I64:
            operands = (operands[0], self.b.apply("zext", operands[1], dtype=I64))
        return self.call(
            intrinsic, mnemonic, [self.undefined(dtype), *operands, *mode, self.vl], self.type(dtype), sew, "tail"
        )

    def accumulate(self, intrinsic: str, total: Value, left: Value, right: Value, *, in_place: bool = False) -> Value:
        """A multiply-add. LLVM may turn it round to overwrite a factor, which upsets a full register tile.

        It can't if the tail is undisturbed, so that is how one is kept `in_place`.
        """
        if left.type.lanes and not right.type.lanes:
            left, right = right, left
        mode = [self.number(ROUNDING_MODES["rne"])] if total.dtype.is_float else []
        policy = self.number(TAIL_UNDISTURBED if in_place else AGNOSTIC)
        operands = [self.vector(total), left, self.vector(right), *mode, self.vl, policy]
        return self.call(
            intrinsic, f"{intrinsic}.v{_kind(left)}", operands, self.type(total.dtype), right.dtype.bits, "total"
        )

    def compare(self, intrinsic: str, left: Value, right: Value) -> Value:
        priced_as = "vmfeq" if left.dtype.is_float else "vmseq"  # some of the others are pseudo-instructions
        return self.call(
            intrinsic, f"{priced_as}.v{_kind(right)}", [left, right, self.vl], self.type(I1), left.dtype.bits
        )

    def logic(self, intrinsic: str, *masks: Value) -> Value:
        return self.call(intrinsic, "vmand.mm", [*map(self.vector, masks), self.vl], self.type(I1), 8)

    def merge(self, mask: Value, chosen: Value, otherwise: Value) -> Value:
        if chosen.type.lanes and not otherwise.type.lanes:
            mask, chosen, otherwise = self.logic("vmnand", mask, mask), otherwise, chosen
        intrinsic = "vfmerge" if chosen.dtype.is_float and not chosen.type.lanes else "vmerge"
        return self.compute(intrinsic, self.vector(otherwise), chosen, self.vector(mask), mnemonic="vmerge.vvm")

    def vector(self, value: Value) -> Value:
        """The value in every lane. `registers.py` may take such a splat out of its loop."""
        if value.type.lanes:
            return value
        if value.dtype is not I1:
            return self.compute("vfmv.v.f" if value.dtype.is_float else "vmv.v.x", value)
        if value.constant is not None:
            return self.logic("vmset" if value.constant else "vmclr")
        return self.compare("vmsne", self.vector(self.b.apply("zext", value, dtype=I8)), self.b.const(0, I8))

    def narrow(self, value: Value, dtype: DType) -> Value:
        if dtype is I1:
            return self.compare(
                "vmsne", self.compute("vand", value, self.b.const(1, value.dtype)), self.b.const(0, value.dtype)
            )
        while value.dtype is not dtype:
            value = self.compute(
                "vnsrl", value, self.number(0), dtype=INTEGERS[value.dtype.bits // 2], mnemonic="vnsrl.wi"
            )
        return value

    def widen(self, value: Value, dtype: DType, signed: bool) -> Value:
        name = "sext" if signed else "zext"
        if not value.type.lanes:
            return self.b.apply(name, value, dtype=dtype)
        if value.dtype is I1:
            return self.merge(value, self.b.const(-1 if signed else 1, dtype), self.b.const(0, dtype))
        return self.compute(f"v{name}", value, dtype=dtype, mnemonic=f"v{name}.vf{dtype.bits // value.dtype.bits}")

    def reinterpret(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        return self.b.emit("bitcast", [value], [Type(dtype, lanes=value.type.lanes)]).result


def _kind(operand: Value) -> str:
    return "v" if operand.type.lanes else "f" if operand.dtype.is_float else "x"
