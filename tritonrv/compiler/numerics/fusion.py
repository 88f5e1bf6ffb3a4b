"""Fuses the multiplies and adds of the user's kernel into `fma` ops.

This runs before math functions are expanded, because the expansions rely on exactly the roundings that they write.
"""

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite


def fuse_multiply_adds(kernel: Kernel) -> Kernel:
    """`fadd(fmul(a, b), c)` becomes `fma(a, b, c)`, and likewise `fsub`.

    The product must have no other use. It must also run as often as the sum, so it needs the same block and shape.
    """
    uses = Uses(kernel.body)
    block_of = {op: block for block in kernel.body.blocks() for op in block.ops}

    def fusable_product(term: Value, sum_op: Op) -> ops.FMul | None:
        product = term.defined_by(ops.FMul)
        if product is None or uses.count(term) != 1:
            return None
        runs_as_often = block_of[product] is block_of[sum_op] and term.shape == sum_op.result.shape
        return product if runs_as_often else None

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if not isinstance(op, ops.FAdd | ops.FSub):
            return None
        new, subtracts = rewriter.new, isinstance(op, ops.FSub)
        # The right side is tried first. In `total * decay + a * b`, that leaves the total as the addend.
        if product := fusable_product(op.right, op):
            factor = rewriter.apply("fneg", new[product.left]) if subtracts else new[product.left]
            return rewriter.apply("fma", factor, new[product.right], new[op.left])
        if product := fusable_product(op.left, op):
            addend = rewriter.apply("fneg", new[op.right]) if subtracts else new[op.right]
            return rewriter.apply("fma", new[product.left], new[product.right], addend)
        return None

    return rewrite(kernel, rule)
