"""Runs a lazy `for` or `if` for the current strip, with the values that it hands on held in registers."""

from collections.abc import Callable, Sequence

from tritonrv.compiler.analysis.expressions import Index, variables_of
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.codegen.indices import all_hold, index_value
from tritonrv.compiler.codegen.position import FIRST_LANE, Part
from tritonrv.compiler.codegen.scope import Evaluation, Request, Scope
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Value

# The rows of a taller register tile share a loop's overhead well enough, so unrolling it would only make more code.
MAX_UNROLLED_ROWS = 4


class _Registers:
    """Maps the values that an op hands on to registers: one for a scalar, and one for each row of a tile.

    At the empty index only the op's scalar results are needed, and its tiles get none.
    """

    def __init__(self, scope: Scope, results: Sequence[Value], index: Index, is_scalar: bool) -> None:
        self.index = index
        rows = scope.position.parts(index, is_scalar) if index else []
        self.slots: list[tuple[int, Part]] = []
        for position, result in enumerate(results):
            self.slots += [(position, part) for part in (rows if result.shape else [FIRST_LANE])]

    def requests(self, scope: Scope, values: Sequence[Value]) -> list[Request]:
        return [scope.request(element_of(values[position], self.index), part) for position, part in self.slots]

    def read(self, scope: Scope, values: Sequence[Value]) -> list[Value]:
        return [
            scope.b.splat(scope.value(element_of(values[position], self.index), part), not part.is_scalar)
            for position, part in self.slots
        ]

    def define(self, scope: Scope, values: Sequence[Value], registers: Sequence[Value]) -> None:
        for (position, part), register in zip(self.slots, registers, strict=True):
            scope.define(element_of(values[position], self.index), part, register)


def evaluate_control(scope: Scope, op: ops.For | ops.If, request: Request) -> Evaluation:
    """Defines all the op's results in every row of the register tile, and returns the one that was asked for."""
    index, is_scalar = request.element.at, request.part.is_scalar
    registers = _Registers(scope, op.results, index, is_scalar)
    if isinstance(op, ops.If):
        (condition,) = yield [scope.request(Element(op.condition))]
        yield _captured_data(scope, op, index, is_scalar)
        scope.b.loc = op.loc
        results = _write_branch(scope, op, condition, registers)
    else:
        loop_bounds = yield [scope.request(Element(bound)) for bound in op.bounds]
        scope.load_invariants(scope.indexer.inputs(op, index))
        yield registers.requests(scope, op.inits)
        scope.b.loc = op.loc
        results = _write_loop(scope, op, loop_bounds, registers, is_scalar)
    registers.define(scope, op.results, results)
    return scope.computed[request]


def _captured_data(scope: Scope, branch: ops.If, index: Index, is_scalar: bool) -> list[Request]:
    """The data from outside that the sides use. It is computed ahead of the branch, as the kernel computed it.

    What a side computes is forgotten when the side ends. Without this, each `if` of a chain would compute the whole
    chain before it once for each side, and the code would double with every link.
    """
    indexer, requests = scope.indexer, []
    for element in indexer.reach_within(branch, index):
        is_captured_data = not indexer.is_inside(element.value, branch) and indexer.reads_data(element.value)
        if is_captured_data and variables_of(element.at) <= scope.position.counters.keys():
            requests += [scope.request(element, part) for part in scope.position.parts(element.at, is_scalar)]
    return requests


def _write_branch(scope: Scope, op: ops.If, condition: Value, registers: _Registers) -> list[Value]:
    def side(block: Block) -> list[Value]:
        return registers.read(scope.at(scope.indexer.iteration(op), scope.b.i64(0)), block.yields)

    return scope.b.branch(condition, lambda: side(op.then), lambda: side(op.otherwise))


def _write_loop(
    scope: Scope, loop: ops.For, loop_bounds: list[Value], registers: _Registers, is_scalar: bool
) -> list[Value]:
    b, indexer, index = scope.b, scope.indexer, registers.index

    def body(counter: Value, carried: list[Value]) -> list[Value]:
        inner = scope.at(indexer.iteration(loop), counter)
        inner.define(Element(loop.counter), FIRST_LANE, counter)
        registers.define(inner, loop.carried, carried)
        return _with_unmasked_version(inner, loop, index, lambda where: registers.read(where, loop.body.yields))

    start, stop, step = loop_bounds
    inits = registers.read(scope, loop.inits)
    may_unroll = loop.unroll > 1 and not is_scalar and scope.position.rows <= MAX_UNROLLED_ROWS
    if may_unroll and scope.facts.undecided(indexer.guards_under(indexer.inputs(loop, index))) == []:
        return b.unrolled(start, stop, step.constant, loop.unroll, inits, body)
    return b.loop(start, stop, step, inits, body)


def _with_unmasked_version(
    scope: Scope, loop: ops.For, index: Index, write_body: Callable[[Scope], list[Value]]
) -> list[Value]:
    """Writes the body twice, and tests in each iteration whether its masks are true for the whole strip, as most are.

    Such a mask can't bound the strip loop, since it moves with the lazy loop's counter.
    """
    b, position = scope.b, scope.position
    if not loop.has_unmasked_copy or not position.strides or not index:
        return write_body(scope)
    strip_is_unmasked, tested = b.true(), []
    for condition in scope.indexer.guards_under(element_of(value, index) for value in loop.body.yields):
        variables = condition.expr.variables
        stride = position.strides.of(condition.expr) if variables <= position.counters.keys() else None
        if condition in scope.facts.true or position.row_variable in variables:
            continue
        if stride is None or stride.constant is None:
            continue
        if stride.constant == 0:
            holds_in_all_lanes = all_hold(scope, [condition])
        else:
            last_lane = b.apply("sub", b.strip.vl, b.i64(1))
            loss_by_last_lane = b.apply("mul", last_lane, b.i64(max(-stride.constant, 0)))
            holds_in_all_lanes = b.compare("sge", index_value(scope, condition.expr), loss_by_last_lane)
        strip_is_unmasked = b.apply("and", strip_is_unmasked, holds_in_all_lanes)
        tested.append(condition)
    return b.branch(strip_is_unmasked, lambda: write_body(scope.assuming(tested)), lambda: write_body(scope.fork()))
