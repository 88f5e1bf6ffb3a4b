"""The regions of `reduce`, `scan`, `map` and `atomic_rmw`: scalar code that is run on whole vectors."""

import math
from collections.abc import Callable, Sequence

from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.ops import CONTROL, ELEMENTWISE
from tritonrv.compiler.ir.types import I1, DType
from tritonrv.errors import CompileError

PLAIN = frozenset({"add", "fadd", "smin", "smax", "umin", "umax", "fmin", "fmax", "and", "or", "xor"})
_Stage = Callable[[list[Value], Value], list[Value]]  # from a loop's state and its active lanes


def plain_combiner(op: Op) -> str | None:
    """The name of the one op that the region is, if RVV has a reduction for it."""
    (region,) = op.regions
    only = region.yields[0].op
    if len(region.yields) == 1 and only and only.name in PLAIN and set(only.operands) == set(region.args):
        return None if op.has_effects() else only.name
    return None


def identity_of(name: str, dtype: DType) -> float:
    """What changes nothing when combined with any value."""
    largest = (1 << dtype.bits - 1) - 1
    special = {
        "fadd": -0.0,
        "fmin": math.nan,
        "fmax": math.nan,
        "smin": largest,
        "smax": ~largest,
        "umin": -1,
        "and": -1,
    }
    return special.get(name, 0)


def _refuse_unless_scalar(op: Op) -> None:
    known = op.name in ELEMENTWISE | CONTROL | {"const"} or (op.name == "report" and op.attrs["site"].kind == "assert")
    if not known or any(value.shape for value in op.operands + op.results):
        what = "a function given to reduce, associative_scan or map_elementwise may only compute on scalars"
        raise CompileError(op.loc.explain(what, "Move tiles, loads and prints out of it."))


class RegionRunner:
    """Inlines a region on scalars and vectors in any mix.

    Lanes may disagree at a branch, so both sides run and a select picks, and a loop goes on while any lane is active.
    """

    def __init__(self, b: LoopBuilder, outside: Callable[[Value], Value]) -> None:
        self.b, self.outside = b, outside
        self.values: dict[Value, Value] = {}
        self.vector = False

    def run(self, region: Block, args: Sequence[Value], active: Value | None = None) -> list[Value]:
        """Lanes that are not `active` may hold anything: they keep no loop going and fail no assert."""
        self.vector = any(arg.type.lanes for arg in args)
        loc = self.b.loc
        results = self._block(region, args, active or self.b.const(1, I1))
        self.b.loc = loc
        return results

    def _get(self, value: Value) -> Value:
        return self.values[value] if value in self.values else self.outside(value)

    def _block(self, block: Block, args: Sequence[Value], active: Value) -> list[Value]:
        self.values.update(zip(block.args, args, strict=True))
        for op in block.ops:
            _refuse_unless_scalar(op)
            operands = [self._get(operand) for operand in op.operands]
            self.b.loc = op.loc
            self.values.update(zip(op.results, self._op(op, operands, active), strict=True))
        return [self._get(value) for value in block.yields]

    def _op(self, op: Op, operands: list[Value], active: Value) -> list[Value]:
        b = self.b
        if op.name == "report":
            return b.branch(b.any(active), lambda: b.emit("report", operands, **op.attrs).results, rare=True)
        if op.name == "map":
            return self._block(op.regions[0], operands, active)
        if op.name == "if":
            sides = [operands[0], b.negate(operands[0])]
            taken = [
                self._block(region, [], b.op("and", active, side))
                for region, side in zip(op.regions, sides, strict=True)
            ]
            return self._merge(operands[0], *taken)
        if op.name == "for":
            stop, step = operands[1:3]

            def count(state: list[Value], alive: Value) -> list[Value]:
                return [b.op("add", state[0], step), *self._block(op.regions[0], state, alive)]

            def below(state: list[Value], _: Value) -> list[Value]:
                return [b.compare("slt", state[0], stop), *state]

            return self._loop([operands[0], *operands[3:]], below, count, active)[1:]
        if op.name == "while":
            test, body = op.regions
            return self._loop(
                operands, lambda s, on: self._block(test, s, on), lambda s, on: self._block(body, s, on), active
            )
        return [b.like(op, operands)]

    def _merge(self, condition: Value, new: Sequence[Value], old: Sequence[Value]) -> list[Value]:
        return [self.b.op("select", condition, a, b) for a, b in zip(new, old, strict=True)]

    def _loop(self, inits: list[Value], test: _Stage, body: _Stage, active: Value) -> list[Value]:
        """A lane that has left the loop keeps its state, so testing it again gives the same results."""
        b = self.b
        state = [b.splat(value, self.vector) for value in inits]
        with b.region(*(value.type for value in state)) as before:
            condition, *passed = test(before.args, active)
            alive = b.op("and", active, condition)
            handed = [b.splat(value, self.vector) for value in (alive, *passed)]
            before.yields = [b.any(alive), *handed, *before.args]
        with b.region(*(value.type for value in before.yields[1:])) as after:
            alive, old = after.args[0], after.args[len(handed) :]
            new = body(after.args[1 : len(handed)], alive)
            after.yields = [b.splat(value, self.vector) for value in self._merge(alive, new, old)]
        return b.emit("while", state, [arg.type for arg in after.args], [before, after]).results[1 : len(handed)]
