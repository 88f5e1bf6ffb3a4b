"""The rule for `tl.dot_scaled` decodes both operands to f32, multiplies them by their scales, and takes a plain dot.

The formats are those of the OCP Microscaling (MX) specification.
"""

from tritonrv.compiler.frontend.elementwise import convert_float
from tritonrv.compiler.frontend.rules import Rule, optional_operands
from tritonrv.compiler.frontend.syntax import Operation
from tritonrv.compiler.frontend.tiles import stack
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import F32, I32, Shape

# The 16 values of the 4-bit format e2m1, in the order of their codes.
_E2M1 = tuple(sign * size for sign in (1, -1) for size in (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0))
_E8M0_NAN = 255
_F32_MANTISSA_BITS = 23
_SMALLEST_SCALE_BITS = 1 << 22  # 2 ** -127, which is a subnormal in f32


def _with_length(shape: Shape, axis: int, *lengths: int) -> Shape:
    """The shape with one axis replaced by one or more axes of these lengths."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def _decode(b: Builder, x: Value, packed_axis: int) -> Value:
    """Converts an operand to f32. An integer operand holds two e2m1 numbers in each byte, the first in the low half."""
    if x.dtype.is_float:
        return convert_float(b, x, F32)
    byte = b.apply("zext", x, dtype=I32)
    halves = [b.apply("and", byte, b.const(0xF, I32)), b.apply("lshr", byte, b.const(4, I32))]
    pairs = stack(b, [b.apply("lookup", half, dtype=F32, table=_E2M1) for half in halves], packed_axis + 1)
    return b.reshape(pairs, _with_length(x.shape, packed_axis, 2 * x.static_shape[packed_axis]))


def _decode_scale(b: Builder, scale: Value) -> Value:
    """Converts a scale to f32. An integer scale is e8m0, which stands for 2 ** (scale - 127), or for NaN if 255."""
    if scale.dtype.is_float:
        return convert_float(b, scale, F32)
    exponent = b.apply("zext", scale, dtype=I32)
    # e8m0 has the bias of f32, so a scale is the exponent field of its value. Only 0 is not, as that would give 0.0.
    exponent_field = b.apply("shl", exponent, b.const(_F32_MANTISSA_BITS, I32))
    bits = b.apply("umax", exponent_field, b.const(_SMALLEST_SCALE_BITS, I32))
    is_nan = b.apply("icmp", exponent, b.const(_E8M0_NAN, I32), predicate="eq")
    return b.apply("select", is_nan, b.const(float("nan"), F32), b.apply("bitcast", bits, dtype=F32))


def _operand(b: Builder, x: Value, scale: Value | None, k_axis: int, packed_along_k: bool) -> Value:
    """Decodes one factor and applies its scales. Each scale covers a group of neighbours along K."""
    last = len(x.shape) - 1
    other_axis = last - 1 if k_axis == last else last  # M or N
    x = _decode(b, x, packed_axis=k_axis if packed_along_k else other_axis)
    if scale is None:
        return x
    factors = _decode_scale(b, scale)
    if k_axis != last:  # both scales come with K last
        factors = b.permute(factors, (*range(last - 1), last, last - 1))
    groups = factors.static_shape[k_axis]
    group_size = x.static_shape[k_axis] // groups
    factors = b.reshape(factors, _with_length(factors.shape, k_axis, groups, 1))
    factors = b.broadcast(factors, _with_length(x.shape, k_axis, groups, group_size))
    return b.apply("fmul", x, b.reshape(factors, x.shape))


def _dot_scaled(b: Builder, op: Operation, *operands: Value) -> Value:
    x, y, total = operands[:3]
    x_scale, y_scale = optional_operands(op, operands)[3:]
    last = len(x.shape) - 1
    x = _operand(b, x, x_scale, last, op.flag("lhs_k_pack", default=True))
    y = _operand(b, y, y_scale, last - 1, op.flag("rhs_k_pack", default=True))
    total = convert_float(b, total, F32)
    return convert_float(b, b.emit("dot", [x, y, total], [total.type]).result, op.type.dtype)


RULES: dict[str, Rule] = {"tt.dot_scaled": _dot_scaled}
