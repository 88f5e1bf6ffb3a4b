"""Selects instructions for integer and mask arithmetic, and for comparisons."""

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, I8, I64, INTEGERS
from tritonrv.compiler.rvv.instructions import Instructions
from tritonrv.machine.target import Target

Kind = type[ops.IntegerBinary]

INTRINSICS: dict[Kind, str] = {
    ops.Add: "vadd", ops.Sub: "vsub", ops.Mul: "vmul", ops.SMulHi: "vmulh", ops.UMulHi: "vmulhu",
    ops.SDiv: "vdiv", ops.UDiv: "vdivu", ops.SRem: "vrem", ops.URem: "vremu",
    ops.SMin: "vmin", ops.SMax: "vmax", ops.UMin: "vminu", ops.UMax: "vmaxu",
    ops.And: "vand", ops.Or: "vor", ops.Xor: "vxor", ops.Shl: "vsll", ops.LShr: "vsrl", ops.AShr: "vsra",
}  # fmt: skip
MASK_INTRINSICS: dict[Kind, str] = {ops.And: "vmand", ops.Or: "vmor", ops.Xor: "vmxor"}
SIGNED = (ops.Sub, ops.SMulHi, ops.SDiv, ops.SRem, ops.SMin, ops.SMax)  # These read a set bit of a mask as -1.
COMPARISONS = {
    "eq": "vmseq", "ne": "vmsne", "slt": "vmslt", "sle": "vmsle", "sgt": "vmsgt", "sge": "vmsge",
    "ult": "vmsltu", "ule": "vmsleu", "ugt": "vmsgtu", "uge": "vmsgeu",
    "oeq": "vmfeq", "une": "vmfne", "olt": "vmflt", "ole": "vmfle", "ogt": "vmfgt", "oge": "vmfge",
}  # fmt: skip
MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}  # the relation that holds with the sides swapped


def compare(rvv: Instructions, predicate: str, left: Value, right: Value) -> Value:
    """Compares masks, integers or floats."""
    family, relation = predicate[:-2], predicate[-2:]  # as "s" and "lt" make "slt"
    if left.dtype is I1:
        if predicate in ("eq", "ne"):
            return rvv.mask_logic("vmxnor" if predicate == "eq" else "vmxor", left, right)
        left, right = (rvv.widen(side, I8, signed=family == "s") for side in (left, right))
    if not left.is_vector:  # Only the right side may be a scalar.
        left, right, relation = right, left, MIRRORED.get(relation, relation)
    return rvv.compare(COMPARISONS[family + relation], left, right)


def select(rvv: Instructions, condition: Value, if_true: Value, if_false: Value) -> Value:
    """Chooses between values of any type. There is no merge instruction for masks."""
    if if_true.dtype is not I1:
        return rvv.merge(condition, if_true, if_false)
    where_set = rvv.mask_logic("vmand", condition, if_true)
    where_clear = rvv.mask_logic("vmandn", if_false, condition)
    return rvv.mask_logic("vmor", where_set, where_clear)


def fuse_multiply_add(rvv: Instructions, op: ops.Add, uses: Uses) -> Value | None:
    """Makes one instruction of `total + x * y`, if nothing else needs the product. It widens if both factors were."""
    if op.result.dtype is I1 or not (op.left.is_vector and op.right.is_vector):
        return None
    for term, total in ((op.left, op.right), (op.right, op.left)):
        product = term.defined_by(ops.Mul)
        if not product or uses.count(term) != 1:
            continue
        narrow_left, narrow_right = _at_half_width(product.left), _at_half_width(product.right)
        if narrow_left and narrow_right:
            return rvv.multiply_add("vwmacc", rvv.new(total), rvv.new(narrow_left), rvv.new(narrow_right))
        if not _is_power_of_two(product.right.constant):  # That product becomes a shift.
            return rvv.multiply_add("vmacc", rvv.new(total), rvv.new(product.left), rvv.new(product.right))
    return None


def widening_add(rvv: Instructions, op: ops.Add, uses: Uses) -> Value | None:
    """Makes one instruction of a sum of two vectors, of which one was sign-extended from half its width for this.

    The instruction extends that operand itself, so the result has the same bits.
    """
    for term, total in ((op.left, op.right), (op.right, op.left)):
        narrow = _at_half_width(term)
        if narrow and narrow.is_vector and total.is_vector and uses.count(term) == 1:
            return rvv.widening_add(rvv.new(total), rvv.new(narrow))
    return None


def widening_multiply(rvv: Instructions, op: ops.Mul) -> Value | None:
    """Makes one instruction of a product whose factors were both sign-extended from half their width."""
    left, right = _at_half_width(op.left), _at_half_width(op.right)
    if not (left and right):
        return None
    vector, other = (left, right) if left.is_vector else (right, left)
    return rvv.compute("vwmul", rvv.splat(rvv.new(vector)), rvv.new(other), dtype=op.result.dtype)


