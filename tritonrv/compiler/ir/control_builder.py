"""Builds loops and branches from Python functions that write their bodies."""

from collections.abc import Callable, Sequence
from typing import Any

from tritonrv.compiler.ir.cse import CseBuilder
from tritonrv.compiler.ir.nodes import Block, Value
from tritonrv.compiler.ir.types import I1, I64

Body = Callable[[Value, list[Value]], Sequence[Value]]  # from a loop's counter and carried values, to what it yields


class ControlBuilder(CseBuilder):
    """A loop or a branch whose outcome is known from constants is never emitted."""

    def i64(self, number: int) -> Value:
        return self.const(number, I64)

    def true(self) -> Value:
        return self.const(1, I1)

    def compare(self, predicate: str, left: Value, right: Value) -> Value:
        return self.apply("icmp", left, right, predicate=predicate)

    def negate(self, condition: Value) -> Value:
        return self.apply("xor", condition, self.true())

    def loop(self, start: Value, stop: Value, step: Value, inits: Sequence[Value], body: Body) -> list[Value]:
        """A `for` that counts upwards."""
        has_constant_ends = start.constant is not None and stop.constant is not None
        if start is stop or (has_constant_ends and start.constant >= stop.constant):
            return list(inits)
        if has_constant_ends and step.constant is not None and start.constant + step.constant >= stop.constant:
            return list(body(start, list(inits)))
        return self._counted_loop("for", [start, stop, step], inits, body)

    def _counted_loop(
        self, name: str, bounds: list[Value], inits: Sequence[Value], body: Body, **attrs: Any
    ) -> list[Value]:
        loc, types = self.loc, [init.type for init in inits]
        with self.region(bounds[0].type, *types) as block:
            counter, *carried = block.args
            block.yields = list(body(counter, list(carried)))
        next_carried = block.yields[len(block.yields) - len(carried) :]
        if next_carried == carried and not _has_effects(block):
            return list(inits)
        self.loc = loc
        return self.emit(name, [*bounds, *inits], types, [block], **attrs).results

    def repeat(
        self,
        inits: Sequence[Value],
        test: Callable[[list[Value]], Value],
        body: Callable[[list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """A `while`."""
        types = [init.type for init in inits]
        with self.region(*types) as test_block:
            test_block.yields = [test(test_block.args), *test_block.args]
        with self.region(*types) as body_block:
            body_block.yields = list(body(body_block.args))
        return self.emit("while", inits, types, [test_block, body_block]).results

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]] = list,
        rare: bool = False,
    ) -> list[Value]:
        """An `if`. With `rare`, the condition seldom holds."""
        if condition.constant is not None:
            return list(then() if condition.constant else otherwise())
        loc = self.loc
        with self.region(conditional=True) as then_block:
            then_block.yields = list(then())
        # What the usual side computes from outer values may as well come first, where later code can share it.
        with self.region(conditional=not rare) as else_block:
            else_block.yields = list(otherwise())
        if then_block.yields == else_block.yields and not (_has_effects(then_block) or _has_effects(else_block)):
            return then_block.yields
        self.loc = loc
        types = [value.type for value in then_block.yields]
        return self.emit("if", [condition], types, [then_block, else_block], rare=rare).results


def _has_effects(block: Block) -> bool:
    return any(op.has_own_effect for op in block.walk())
