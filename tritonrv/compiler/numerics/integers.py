"""Counting and reversing bits, and the high half of a product, from plain integer ops."""

from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import I32, I64
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.machine.target import Target


def _spans(x: Num) -> list[int]:
    return [1 << k for k in range(x.width.bit_length() - 1)]


def _stripes(x: Num, span: int) -> int:
    """`span` ones, `span` zeros and so on, from the lowest bit."""
    return ((1 << x.width) - 1) // ((1 << span) + 1)


def popc(x: Num) -> Num:
    x = x - (x.lshr(1) & _stripes(x, 1))
    x = (x & _stripes(x, 2)) + (x.lshr(2) & _stripes(x, 2))
    x = (x + x.lshr(4)) & _stripes(x, 4)
    return (x * ((1 << x.width) // 255)).lshr(x.width - 8).resize(I32.bits)


def clz(x: Num) -> Num:
    for span in _spans(x):
        x = x | x.lshr(span)
    return popc(~x)


def ffs(x: Num) -> Num:
    return where(x.eq(0), 0, popc(x ^ (x - 1)))


def brev(x: Num) -> Num:
    for span in _spans(x):
        x = (x.lshr(span) & _stripes(x, span)) | ((x & _stripes(x, span)) << span)
    return x


def expand_high_products(kernel: Kernel, target: Target) -> Kernel:
    """Build 64-bit `smulhi` and `umulhi` from 32-bit halves, for vector units that lack them (Zve64f)."""

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op.name not in ("smulhi", "umulhi") or op.result.dtype is not I64:
            return None
        a, b = (Num(rewriter, operand) for operand in operands)
        half = 2**32 - 1
        inner = a.lshr(32) * (b & half) + ((a & half) * (b & half)).lshr(32)
        outer = (a & half) * b.lshr(32) + (inner & half)
        high = a.lshr(32) * b.lshr(32) + inner.lshr(32) + outer.lshr(32)
        if op.name == "smulhi":
            high = high - ((a >> 63) & b) - ((b >> 63) & a)
        return high.value

    return kernel if target.fp64_vectors else rewrite(kernel, rule)
