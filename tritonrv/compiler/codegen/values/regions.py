"""Inlines the region of a `reduce`, `scan`, `map` or `atomic_rmw`. It is written for scalars, and runs on vectors.

Lanes may disagree at a branch, so both sides run and a select picks between them. A loop goes on while any lane is
*active*. This is if-conversion, as in a vectoriser for SPMD code.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.errors import CompileError

_LoopRegion = Callable[[list[Value], Value], list[Value]]  # from a loop's state and its active lanes, to what it yields


def run_region(scope: Scope, region: Block, args: Sequence[Value], active: Value | None = None) -> list[Value]:
    """The arguments are scalars and vectors in any mix.

    The lanes that are not `active` may hold anything. They keep no loop going, and fail no assert.
    """
    loc = scope.b.loc
    inliner = _Inliner(scope, on_vectors=any(arg.is_vector for arg in args))
    results = inliner.block(region, args, active or scope.b.true())
    scope.b.loc = loc
    return results


def _refuse_unless_scalar(op: Op) -> None:
    is_assert = isinstance(op, ops.Report) and op.site.kind == "assert"
    is_supported = is_assert or isinstance(op, (ops.Elementwise, ops.Control, ops.Const))
    if not is_supported or any(value.shape for value in op.operands + op.results):
        what = "a function given to reduce, associative_scan or map_elementwise may only compute on scalars"
        raise CompileError(op.loc.explain(what, "Move tiles, loads and prints out of it."))


class _Inliner:
    def __init__(self, scope: Scope, on_vectors: bool) -> None:
        self.scope, self.b, self.on_vectors = scope, scope.b, on_vectors
        self.values: dict[Value, Value] = {}

    def block(self, block: Block, args: Sequence[Value], active: Value) -> list[Value]:
        self.values.update(zip(block.args, args, strict=True))
        for op in block.ops:
            _refuse_unless_scalar(op)
            operands = [self._value_of(operand) for operand in op.operands]
            self.b.loc = op.loc
            self.values.update(zip(op.results, self._op(op, operands, active), strict=True))
        return [self._value_of(value) for value in block.yields]

    def _value_of(self, value: Value) -> Value:
        return self.values[value] if value in self.values else self.scope.scalar(value)

    def _op(self, op: Op, operands: list[Value], active: Value) -> list[Value]:
        b = self.b
        match op:
            case ops.Report():
                return b.branch(b.any_lane(active), lambda: b.emit("report", operands, **op.attrs).results, rare=True)
            case ops.Map():
                return self.block(op.body, operands, active)
            case ops.If():
                (condition,) = operands
                opposite = b.negate(condition)
                if_true = self.block(op.then, [], b.apply("and", active, condition))
                if_false = self.block(op.otherwise, [], b.apply("and", active, opposite))
                return self._select(condition, if_true, if_false)
            case ops.For():
                return self._for(op, operands, active)
            case ops.While():
                return self._while(operands, partial(self.block, op.test), partial(self.block, op.body), active)
        return [b.lower(op, operands)]

    def _select(self, condition: Value, if_true: Sequence[Value], if_false: Sequence[Value]) -> list[Value]:
        return [self.b.apply("select", condition, *sides) for sides in zip(if_true, if_false, strict=True)]

    def _for(self, loop: ops.For, operands: list[Value], active: Value) -> list[Value]:
        """Each lane may have bounds of its own, so the counter is carried like any other value."""
        b = self.b
        start, stop, step, *inits = operands

        def test(state: list[Value], _: Value) -> list[Value]:
            return [b.compare("slt", state[0], stop), *state]

        def body(state: list[Value], running: Value) -> list[Value]:
            return [b.apply("add", state[0], step), *self.block(loop.body, state, running)]

        _, *results = self._while([start, *inits], test, body, active)
        return results

    def _while(self, inits: list[Value], test: _LoopRegion, body: _LoopRegion, active: Value) -> list[Value]:
        """A lane that has left the loop keeps its state, so testing it again gives the same results."""
        b = self.b
        state = [b.splat(value, self.on_vectors) for value in inits]
        with b.region(*(value.type for value in state)) as test_block:
            condition, *passed_on = test(test_block.args, active)
            running = b.apply("and", active, condition)
            for_body = [b.splat(value, self.on_vectors) for value in (running, *passed_on)]
            test_block.yields = [b.any_lane(running), *for_body, *test_block.args]
        # The body takes the running lanes, then what the test passes on, then the old state.
        passed_on_at = slice(1, len(for_body))
        types = [value.type for value in test_block.yields[1:]]
        with b.region(*types) as body_block:
            running, old_state = body_block.args[0], body_block.args[passed_on_at.stop :]
            new_state = body(body_block.args[passed_on_at], running)
            merged = self._select(running, new_state, old_state)
            body_block.yields = [b.splat(value, self.on_vectors) for value in merged]
        return b.emit("while", state, types, [test_block, body_block]).results[passed_on_at]
