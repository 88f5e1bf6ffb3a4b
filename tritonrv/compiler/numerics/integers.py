"""Builds the functions that count and reverse bits, and the high half of a product, from plain integer ops."""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import I32, I64
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.machine.target import Target


def _spans(x: Num) -> list[int]:
    """The powers of two below the width of x."""
    return [1 << k for k in range(x.width.bit_length() - 1)]


def _stripes(x: Num, span: int) -> int:
    """A mask of `span` ones, `span` zeros and so on, from the lowest bit: 0x55..., 0x33..., 0x0F... for 1, 2 and 4."""
    return ((1 << x.width) - 1) // ((1 << span) + 1)


def popc(x: Num) -> Num:
    """Counts the set bits: first in each pair of bits, then in each nibble, then in each byte."""
    pairs = x - (x.lshr(1) & _stripes(x, 1))
    nibbles = (pairs & _stripes(x, 2)) + (pairs.lshr(2) & _stripes(x, 2))
    byte_counts = (nibbles + nibbles.lshr(4)) & _stripes(x, 4)
    one_in_each_byte = (1 << x.width) // 0xFF  # Multiplying by this adds up all bytes in the highest one.
    return (byte_counts * one_in_each_byte).lshr(x.width - 8).resize(I32.bits)


def clz(x: Num) -> Num:
    """Counts the leading zeros. They are the only zeros left once the highest one is copied to every bit below it."""
    for span in _spans(x):
        x = x | x.lshr(span)
    return popc(~x)


def ffs(x: Num) -> Num:
    """The position of the lowest set bit, counted from 1. `x ^ (x - 1)` has ones in that bit and all below it."""
    return where(x.eq(0), 0, popc(x ^ (x - 1)))


def brev(x: Num) -> Num:
    """Reverses the bits, by swapping neighbouring bits, then neighbouring pairs, and so on."""
    for span in _spans(x):
        x = (x.lshr(span) & _stripes(x, span)) | ((x & _stripes(x, span)) << span)
    return x


def expand_high_products(kernel: Kernel, target: Target) -> Kernel:
    """Builds 64-bit `smulhi` and `umulhi` from 32-bit halves, for vector units that lack them (Zve64f)."""

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if not isinstance(op, ops.SMulHi | ops.UMulHi) or op.result.dtype is not I64:
            return None
        a, b = (Num(rewriter, operand) for operand in operands)
        product = _unsigned_high_product(a, b)
        if isinstance(op, ops.SMulHi):
            # Read as unsigned, a negative factor is 2^64 too large, which adds the other factor to the high half.
            product = product - ((a >> 63) & b) - ((b >> 63) & a)
        return product.value

    return kernel if target.fp64_vectors else rewrite(kernel, rule)


def _unsigned_high_product(a: Num, b: Num) -> Num:
    """Long multiplication with two 32-bit digits. The two cross terms are added one by one, so no sum overflows."""

    def high(x: Num) -> Num:
        return x.lshr(32)

    def low(x: Num) -> Num:
        return x & 0xFFFF_FFFF

    first_cross = high(a) * low(b) + high(low(a) * low(b))
    second_cross = low(a) * high(b) + low(first_cross)
    return high(a) * high(b) + high(first_cross) + high(second_cross)
