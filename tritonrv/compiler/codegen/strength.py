"""Replaces a product of a loop's counter and a stride by a value that the loop carries and adds to.

    for i { load(base + i * stride) }    ->    for i, offset { load(base + offset); yield offset + step * stride }

LLVM does this only where the product is sure to be used on every pass, which a bounds test hides from it.
"""

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value


def reduce_strength(kernel: Kernel) -> Kernel:
    """Changes a loop IR kernel in place."""
    for block in kernel.body.blocks():
        for loop in [op for op in block.ops if op.name == "for" and any(inner.regions for inner in op.regions[0].ops)]:
            at = block.ops.index(loop)
            block.ops[at:at] = _carry_products(loop)
    return kernel


def _carry_products(loop: Op) -> list[Op]:
    """Gives the ops that must come before the loop."""
    (body,), outside = loop.regions, set(loop.captures())
    before, end = Builder(Block(), loop.loc), Builder(body, loop.loc)
    for op in [op for op in body.ops if op.name == "mul" and body.args[0] in op.operands]:
        stride = next((value for value in op.operands if value in outside and value.constant is None), None)
        if stride is None or op.result.type.lanes:
            continue
        offset = op.result
        body.ops.remove(op)
        offset.op = None
        body.args.append(offset)
        body.yields.append(end.apply("add", offset, before.apply("mul", loop.operands[2], stride)))
        loop.operands.append(before.apply("mul", loop.operands[0], stride))
        loop.results.append(Value(offset.type, loop))
    return before.block.ops
