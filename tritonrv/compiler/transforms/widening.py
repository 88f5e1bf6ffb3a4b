"""Widens index arithmetic to 64 bits, so that merging may stretch it.

    addptr(p, iota[64] * stride)    ->    addptr(p, sext(iota[64]) * sext(stride))

The 32-bit product fits while `iota` is 64 long, but may not once it is as long as a whole loop. Only the ops that the
index analysis reads as exact are widened, so no value changes. A comparison becomes that of its sides' difference with
zero, since stretching leaves the difference as it was even where it makes each side grow.
"""

from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import VIEWS, Add
from tritonrv.compiler.ir.types import I64


def widen_operands(kernel: Kernel, readers: set[Op], indexer: Indexer) -> None:
    """Changes, in place, some `sext`, `zext`, `addptr` and `icmp` ops whose operands the analysis reads as exact."""
    for block in kernel.body.blocks():
        if readers.isdisjoint(block.ops):
            continue
        widener = _Widener(Block(), kernel, indexer)
        for op in block.ops:
            if op in readers:
                widener.rewrite(op)
            else:
                widener.block.ops.append(op)
        block.ops = widener.block.ops


class _Widener(Builder):
    def __init__(self, block: Block, kernel: Kernel, indexer: Indexer) -> None:
        super().__init__(block, kernel.loc)
        self.indexer = indexer
        self._wide: dict[Value, Value] = {}

    def rewrite(self, op: Op) -> None:
        self.loc = op.loc
        if op.name == "addptr":
            op.operands[1] = self._widened(op.operands[1])
        elif op.name == "icmp":
            difference = self.apply("sub", *map(self._widened, op.operands), no_wrap=True)
            op.operands = [difference, self.const(0, I64)]
            op.attrs["predicate"] = "s" + op.attrs["predicate"][1:]  # an unsigned one has sides that aren't negative
        else:
            op = Add([self._widened(op.operands[0]), self.const(0, I64)], op.loc, no_wrap=True).taking_over(op)
        self.block.ops.append(op)

    def _widened(self, value: Value) -> Value:
        if value not in self._wide:
            op = value.op
            if not op or not value.shape or not self.indexer.is_exact(op):
                wide = value if value.dtype is I64 else self.apply("sext", value, dtype=I64)
            elif op.name in VIEWS:
                wide = self.view(op.name, self._widened(op.operands[0]), value.shape, **op.attrs)
            elif op.name in ("sext", "zext", "trunc"):
                wide = self._widened(op.operands[0])
            elif op.name == "shl":
                factor = self.const(2 ** (op.operands[1].constant % value.dtype.bits), I64)
                wide = self.apply("mul", self._widened(op.operands[0]), factor, no_wrap=True)
            else:
                wide = self.apply(op.name, *map(self._widened, op.operands), no_wrap=True)
            self._wide[value] = wide
        return self._wide[value]
