"""Instruction selection for integer and mask arithmetic."""

from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, I8
from tritonrv.compiler.rvv.instructions import Instructions
from tritonrv.machine.target import Target

BINARY = {
    "add": "vadd", "sub": "vsub", "mul": "vmul", "and": "vand", "or": "vor", "xor": "vxor",
    "smin": "vmin", "smax": "vmax", "umin": "vminu", "umax": "vmaxu", "smulhi": "vmulh", "umulhi": "vmulhu",
    "sdiv": "vdiv", "udiv": "vdivu", "srem": "vrem", "urem": "vremu", "shl": "vsll", "lshr": "vsrl", "ashr": "vsra",
}  # fmt: skip
COMPARISONS = {
    "eq": "vmseq", "ne": "vmsne", "slt": "vmslt", "sle": "vmsle", "sgt": "vmsgt", "sge": "vmsge",
    "ult": "vmsltu", "ule": "vmsleu", "ugt": "vmsgtu", "uge": "vmsgeu",
    "oeq": "vmfeq", "une": "vmfne", "olt": "vmflt", "ole": "vmfle", "ogt": "vmfgt", "oge": "vmfge",
}  # fmt: skip
MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def compare(v: Instructions, predicate: str, left: Value, right: Value) -> Value:
    if left.dtype is I1 and predicate in ("eq", "ne"):
        return v.logic("vmxnor" if predicate == "eq" else "vmxor", left, right)
    if left.dtype is I1:
        left, right = (v.widen(side, I8, signed=predicate[0] == "s") for side in (left, right))
    if not left.type.lanes:
        left, right, predicate = right, left, predicate[:-2] + MIRRORED.get(predicate[-2:], predicate[-2:])
    return v.compare(COMPARISONS[predicate], left, right)


def binary(v: Instructions, target: Target, name: str, left: Value, right: Value) -> Value:
    dtype, number = left.dtype, right.constant
    if dtype is I1:
        if name == "xor" and number:
            return v.logic("vmnand", left, left)
        if name in ("and", "or", "xor"):
            return v.logic(f"vm{name}", left, right)
        if name in ("shl", "lshr", "ashr"):
            return v.vector(left)  # any amount is zero, modulo the width
        wide = [v.widen(side, I8, signed=name[0] == "s") for side in (left, right)]
        return v.narrow(binary(v, target, name, *wide), I1)
    if name == "sub" and not left.type.lanes:
        return v.compute("vrsub", right, left)
    if number is not None and number > 1:
        if name == "mul" and number.bit_count() == 1:
            return v.compute("vsll", left, v.number(number.bit_length() - 1))
        can_multiply_high = dtype.bits < 64 or target.fp64_vectors or number.bit_count() == 1
        if name in ("sdiv", "udiv", "srem", "urem") and can_multiply_high:
            return _divide_by_constant(v, target, name, left, number)
    return v.compute(BINARY[name], v.vector(left), right)


def _divide_by_constant(v: Instructions, target: Target, name: str, x: Value, divisor: int) -> Value:
    """Multiply by a fixed-point reciprocal, after Granlund and Montgomery (1994): `vdiv` costs as much as 40 adds."""
    bits, power = x.dtype.bits, (divisor - 1).bit_length()

    def op(name: str, left: Value, right: Value | int) -> Value:
        return binary(v, target, name, left, v.b.const(right, x.dtype) if isinstance(right, int) else right)

    exact = divisor.bit_count() == 1
    if name == "urem" and exact:
        return op("and", x, divisor - 1)
    if name[0] == "u" and exact:
        quotient = op("lshr", x, power)
    elif name[0] == "u":
        high = op("umulhi", x, (((1 << power) - divisor) << bits) // divisor + 1)
        quotient = op("lshr", op("add", op("lshr", op("sub", x, high), 1), high), power - 1)
    elif exact:
        quotient = op("ashr", op("add", op("lshr", op("ashr", x, bits - 1), bits - power), x), power)
    else:
        high = op("add", op("smulhi", x, (1 << bits + power - 1) // divisor + 1), x)
        quotient = op("sub", op("ashr", high, power - 1), op("ashr", x, bits - 1))
    return quotient if name.endswith("div") else op("sub", x, op("mul", quotient, divisor))
