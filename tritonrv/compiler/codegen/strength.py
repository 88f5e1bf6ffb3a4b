"""Strength reduction: replaces the product of a loop's counter and a stride by a value that the loop carries.

    for i { row = base + i * stride; if (...) { load(row) } }
    ->  for i, (offset = start * stride) { row = base + offset; if (...) { load(row) }; yield offset + step * stride }

Both sides wrap alike, so the rewrite is always sound. LLVM does it too, but misses a product that is used only under a
branch, or in an inner loop that may not run. So only a `for` that holds a branch or a loop is changed here. The builder
has hoisted each product to the loop whose counter it uses, so it is found at the top level of that loop's body.
"""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value


def reduce_strength(kernel: Kernel) -> Kernel:
    """Changes a loop IR kernel in place."""
    for block in kernel.body.blocks():
        for loop in [op for op in block.ops if isinstance(op, ops.For)]:
            if any(inner.regions for inner in loop.body.ops):
                position = block.ops.index(loop)
                block.ops[position:position] = _carry_products(loop)
    return kernel


def _carry_products(loop: ops.For) -> list[Op]:
    """Changes the loop in place, and returns the ops that must come before it."""
    body, from_outside = loop.body, set(loop.captures())
    before_loop, end_of_body = Builder(Block(), loop.loc), Builder(body, loop.loc)
    for product in [op for op in body.ops if isinstance(op, ops.Mul) and loop.counter in op.operands]:
        stride = product.right if product.left is loop.counter else product.left
        # The stride must not change in the loop. LLVM deals with constant ones itself.
        if stride not in from_outside or stride.constant is not None or product.result.is_vector:
            continue
        offset = product.result  # it becomes an argument of the body, so that its users need no change
        body.ops.remove(product)
        offset.op = None
        body.args.append(offset)
        increment = before_loop.apply("mul", loop.step, stride)
        body.yields.append(end_of_body.apply("add", offset, increment))
        loop.operands.append(before_loop.apply("mul", loop.start, stride))
        loop.results.append(Value(offset.type, loop))
    return before_loop.block.ops
