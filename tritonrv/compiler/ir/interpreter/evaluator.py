"""Runs a block op by op, with its loops, branches and other regions. `program.py` adds the ops that need a launch.

The region of a `map`, `reduce`, `scan` or atomic is written for scalars, and is run here on all its elements at
once: each scalar then stands for an array of *lanes*. Where lanes disagree on a branch or a loop, both ways are
run, and `active` says for which lanes the result counts.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter import tiles
from tritonrv.compiler.ir.interpreter.arrays import Array, from_number, numpy_type, signed, without_origin
from tritonrv.compiler.ir.interpreter.elementwise import ELEMENTWISE_RULES
from tritonrv.compiler.ir.nodes import Block, Op, Value

_RULES = ELEMENTWISE_RULES | tiles.TILE_RULES
_ALL_LANES = np.array(True)


def _merge(condition: Array, chosen: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    """Takes `chosen` in the lanes where the condition holds, and `others` in the rest."""
    if condition.ndim == 0:
        return list(chosen if condition else others)
    return [np.where(condition, a, b) for a, b in zip(chosen, others, strict=True)]


class Evaluator:
    def __init__(self) -> None:
        self.values: dict[Value, Array] = {}
        self.active: Array = _ALL_LANES
        self.ignores_shapes = False  # whether the arrays may have other shapes than their types say
        # A handler is like a rule, except that it can use the evaluator's state, and returns a list of results.
        self.handlers: dict[type[Op], Callable[..., Sequence[Array]]] = {
            ops.Const: self._constant,
            ops.Map: lambda op, *operands: self.run_on_lanes(op.body, list(operands)),
            ops.Reduce: lambda op, *operands: tiles.reduce(op, operands, partial(self.run_on_lanes, op.combiner)),
            ops.Scan: lambda op, *operands: tiles.scan(op, operands, partial(self.run_on_lanes, op.combiner)),
            ops.If: self._if,
            ops.For: self._for,
            ops.While: self._while,
        }

    def on_iteration(self, loop: Op) -> None:
        """This hook is called before each iteration of a loop."""

    def run(self, block: Block, args: Sequence[Array]) -> list[Array]:
        values = self.values
        values.update(zip(block.args, args, strict=True))
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            handler = self.handlers.get(type(op))
            arrays = handler(op, *operands) if handler else [_RULES[type(op)](op, *operands)]
            for result, array in zip(op.results, arrays, strict=True):
                if result.type.shape and not array.shape and not self.ignores_shapes:
                    array = np.broadcast_to(array, result.static_shape)
                values[result] = np.asarray(array)
        return [values[value] for value in block.yields]

    def run_on_lanes(self, region: Block, args: list[Array]) -> list[Array]:
        """Runs a region of scalars for each element of `args`."""
        args = list(np.broadcast_arrays(*args))
        shape = args[0].shape
        if any(result.shape for op in region.walk() for result in op.results):
            # The axes of the region's own tiles would be mistaken for lanes, so run one lane at a time.
            # Indexing with a final `...` gives an array of rank 0 rather than a numpy scalar.
            lanes = [self.run(region, [arg[(*index, ...)] for arg in args]) for index in np.ndindex(shape)]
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

    def _constant(self, op: ops.Const) -> list[Array]:
        known = self.values.get(op.result)  # from an earlier iteration or program
        return [from_number(op.value, op.result.dtype) if known is None else known]

    def _if(self, op: ops.If, condition: Array) -> list[Array]:
        if condition.ndim == 0:
            return self.run(op.then if condition else op.otherwise, [])
        if_true = self._run_where(condition, op.then, [])
        if_false = self._run_where(~condition, op.otherwise, [])
        return _merge(condition, if_true, if_false)

    def _for(self, op: ops.For, start: Array, stop: Array, step: Array, *inits: Array) -> list[Array]:
        # Count in Python's integers, so that the counter can't wrap on its way past `stop`.
        index, stop, step = (signed(bound).astype(object) for bound in (start, stop, step))
        carried = list(inits)
        while True:
            running = np.asarray((stop - index) * step > 0, bool)  # for a step of either sign
            if not (running & self.active).any():
                return carried
            self.on_iteration(op)
            counter = np.where(running, index, 0).astype(start.dtype)
            carried = _merge(running, self._run_where(running, op.body, [counter, *carried]), carried)
            index = np.asarray(index + step, object)

    def _while(self, op: ops.While, *inits: Array) -> list[Array]:
        running, *passed = self.run(op.test, inits)
        while (running & self.active).any():
            self.on_iteration(op)
            carried = self._run_where(running, op.body, passed)
            again, *newly_passed = self._run_where(running, op.test, carried)
            passed = _merge(running, newly_passed, passed)
            running = np.asarray(running & again)
        return passed


def apply_to_numbers(op: Op, numbers: Sequence[float]) -> float:
    """What an elementwise op gives for these operands."""
    arrays = [from_number(number, operand.dtype) for number, operand in zip(numbers, op.operands, strict=True)]
    with np.errstate(all="ignore"):
        result = ELEMENTWISE_RULES[type(op)](op, *arrays)
    return float(result) if op.result.dtype.is_float else int(result)


def evaluate(block: Block, arrays: Sequence[Array]) -> list[Array]:
    """What a block of elementwise ops yields, given an array for each of its arguments.

    The arrays may have any shape, whatever the block's types say. Integers come back signed.
    """
    evaluator = Evaluator()
    evaluator.ignores_shapes = True
    evaluator.handlers[ops.Broadcast] = lambda op, x: [x]
    with np.errstate(all="ignore"):
        args = [
            np.asarray(x).astype(numpy_type(arg.dtype), copy=False) for arg, x in zip(block.args, arrays, strict=True)
        ]
        results = evaluator.run(block, args)
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    return [np.broadcast_to(without_origin(result), shape).copy() for result in results]
