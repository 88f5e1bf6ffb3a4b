"""Lets a dot start from the tile that is added to it, so that the sum stays in the dot's own registers.

    c + dot(a, b, 0)    ->    dot(a, b, c)

This only reassociates a sum, which the language allows.
"""

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify


def absorb_addends(kernel: Kernel) -> Kernel:
    if not kernel.body.find(ops.Dot):
        return kernel
    uses = Uses(kernel.body)

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if not isinstance(op, (ops.Add, ops.FAdd)):
            return None
        for product, addend in ((op.left, op.right), (op.right, op.left)):
            dot = product.defined_by(ops.Dot)
            if dot and dot.addend.constant == 0 and uses.count(product) == 1 and addend.shape:
                return b.emit("dot", [b.new[dot.left], b.new[dot.right], b.new[addend]], [op.result.type]).result
        return None

    return simplify(rewrite(kernel, rule))
