"""Computes integer arithmetic. Where C leaves the result undefined, it gives RISC-V's."""

from collections.abc import Callable

import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter.arrays import Array, bits, signed, wrap
from tritonrv.compiler.ir.nodes import Op


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, a, np.fmod(a, b))


def _quotient(a: Array, b: Array) -> Array:
    # numpy's `//` rounds down rather than towards zero. With the remainder taken off, there is nothing to round.
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _high_product(a: Array, b: Array, width: int) -> Array:
    """The high half of a product, which is signed if the arrays' type is."""
    if width < 64:
        wide = np.dtype(f"{a.dtype.kind}8")
        return np.asarray((a.astype(wide) * b.astype(wide)) >> width)
    # This is long multiplication with two 32-bit digits. It works for both signs, since the high digits keep the
    # operands' type and the low digits are never negative.
    low_mask = 0xFFFF_FFFF
    a_high, a_low = a >> 32, a & low_mask
    b_high, b_low = b >> 32, b & low_mask
    carry = ((bits(a_low) * bits(b_low)) >> 32).astype(a.dtype)
    first_cross = a_high * b_low + carry
    second_cross = a_low * b_high + (first_cross & low_mask)
    return np.asarray(a_high * b_high + (first_cross >> 32) + (second_cross >> 32))


def _rule(read: Callable[[Array], Array], operation: Callable[[Array, Array, int], Array]) -> Callable[..., Array]:
    """`read` takes each operand as signed or as unsigned. `operation` is then given both, and their width."""

    def rule(op: ops.IntegerBinary, a: Array, b: Array) -> Array:
        dtype = op.result.dtype
        result = operation(read(a), read(b), dtype.bits)
        return result if result.dtype == np.bool_ else wrap(result, dtype)

    return rule


INTEGER_RULES: dict[type[Op], Callable[..., Array]] = {
    ops.Add: _rule(signed, lambda a, b, _: a + b),
    ops.Sub: _rule(signed, lambda a, b, _: a - b),
    ops.Mul: _rule(signed, lambda a, b, _: a * b),
    ops.And: _rule(np.asarray, lambda a, b, _: a & b),
    ops.Or: _rule(np.asarray, lambda a, b, _: a | b),
    ops.Xor: _rule(np.asarray, lambda a, b, _: a ^ b),
    ops.SMin: _rule(signed, lambda a, b, _: np.minimum(a, b)),
    ops.SMax: _rule(signed, lambda a, b, _: np.maximum(a, b)),
    ops.UMin: _rule(bits, lambda a, b, _: np.minimum(a, b)),
    ops.UMax: _rule(bits, lambda a, b, _: np.maximum(a, b)),
    ops.SMulHi: _rule(signed, _high_product),
    ops.UMulHi: _rule(bits, _high_product),
    ops.SDiv: _rule(signed, lambda a, b, _: _quotient(a, b)),
    ops.UDiv: _rule(bits, lambda a, b, _: _quotient(a, b)),
    ops.SRem: _rule(signed, lambda a, b, _: _remainder(a, b)),
    ops.URem: _rule(bits, lambda a, b, _: _remainder(a, b)),
    ops.Shl: _rule(bits, lambda a, b, width: a << (b & (width - 1))),
    ops.LShr: _rule(bits, lambda a, b, width: a >> (b & (width - 1))),
    ops.AShr: _rule(signed, lambda a, b, width: a >> (b & (width - 1))),
}
