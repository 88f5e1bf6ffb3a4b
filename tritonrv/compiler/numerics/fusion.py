"""Fuse the user's multiplies and adds. It runs before the math expansions, which keep the roundings they write."""

from collections import Counter

from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite


def fuse_multiply_adds(kernel: Kernel) -> Kernel:
    """`fadd(fmul(a, b), c)` becomes `fma(a, b, c)`, and likewise `fsub`.

    The product must have no other use, and must run as often as the sum: in its block, and in its shape.
    """
    blocks = kernel.body.blocks()
    uses = Counter(value for block in blocks for value in block.yields)
    uses.update(operand for op in kernel.body.walk() for operand in op.operands)
    home = {op: block for block in blocks for op in block.ops}

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op.name not in ("fadd", "fsub"):
            return None
        for side in (1, 0):  # in `total * decay + a * b`, the right side leaves the total as the addend
            term = op.operands[side]
            product = term.made_by("fmul")
            if product and uses[term] == 1 and home[product] is home[op] and term.shape == op.result.shape:
                a, b = (rewriter.new[factor] for factor in product.operands)
                addend = operands[1 - side]
                if op.name == "fsub" and side:
                    a = rewriter.apply("fneg", a)
                elif op.name == "fsub":
                    addend = rewriter.apply("fneg", addend)
                return rewriter.apply("fma", a, b, addend)
        return None

    return rewrite(kernel, rule)
