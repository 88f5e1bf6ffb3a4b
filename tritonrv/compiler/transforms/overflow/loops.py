"""Gives a `for` the meaning of Python's `range`, whatever its bounds.

The later stages know only loops that count upwards, with a counter that can't wrap. Any other loop becomes one that
counts its iterations:

    for i in range(start, stop, step)    ->    for n in range(iterations): i = start + n * step

The product and the sum may wrap, but their result is a value between `start` and `stop`, so it comes out right.
"""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.rewrite import Rewriter
from tritonrv.compiler.ir.types import I64, Type

LARGEST_I64 = 2**63 - 1


def count_iterations(b: Rewriter, loop: ops.For) -> list[Value]:
    """Appends the loop that counts the iterations of `loop`, and returns its results."""
    start, stop, step, *inits = (b.new[operand] for operand in loop.operands)
    bounds = [b.const(0, I64), _iterations(b, start, stop, step), b.const(1, I64)]
    types = [init.type for init in inits]
    with b.region(Type(I64), *types) as body:
        done = b.resize(body.args[0], step.dtype)
        counter = b.apply("add", start, b.apply("mul", done, step))
        body.yields = b.inline(loop.body, [counter, *body.args[1:]])
    b.loc = loop.loc
    return b.emit("for", [*bounds, *inits], types, [body]).results


def _iterations(b: Builder, *bounds: Value) -> Value:
    """Distances are unsigned, because that between two i64 can be up to 2**64 - 1."""
    start, stop, step = (bound if bound.dtype is I64 else b.apply("sext", bound, dtype=I64) for bound in bounds)
    zero, one = b.const(0, I64), b.const(1, I64)
    upwards = b.apply("icmp", step, zero, predicate="sgt")
    low, high = b.apply("select", upwards, start, stop), b.apply("select", upwards, stop, start)
    stride = b.apply("select", upwards, step, b.apply("sub", zero, step))
    further_steps = b.apply("udiv", b.apply("sub", b.apply("sub", high, low), one), stride)
    iterations = b.apply("umin", b.apply("add", further_steps, one), b.const(LARGEST_I64, I64))
    return b.apply("select", b.apply("icmp", low, high, predicate="slt"), iterations, zero)
