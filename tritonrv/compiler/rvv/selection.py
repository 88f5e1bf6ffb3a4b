"""Chooses an RVV instruction for each vector op: the `.vx` and `.vf` forms, and widening and fused ones.

    fma(fext(a), fext(b), c)        ->    vfwmacc
    tail(fadd(total, x), total)     ->    vfadd, tail undisturbed

A 16-bit float that the target can only convert is held as an integer, and is a float just at those instructions.
"""

import itertools
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.ops import INTEGER_BINARY
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import BF16, F16, F32, I1, I16, I64, PTR, DType, Type
from tritonrv.compiler.rvv import integers
from tritonrv.compiler.rvv.instructions import AGNOSTIC, TAIL_UNDISTURBED, UNDISTURBED, Instructions
from tritonrv.machine.cost_model import CostModel
from tritonrv.machine.target import Target

FLOAT = {
    "fadd": "vfadd", "fsub": "vfsub", "fmul": "vfmul", "fdiv": "vfdiv", "fmin": "vfmin", "fmax": "vfmax",
    "copysign": "vfsgnj", "fsqrt": "vfsqrt", "frec7": "vfrec7", "frsqrt7": "vfrsqrt7",
}  # fmt: skip
REVERSED = {"fsub": "vfrsub", "fdiv": "vfrdiv"}
FUSED = {
    (False, False): "macc",
    (True, False): "nmsac",
    (False, True): "msac",
    (True, True): "nmacc",
}  # by negated product, addend
KEPT = frozenset({"for", "while", "if", "strips", "undefined", "vreduce"})  # `llvm.py` writes these, once LMUL is known


def select_instructions(kernel: Kernel, target: Target) -> Kernel:
    selector = _Selector(kernel, target)
    return remove_dead_code(rewrite(kernel, selector.select, selector.held))


def _chain_loads(kernel: Kernel) -> dict[Op, Value]:
    """For a load that feeds multiply-adds in place, the one before it, from which it may as well take its tail.

    The two then share a register and a tail policy with those multiply-adds, so no `vsetvli` comes between them.
    """
    tails = {}
    for block in (region for op in kernel.body.walk() for region in op.regions):
        last_use = {value: at for at, op in enumerate(block.ops) for value in op.operands}
        factors = {value for op in block.ops if "in_place" in op.attrs for value in op.operands[:2]}
        loads = [(at, op) for at, op in enumerate(block.ops) if op.name == "vload" and op.result in factors]
        for (_, earlier), (at, load) in itertools.pairwise(loads):
            free = last_use[earlier.result] < at and earlier.result.type == load.result.type
            if free and load.operands[3].made_by("undefined"):
                tails[load] = earlier.result
    return tails


