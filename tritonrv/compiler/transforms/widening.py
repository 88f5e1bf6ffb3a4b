"""Widens index arithmetic to 64 bits, so that coalescing may stretch it.

    addptr(p, iota[64] * stride)    ->    addptr(p, sext(iota[64]) * sext(stride))

The 32-bit product fits while `iota` is 64 long, but may not once it is as long as a whole loop. Only ops that are known
not to wrap are widened, so no value changes. A comparison becomes that of its sides' difference with zero, since
stretching leaves the difference as it was even where it makes each side grow.
"""

from collections.abc import Set

from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import I64
from tritonrv.compiler.recursion import Recursive, solve


def widen_operands(kernel: Kernel, readers: Set[Op], indexer: Indexer) -> None:
    """Changes the kernel in place. `readers` are `sext`, `zext`, `addptr` and `icmp` ops."""
    for block in kernel.body.blocks():
        if readers.isdisjoint(block.ops):
            continue
        widener = _Widener(Builder(Block(), kernel.loc), indexer)
        for op in block.ops:
            replacement = widener.with_wide_operands(op) if op in readers else op
            widener.b.block.ops.append(replacement)
        block.ops = widener.b.block.ops


class _Widener:
    def __init__(self, b: Builder, indexer: Indexer) -> None:
        self.b, self.indexer = b, indexer
        self._wide: dict[Value, Value] = {}

    def with_wide_operands(self, op: Op) -> Op:
        """Appends the wide arithmetic, and gives the op that reads it."""
        b = self.b
        b.loc = op.loc
        if isinstance(op, ops.AddPtr):
            op.offset = self._widened(op.offset)
            return op
        if isinstance(op, ops.ICmp):
            difference = b.apply("sub", self._widened(op.left), self._widened(op.right), no_wrap=True)
            signed = "s" + op.predicate[1:]  # the sides of an unsigned one are known not to be negative
            return ops.ICmp([difference, b.const(0, I64)], op.loc, predicate=signed).taking_over(op)
        assert isinstance(op, ops.Cast)
        return ops.Add([self._widened(op.source), b.const(0, I64)], op.loc, no_wrap=True).taking_over(op)

    def _widened(self, value: Value) -> Value:
        return solve(value, self._widen, self._wide)

    def _widen(self, value: Value) -> Recursive[Value, Value]:
        b, op = self.b, value.op
        if not op or not value.shape or not self.indexer.looks_into(op):
            return value if value.dtype is I64 else b.apply("sext", value, dtype=I64)
        if isinstance(op, ops.Shl):
            factor = b.const(1 << (op.right.constant % value.dtype.bits), I64)
            (shifted,) = yield [op.left]
            return b.apply("mul", shifted, factor, no_wrap=True)
        operands = yield op.operands
        if isinstance(op, ops.View):
            return b.view(op.name, operands[0], value.shape, **op.attrs)
        return operands[0] if isinstance(op, ops.Cast) else b.apply(op.name, *operands, no_wrap=True)