def truncate(rvv: Instructions, op: ops.Trunc, uses: Uses) -> Value:
    """The instruction that halves a width is a shift, so it can do a shift by a scalar on the way."""
    shift = op.source.defined_by(ops.LShr, ops.AShr)
    if not shift or shift.right.is_vector or uses.count(op.source) != 1 or op.result.dtype is I1:
        return rvv.narrow(rvv.new(op.source), op.result.dtype)
    intrinsic, half = "vnsrl" if isinstance(shift, ops.LShr) else "vnsra", INTEGERS[op.source.dtype.bits // 2]
    shifted = rvv.compute(intrinsic, rvv.new(shift.left), rvv.new(shift.right), dtype=half, mnemonic="vnsrl.wx")
    return rvv.narrow(shifted, op.result.dtype)


def _at_half_width(value: Value) -> Value | None:
    """What the value was sign-extended from, if that is half as wide."""
    extension = value.defined_by(ops.SExt)
    return extension.source if extension and 2 * extension.source.dtype.bits == value.dtype.bits else None


def _is_power_of_two(number: int | None) -> bool:
    return number is not None and number > 0 and number.bit_count() == 1


def binary(rvv: Instructions, target: Target, kind: Kind, left: Value, right: Value) -> Value:
    if left.dtype is I1:
        return _binary_on_masks(rvv, target, kind, left, right)
    if kind is ops.Sub and not left.is_vector:
        return rvv.compute("vrsub", right, left)
    number = right.constant
    if number is not None and number > 1:
        is_power_of_two = _is_power_of_two(number)
        if kind is ops.Mul and is_power_of_two:
            return rvv.compute("vsll", left, rvv.i64(number.bit_length() - 1))
        can_multiply_high = left.dtype is not I64 or target.fp64_vectors  # Zve64f has no 64-bit `vmulh`.
        if issubclass(kind, ops.Division) and (is_power_of_two or can_multiply_high):
            return _divide_by_constant(rvv, target, kind, left, number)
    return rvv.compute(INTRINSICS[kind], rvv.splat(left), right)


def _binary_on_masks(rvv: Instructions, target: Target, kind: Kind, left: Value, right: Value) -> Value:
    if kind is ops.Xor and right.constant:
        return rvv.mask_not(left)
    if kind in MASK_INTRINSICS:
        return rvv.mask_logic(MASK_INTRINSICS[kind], left, right)
    if issubclass(kind, ops.Shift):
        return rvv.splat(left)  # Any amount is zero, modulo the width.
    left_bytes, right_bytes = (rvv.widen(side, I8, signed=kind in SIGNED) for side in (left, right))
    return rvv.narrow(binary(rvv, target, kind, left_bytes, right_bytes), I1)


def _divide_by_constant(rvv: Instructions, target: Target, kind: Kind, dividend: Value, divisor: int) -> Value:
    """Multiplies by a fixed-point reciprocal, after Granlund and Montgomery (1994). `vdiv` costs as much as 40 adds."""
    bits = dividend.dtype.bits
    log2_divisor = (divisor - 1).bit_length()  # rounded up
    is_power_of_two = divisor.bit_count() == 1
    is_signed = kind in SIGNED

    def apply(step: Kind, left: Value, right: Value | int) -> Value:
        operand = rvv.builder.const(right, dividend.dtype) if isinstance(right, int) else right
        return binary(rvv, target, step, left, operand)

    def sign_of_dividend() -> Value:
        return apply(ops.AShr, dividend, bits - 1)  # -1 or 0

    if kind is ops.URem and is_power_of_two:
        return apply(ops.And, dividend, divisor - 1)
    if is_power_of_two and not is_signed:
        quotient = apply(ops.LShr, dividend, log2_divisor)
    elif is_power_of_two:
        # A shift rounds down, so a negative dividend first gets `divisor - 1` added.
        bias = apply(ops.LShr, sign_of_dividend(), bits - log2_divisor)
        quotient = apply(ops.AShr, apply(ops.Add, bias, dividend), log2_divisor)
    elif is_signed:
        # As a signed constant the reciprocal is 2**bits too small. Adding the dividend makes up for that.
        reciprocal = (1 << (bits + log2_divisor - 1)) // divisor + 1
        high = apply(ops.Add, apply(ops.SMulHi, dividend, reciprocal), dividend)
        rounded_down = apply(ops.AShr, high, log2_divisor - 1)
        quotient = apply(ops.Sub, rounded_down, sign_of_dividend())
    else:
        # The reciprocal has one more bit than fits. That bit adds the dividend, in a way that can't overflow.
        reciprocal = (((1 << log2_divisor) - divisor) << bits) // divisor + 1
        high = apply(ops.UMulHi, dividend, reciprocal)
        half_of_sum = apply(ops.Add, apply(ops.LShr, apply(ops.Sub, dividend, high), 1), high)
        quotient = apply(ops.LShr, half_of_sum, log2_divisor - 1)

    if kind in (ops.SDiv, ops.UDiv):
        return quotient
    return apply(ops.Sub, dividend, apply(ops.Mul, quotient, divisor))