class _Selector:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.target = target
        self.as_integers = {BF16} if target.has("zvfh") else {BF16, F16}
        self.uses = Uses(kernel.body)
        self.model = CostModel(target)
        self.tails = _chain_loads(kernel)

    def held(self, type_: Type) -> Type:
        return Type(I16, lanes=type_.lanes) if type_.dtype in self.as_integers else type_

    def select(self, b: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | Value | None:
        lanes = next((value.type.lanes for value in op.results + op.operands if value.type.lanes), None)
        if op.name in KEPT:
            return None
        if lanes is None:
            return self._scalar(b, op, operands)
        self.b, self.v = b, Instructions(b, lanes, operands[-1])
        if op.name in INTEGER_BINARY:
            return self._widening_integer(op) or integers.binary(self.v, self.target, op.name, *operands[:2])
        if op.name in FLOAT:
            return self._widening_float(op) or self._float(op.name, operands[:-1])
        if op.name in ("vload", "vstore"):
            return self._access(op, operands)
        return self._other(op, operands[:-1])

    def _scalar(self, b: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op.name == "const" and op.result.dtype in self.as_integers:
            number = np.array(op.attrs["value"], np.float16 if op.result.dtype is F16 else ml_dtypes.bfloat16)
            return b.const(int(number.view(np.int16)), I16)
        if op.name == "fext" and op.operands[0].dtype in self.as_integers:
            return b.apply("fext", b.apply("bitcast", operands[0], dtype=op.operands[0].dtype), dtype=F32)
        if op.name == "ftrunc" and op.result.dtype in self.as_integers:
            return b.apply("bitcast", b.apply("ftrunc", operands[0], dtype=op.result.dtype, **op.attrs), dtype=I16)
        return None

    def _other(self, op: Op, operands: list[Value]) -> Value:
        b, v, dtype = self.b, self.v, self.held(op.result.type).dtype
        match op.name:
            case "splat":
                return v.vector(operands[0])
            case "lane_index":
                return v.compute("vid", dtype=dtype, mnemonic="vid.v")
            case "icmp" | "fcmp":
                return integers.compare(v, op.attrs["predicate"], *operands)
            case "select" if dtype is I1:
                test, chosen, otherwise = operands
                return v.logic("vmor", v.logic("vmand", test, chosen), v.logic("vmandn", otherwise, test))
            case "select":
                return v.merge(*operands)
            case "fneg" | "fabs":
                return v.compute("vfsgnjn" if op.name == "fneg" else "vfsgnjx", operands[0], operands[0])
            case "fma":
                return self._multiply_add(op)
            case "sext" | "zext":
                return v.widen(operands[0], dtype, signed=op.name == "sext")
            case "trunc":
                return v.narrow(operands[0], dtype)
            case "bitcast":
                return v.reinterpret(operands[0], dtype)
            case "keep_tail":
                return self._tail(op, *operands)
            case "any_lane":
                count = v.call("vcpop", "vcpop.m", [operands[0], v.vl], Type(I64), 8)
                return b.apply("icmp", count, v.number(0), predicate="ne")
            case "slide_up" | "slide_down":
                source, name = operands[0], op.name.replace("slide_", "vslide")
                below = source if op.name == "slide_up" else v.undefined(dtype)
                return v.call(name, f"{name}.vx", [below, *operands, v.vl, v.number(AGNOSTIC)], source.type, dtype.bits)
            case "extract":
                source, position = operands[0], v.vl
                if position.constant != 0:
                    arguments = [v.undefined(dtype), source, position, v.number(1), v.number(AGNOSTIC)]
                    source = v.call("vslidedown", "vslidedown.vx", arguments, source.type, dtype.bits)
                name = "vfmv.f.s" if dtype.is_float else "vmv.x.s"
                return v.call(name, name, [source], Type(dtype), dtype.bits)
        return self._convert(op, operands[0])

    def _float(self, name: str, operands: list[Value]) -> Value:
        if not operands[0].type.lanes and name in REVERSED:
            return self.v.compute(REVERSED[name], operands[1], operands[0])
        return self.v.compute(FLOAT[name], self.v.vector(operands[0]), *operands[1:])

    def _convert(self, op: Op, source: Value) -> Value:
        v, before, after = self.v, op.operands[0].dtype, op.result.dtype
        rounding = op.attrs.get("rounding", "rne")
        change = "w" if after.bits > before.bits else "n" if after.bits < before.bits else ""
        kinds = {"sitofp": "f.x", "uitofp": "f.xu", "fptosi": "x.f", "fptoui": "xu.f"}.get(op.name, "f.f")
        fixed = f"{rounding}." if rounding in ("rtz", "rod") else ""
        name = (
            f"vf{change}cvt{'bf16' if BF16 in (before, after) else ''}.{fixed}{kinds}.{'w' if change == 'n' else 'v'}"
        )
        exact = change == "w" and after.is_float
        result = v.compute(
            name, v.reinterpret(source, before), dtype=after, rounding=None if fixed or exact else rounding
        )
        return v.reinterpret(result, self.held(op.result.type).dtype)

    def _narrow_float(self, value: Value, multiplied: bool) -> Value | None:
        """What the value was widened from, if instructions can take it in that form."""
        widening = value.made_by("fext")
        if not widening:
            return None
        source = widening.operands[0]
        usable = (
            self.target.has("zvfbfwma") and multiplied if source.dtype is BF16 else source.dtype not in self.as_integers
        )
        return self.v.reinterpret(self.b.new[source], source.dtype) if usable else None

    def _multiply_add(self, op: Op) -> Value:
        def unsigned(value: Value) -> tuple[Value, bool]:
            negation = value.made_by("fneg") if value.type.lanes else None
            return (negation.operands[0], True) if negation else (value, False)

        (left, a), (right, b), (addend, c) = map(unsigned, op.operands[:3])
        name, total = FUSED[a != b, c], self.b.new[addend]
        x, y = (self._narrow_float(factor, multiplied=name == "macc") for factor in (left, right))
        if x and y and x.dtype is y.dtype and (x.type.lanes or y.type.lanes) and addend.type.lanes:
            return self.v.accumulate(f"vfw{name}{'bf16' if x.dtype is BF16 else ''}", total, x, y)
        return self.v.accumulate(
            f"vf{name}", total, self.b.new[left], self.b.new[right], in_place="in_place" in op.attrs
        )

    def _widening_float(self, op: Op) -> Value | None:
        if op.name not in ("fadd", "fsub", "fmul"):
            return None
        v, wide = self.v, op.result.dtype
        x, y = (self._narrow_float(side, False) if self.uses.count(side) == 1 else None for side in op.operands[:2])
        if x and y and x.dtype is y.dtype and x.type.lanes:
            return v.compute(f"vfw{op.name[1:]}", x, y, dtype=wide)
        for side, other in (op.operands[:2], op.operands[1::-1]) if op.name == "fadd" else ():
            narrow = self._narrow_float(side, True) if self.uses.count(side) == 1 and side.type.lanes else None
            # Multiplying by one is exact, and needs the sum's register only if this is its last use.
            if (
                narrow
                and other.type.lanes
                and self._cost("vfwmacc.vf", narrow.dtype) < self._add_apart(narrow.dtype, wide)
            ):
                name = "vfwmaccbf16" if narrow.dtype is BF16 else "vfwmacc"
                return v.accumulate(name, self.b.new[other], self.b.const(1, narrow.dtype), narrow)
        return None

    def _add_apart(self, narrow: DType, wide: DType) -> float:
        return self._cost("vfwcvt.f.f.v", narrow) + self._cost("vfadd.vv", wide)

    def _cost(self, mnemonic: str, dtype: DType) -> float:
        return self.model.vector(mnemonic, dtype.bits)

    def _widening_integer(self, op: Op) -> Value | None:
        """`total + x * y` as one instruction, which widens if both factors were widened."""
        for side, other in (op.operands[:2], op.operands[1::-1]) if op.name == "add" else ():
            product = side.made_by("mul")
            if not (product and side.is_vector and other.is_vector and self.uses.count(side) == 1) or side.dtype is I1:
                continue
            sources = [factor.made_by("sext") for factor in product.operands[:2]]
            halves = [
                each.operands[0] for each in sources if each and each.operands[0].dtype.bits * 2 == side.dtype.bits
            ]
            if len(halves) == 2:
                return self.v.accumulate("vwmacc", *(self.b.new[value] for value in (other, *halves)))
            if product.operands[1].constant is None:
                return self.v.accumulate("vmacc", *(self.b.new[value] for value in (other, *product.operands[:2])))
        return None

    def _tail(self, op: Op, new: Value, old: Value) -> Value:
        made, v = new.made_by("rvv"), self.v
        if made and op.operands[0].op and op.operands[0].op.operands[-1:] == op.operands[-1:]:
            if made.attrs["first_operand"] == "tail":
                return self.b.emit("rvv", [old, *made.operands[1:]], [new.type], **made.attrs).result
            if made.attrs["first_operand"] == "total" and made.operands[0] is old:
                return self.b.emit(
                    "rvv", [*made.operands[:-1], v.number(TAIL_UNDISTURBED)], [new.type], **made.attrs
                ).result
        return v.call("vmv.v.v", "vmv.v.v", [old, v.vector(new), v.vl], old.type, old.dtype.bits)

    def _access(self, op: Op, operands: list[Value]) -> list[Value]:
        v, loads = self.v, op.name == "vload"
        address, step, mask, *data, vl = operands
        dtype = data[0].dtype
        data = [self.b.new[self.tails[op]]] if op in self.tails else data
        if len(data) > 1:
            assert mask.constant, "a nest stores segments only where no mask is left"
            self.b.emit(
                "store_segments", [address, step, *data, vl], contiguous=step.constant == dtype.size * len(data)
            )
            return []
        if step.type.lanes:
            name, mnemonic = ("vluxei", "vluxei64.v") if loads else ("vsoxei", "vsoxei64.v")
        else:
            name = f"v{'l' if loads else 's'}{'' if step.constant == dtype.size else 's'}e"
            mnemonic = f"{name}{dtype.bits}.v"
        arguments = [
            data[0],
            self.b.emit("to_pointer", [address], [Type(PTR)]).result,
            *([] if len(name) == 3 else [step]),
        ]
        if mask.constant != 1:
            name, arguments = (
                f"{name}.mask",
                [*arguments, v.vector(mask), vl, *([v.number(UNDISTURBED)] if loads else [])],
            )
        else:
            arguments.append(vl)
        loaded = v.call(name, mnemonic, arguments, data[0].type if loads else None, dtype.bits)
        return [loaded] if loads else []
