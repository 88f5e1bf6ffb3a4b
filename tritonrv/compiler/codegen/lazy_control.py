"""A lazy `for` or `if`, run for the current strip with what it carries in registers."""

from collections.abc import Callable, Sequence

from tritonrv.compiler.analysis.expressions import Index, variables_of
from tritonrv.compiler.analysis.tile_graph import at
from tritonrv.compiler.codegen.bounds import conditions_under
from tritonrv.compiler.codegen.scope import FIRST, Scope
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.types import I1

TINY_BODY, UNROLL = 4, 8


def run_lazily(scope: Scope, op: Op, index: Index, scalar: bool) -> None:
    """Define the op's scalar results and, unless the index is empty, its tiles in every row of the current step."""
    b, this_pass = scope.b, scope.indexer.inner(op)
    slots = [
        (position, place)
        for position, result in enumerate(op.results)
        for place in ((scope.places(index, scalar) if index else []) if result.shape else [FIRST])
    ]

    def gather(where: Scope, values: Sequence[Value]) -> list[Value]:
        return [
            b.splat(where.value(at(values[position], index), place), not place.scalar) for position, place in slots
        ]

    def scatter(where: Scope, values: Sequence[Value], results: Sequence[Value]) -> None:
        for (position, place), result in zip(slots, results, strict=True):
            where.define(at(values[position], index), place, result)

    def side(block: Block) -> list[Value]:
        return gather(scope.fork(this_pass, b.i64(0)), block.yields)

    def body(counter: Value, carried: list[Value]) -> list[Value]:
        (block,), inner = op.regions, scope.fork(this_pass, counter)
        inner.define((block.args[0], ()), FIRST, counter)
        scatter(inner, block.args[1:], carried)
        return _with_whole_strips(inner, op, index, lambda where: gather(where, block.yields))

    operands = [scope.value((operand, ())) for operand in op.operands[:3]]
    if op.name == "if":
        _evaluate_captured_tiles(scope, op, index, scalar)
        results = b.branch(operands[0], lambda: side(op.regions[0]), lambda: side(op.regions[1]))
    else:
        scope.load_invariants(scope.indexer.inputs(op, index))
        (start, stop, step), inits = operands, gather(scope, op.operands[3:])
        if not scalar and 0 < (step.constant or 0) < 1 << 16 and _is_tiny(scope, op, index):
            results = b.unrolled(start, stop, step.constant, UNROLL, inits, body)
        else:
            results = b.loop(start, stop, step, inits, body)
    scatter(scope, op.results, results)


def _evaluate_captured_tiles(scope: Scope, branch: Op, index: Index, scalar: bool) -> None:
    """Computes, ahead of a branch, the data from outside that its sides use. The kernel computed it there too.

    What a side computes is forgotten when the side ends. Without this, each `if` of a chain would compute the whole
    chain before it once for each side, and the code would double with every link.
    """
    for value, at_index in scope.indexer.reach_within(branch, index):
        is_captured = scope.indexer.inner(branch) not in scope.indexer.within.get(value, ())
        if is_captured and scope.indexer.reads_data(value) and variables_of(at_index) <= scope.bound.keys():
            for place in scope.places(at_index, scalar):
                scope.value((value, at_index), place)


def _is_tiny(scope: Scope, loop: Op, index: Index) -> bool:
    """Whether a pass does so little, with no test, that counting passes is a fair share of its cost."""
    inputs = scope.indexer.inputs(loop, index)
    work = [op for op in loop.regions[0].walk() if op.regions or op.name == "dot" or op.results[0].dtype.is_float]
    simple = len(work) <= TINY_BODY and not any(op.regions or op.name == "dot" for op in work)
    return simple and scope.rows == 1 and scope.open_conditions(conditions_under(scope.indexer, inputs)) == []


def _with_whole_strips(scope: Scope, op: Op, index: Index, body: Callable[[Scope], list[Value]]) -> list[Value]:
    """Bounds that move with the loop can't limit the strip, so test them for each pass: most strips need no mask."""
    b, steps = scope.b, scope.steps
    if (
        not steps
        or not index
        or any(inner.name in ("dot", "for") for inner in op.regions[0].walk())
        or "bounds" in scope.context.options.disabled
    ):
        return body(scope)
    whole, assumed = b.const(1, I1), []
    yields = [at(value, index) for value in op.regions[0].yields]
    for condition in conditions_under(scope.indexer, yields):
        step = steps.of(condition.expr) if condition.expr.variables <= scope.bound.keys() else None
        if condition in scope.true or step is None or step.constant is None or scope.jam in condition.expr.variables:
            continue
        assumed.append(condition)
        if step.constant == 0:
            whole = b.op("and", whole, scope.holds([condition]))
        else:
            beyond = b.op("mul", b.op("sub", b.strip.vl, b.i64(1)), b.i64(max(-step.constant, 0)))
            whole = b.op("and", whole, b.compare("sge", scope.number(condition.expr), beyond))
    return b.branch(whole, lambda: body(scope.assuming(assumed)), lambda: body(scope.fork()))
