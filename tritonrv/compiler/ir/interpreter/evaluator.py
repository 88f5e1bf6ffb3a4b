"""Running blocks: values, control flow and regions. `program.py` adds what needs a launch.

The region of a `map`, `reduce`, `scan` or atomic is written for scalars, and is run here on all its elements at
once: each scalar then stands for an array of *lanes*. Where lanes disagree on a branch or a loop, both ways are
run, and `active` says for which lanes the result counts.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tritonrv.compiler.ir.interpreter import tiles
from tritonrv.compiler.ir.interpreter.arrays import Array, from_number, numpy_type, signed, without_origin
from tritonrv.compiler.ir.interpreter.elementwise import ELEMENTWISE_RULES
from tritonrv.compiler.ir.nodes import Block, Op, Value

_RULES = ELEMENTWISE_RULES | tiles.TILE_RULES
_ALL_LANES = np.array(True)


def _merge(condition: Array, chosen: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    if condition.ndim == 0:
        return list(chosen if condition else others)
    return [np.where(condition, a, b) for a, b in zip(chosen, others, strict=True)]


class Evaluator:
    def __init__(self) -> None:
        self.values: dict[Value, Array] = {}
        self.active: Array = _ALL_LANES
        self.ignores_shapes = False
        self.handlers: dict[str, Callable[..., Sequence[Array]]] = {
            "const": self._constant,
            "map": lambda op, *operands: self.run_on_lanes(op.regions[0], list(operands)),
            "reduce": lambda op, *parts: tiles.reduce(op, parts, lambda args: self.run_on_lanes(op.regions[0], args)),
            "scan": lambda op, *parts: tiles.scan(op, parts, lambda args: self.run_on_lanes(op.regions[0], args)),
            "if": self._branch,
            "for": self._count,
            "while": self._repeat,
        }

    def on_iteration(self, loop: Op) -> None:
        """Called before each turn of a loop."""

    def run(self, block: Block, args: Sequence[Array]) -> list[Array]:
        values = self.values
        values.update(zip(block.args, args, strict=True))
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            handler = self.handlers.get(op.name)
            arrays = handler(op, *operands) if handler else [_RULES[op.name](op, *operands)]
            for result, array in zip(op.results, arrays, strict=True):
                if result.type.shape and not array.shape and not self.ignores_shapes:
                    array = np.broadcast_to(array, result.static_shape)
                values[result] = np.asarray(array)
        return [values[value] for value in block.yields]

    def run_on_lanes(self, region: Block, args: list[Array]) -> list[Array]:
        """Run a region of scalars for each element of `args`."""
        args = list(np.broadcast_arrays(*args))
        shape = args[0].shape
        if any(result.shape for op in region.walk() for result in op.results):
            # The axes of the region's own tiles would be mistaken for lanes.
            lanes = [self.run(region, [arg[(*at, ...)] for arg in args]) for at in np.ndindex(shape)]
            return [np.stack(results).reshape(shape) for results in zip(*lanes, strict=True)]
        return [np.broadcast_to(result, shape) for result in self.run(region, args)]

    @contextmanager
    def _only(self, lanes: Array) -> Iterator[None]:
        outer = self.active
        self.active = np.asarray(outer & lanes)
        try:
            yield
        finally:
            self.active = outer

    def _run_where(self, lanes: Array, block: Block, args: Sequence[Array]) -> list[Array]:
        if lanes.ndim == 0:
            return self.run(block, args)
        with self._only(lanes):
            return self.run(block, args)

    def _constant(self, op: Op) -> list[Array]:
        known = self.values.get(op.result)
        return [from_number(op.attrs["value"], op.result.dtype) if known is None else known]

    def _branch(self, op: Op, condition: Array) -> list[Array]:
        then, otherwise = op.regions
        if condition.ndim == 0:
            return self.run(then if condition else otherwise, [])
        return _merge(condition, self._run_where(condition, then, []), self._run_where(~condition, otherwise, []))

    def _count(self, op: Op, start: Array, stop: Array, step: Array, *inits: Array) -> list[Array]:
        # Python's integers, so that the counter can't wrap on its way past `stop`.
        index, stop, step = (signed(bound).astype(object) for bound in (start, stop, step))
        carried = list(inits)
        while ((running := np.asarray((stop - index) * step > 0, bool)) & self.active).any():
            self.on_iteration(op)
            counter = np.where(running, index, 0).astype(start.dtype)
            carried = _merge(running, self._run_where(running, op.regions[0], [counter, *carried]), carried)
            index = np.asarray(index + step, object)
        return carried

    def _repeat(self, op: Op, *inits: Array) -> list[Array]:
        before, after = op.regions
        running, *passed = self.run(before, inits)
        while (running & self.active).any():
            self.on_iteration(op)
            again, *new = self._run_where(running, before, self._run_where(running, after, passed))
            passed = _merge(running, new, passed)
            running = np.asarray(running & again)
        return passed


def evaluate(block: Block, arrays: Sequence[Array]) -> list[Array]:
    """What a block of elementwise ops yields, given an array for each of its arguments.

    The arrays may have any shape, whatever the block's types say. Integers come back signed.
    """
    evaluator = Evaluator()
    evaluator.ignores_shapes = True
    evaluator.handlers["broadcast"] = lambda op, x: [x]
    with np.errstate(all="ignore"):
        args = [
            np.asarray(x).astype(numpy_type(arg.dtype), copy=False) for arg, x in zip(block.args, arrays, strict=True)
        ]
        results = evaluator.run(block, args)
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    return [np.broadcast_to(without_origin(result), shape).copy() for result in results]
