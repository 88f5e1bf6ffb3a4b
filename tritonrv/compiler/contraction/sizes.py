"""Tells the host how large a product is, so that its plan can suit each launch.

The sizes are formulas in the kernel's arguments and its grid, kept as a block of IR that the interpreter runs. They
take the last program's tile for the far corner of the result. That is a guess, but a wrong one costs only speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.contraction.builder import ProductBuilder
from tritonrv.compiler.contraction.depth import find_depth
from tritonrv.compiler.contraction.planning import Planner, Sizes
from tritonrv.compiler.contraction.product import Axis, Product
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.contraction.survey import Survey
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter import evaluate
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import I64, PTR, Type
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.recursion import Recursive, solve
from tritonrv.machine.product_costs import ProductCosts
from tritonrv.machine.target import Target


@dataclass(frozen=True, eq=False)
class Forecast:
    """`block` takes some of the kernel's integer parameters, then the grid, and yields the sizes named in `known`."""

    planner: Planner
    block: Block
    parameters: tuple[int, ...]  # the positions of those parameters
    known: tuple[str, ...]  # fields of `Sizes`

    @staticmethod
    def of(kernel: Kernel, grid_loop: ops.While, product: Product, survey: Survey, planner: Planner) -> "Forecast":
        host = _HostScalars(kernel, grid_loop)
        formulas = _size_formulas(product, survey)
        found = {name: host.least(candidates) for name, candidates in formulas._asdict().items()}
        known = {name: value for name, value in found.items() if value}
        block = host.b.block
        block.yields = list(known.values())
        uses = Uses(block)
        needed = {at: host.inputs[param] for at, param in enumerate(kernel.params) if uses.count(host.inputs[param])}
        block.args = [*needed.values(), *host.grid]
        return Forecast(planner, block, tuple(needed), tuple(known))

    @property
    def constant_sizes(self) -> Sizes:
        return Sizes(**{name: value.constant for name, value in zip(self.known, self.block.yields, strict=True)})

    def plans(self, arguments: Sequence[int], grid: Sequence[int], target: Target) -> tuple[ProductPlan, ...]:
        """`arguments` has a number for each of `parameters`."""
        numbers = zip(self.block.args, [*arguments, *grid], strict=True)
        results = evaluate(self.block, [np.array(arg.dtype.wrap(number)) for arg, number in numbers])
        sizes = Sizes(**{name: int(result) for name, result in zip(self.known, results, strict=True)})
        return self.planner.choose(sizes, ProductCosts(target))


@dataclass
class _Formulas:
    """For each of `Sizes`, some scalars of the kernel that it is at most."""

    rows: list[Value]
    columns: list[Value]
    depth: list[Value]
    left_pitch: list[Value]
    right_pitch: list[Value]

    def _asdict(self) -> dict[str, list[Value]]:
        return vars(self)


def _size_formulas(product: Product, survey: Survey) -> _Formulas:
    b, term = ProductBuilder(Block(), product.loc), product.terms[0]
    compute = Reindexer(b, product, {}).integer

    def ends(axis: Axis) -> list[Value]:
        edges = [edge.expr + axis.var.expr + 1 for edge in product.edges if edge.expr.coefficient(axis.var) == -1]
        return [compute(axis.origin + end) for end in [Expr.of(axis.var.extent), *edges]]

    rows, columns = map(ends, product.axes)
    left, right = ([compute(pitch)] if pitch else [] for pitch in survey.pitches)
    return _Formulas(rows, columns, [(find_depth(b, product, term).steps * term.period).value], left, right)


class _HostScalars:
    """Copies a kernel's scalars as the last program would compute them in the last iteration of each loop."""

    def __init__(self, kernel: Kernel, grid_loop: ops.While) -> None:
        self.b = ProductBuilder(Block(), kernel.loc)
        self.inputs = {param: Value(param.type) for param in kernel.params}
        self.grid = [Value(Type(I64)) for _ in range(3)]
        self._loops_by_counter = {loop.counter: loop for loop in kernel.body.find(ops.For)}
        width, height, depth = map(self.b.number, self.grid)
        programs = width * height * depth
        self._copies: dict[Value, Value | None] = {grid_loop.body.args[0]: (programs - 1).value}
        self._copies.update((end.result, programs.value) for end in kernel.body.find(ops.ProgramRange) if end.end == "last")

    def least(self, scalars: Sequence[Value]) -> Value | None:
        """The least of those that the host can compute."""
        least = None
        for scalar in scalars:
            if copy := solve(scalar, self._copy, self._copies):
                least = self.b.apply("smin", least, copy) if least else copy
        return least

    def _copy(self, scalar: Value) -> Recursive[Value, Value | None]:
        b, op = self.b, scalar.op
        if scalar.dtype is PTR or scalar.dtype.is_float or scalar.shape:
            return None
        if scalar.constant is not None:
            return b.const(scalar.constant, scalar.dtype)
        if isinstance(op, ops.GridSize):
            return self.grid[op.axis]
        if loop := self._loops_by_counter.get(scalar):
            (stop,) = yield [loop.stop]
            return stop and (b.number(stop) - 1).value
        if not isinstance(op, ops.Elementwise) or op.regions or isinstance(op, ops.Lookup):
            return self.inputs.get(scalar)
        copies = yield op.operands
        operands = [copy for copy in copies if copy]
        return b.apply(op.name, *operands, dtype=scalar.dtype, **op.attrs) if len(operands) == len(copies) else None
