"""Tells the host how large a product is, so that its plan can suit each launch.

The sizes are formulas in the kernel's arguments and its grid, kept as a block of IR that the interpreter runs. They
take the last program's tile for the far corner of the result. That is a guess, but a wrong one costs only speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.contraction.builder import ProductBuilder
from tritonrv.compiler.contraction.depth import find_depth
from tritonrv.compiler.contraction.planning.planner import Planner, Sizes
from tritonrv.compiler.contraction.planning.survey import Survey
from tritonrv.compiler.contraction.product import Axis, Product
from tritonrv.compiler.contraction.trial import Trial
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.recursion import Recursive, solve
from tritonrv.compiler.transforms.host_formulas import HostFormulas, HostInputs
from tritonrv.machine.product_costs import ProductCosts
from tritonrv.machine.target import Target


@dataclass(frozen=True, eq=False)
class Forecast:
    """`formulas` give the fields of `Sizes` that `known` names."""

    planner: Planner
    formulas: HostFormulas
    known: tuple[str, ...]

    @staticmethod
    def of(kernel: Kernel, grid_loop: ops.While, product: Product, survey: Survey, planner: Planner) -> "Forecast":
        last_program = _LastProgram(kernel, grid_loop)
        found = {name: last_program.least(bounds) for name, bounds in _upper_bounds(product, survey).items()}
        known = {name: value for name, value in found.items() if value}
        return Forecast(planner, last_program.inputs.formulas(last_program.b.block, list(known.values())), tuple(known))

    def plans(self, arguments: Sequence[int], grid: Sequence[int], target: Target) -> tuple[ProductPlan, ...]:
        """For one launch. `arguments` has a number for each of the formulas' parameters."""
        return self.planner.choose(self.sizes(arguments, grid), ProductCosts(target))

    def plans_between(self, smallest: Sizes, largest: Sizes, target: Target) -> tuple[ProductPlan, ...]:
        """For the launches of a model whose sizes vary."""
        return self.planner.choose(largest, ProductCosts(target), smallest.rows)

    def sizes(self, arguments: Sequence[int], grid: Sequence[int]) -> Sizes:
        return Sizes(**dict(zip(self.known, self.formulas.evaluate(arguments, grid), strict=True)))

    def plans_without_host(self, target: Target) -> tuple[ProductPlan, ...]:
        """For any launch. Only the sizes that are constants are known."""
        constants = [value.constant for value in self.formulas.block.yields]
        return self.planner.choose(Sizes(**dict(zip(self.known, constants, strict=True))), ProductCosts(target))


def _upper_bounds(product: Product, survey: Survey) -> dict[str, list[Value]]:
    """For each field of `Sizes`, some scalars of the kernel that it is at most."""
    trial, term = Trial(product), product.terms[0]
    b = trial.b

    def ends(axis: Axis) -> list[Value]:
        edges = [edge.expr + axis.var.expr + 1 for edge in product.edges if edge.expr.coefficient(axis.var) == -1]
        return [b.integer(axis.origin + end) for end in [Expr.of(axis.var.extent), *edges]]

    rows, columns = map(ends, product.axes)
    depth = find_depth(b, product, term, trial.somewhere).steps * term.period
    left_pitch, right_pitch = ([b.integer(pitch)] if pitch else [] for pitch in survey.pitches)
    return dict(zip(Sizes._fields, [rows, columns, [depth.value], left_pitch, right_pitch], strict=True))


class _LastProgram:
    """Copies a kernel's scalars as the last program would compute them in the last iteration of each loop."""

    def __init__(self, kernel: Kernel, grid_loop: ops.While) -> None:
        self.b, self.inputs = ProductBuilder(Block(), kernel.loc), HostInputs(kernel)
        self._loops_by_counter = {loop.counter: loop for loop in kernel.body.find(ops.For)}
        width, height, depth = map(self.b.number, self.inputs.grid)
        programs = width * height * depth
        self._copies: dict[Value, Value | None] = {grid_loop.body.args[0]: (programs - 1).value}
        self._copies |= {end.result: programs.value for end in kernel.body.find(ops.ProgramRange) if end.end == "last"}

    def least(self, scalars: Sequence[Value]) -> Value | None:
        """The least of those that the host can compute."""
        least = None
        for scalar in scalars:
            if copy := solve(scalar, self._copy, self._copies):
                least = self.b.apply("smin", least, copy) if least else copy
        return least

    def _copy(self, scalar: Value) -> Recursive[Value, Value | None]:
        b, op = self.b, scalar.op
        if scalar.dtype.kind != "int" or scalar.shape:
            return None
        if scalar.constant is not None:
            return b.const(scalar.constant, scalar.dtype)
        if loop := self._loops_by_counter.get(scalar):
            (stop,) = yield [loop.stop]
            return (b.number(stop) - 1).value if stop else None
        if not isinstance(op, ops.Elementwise) or op.regions or isinstance(op, ops.Lookup):
            return self.inputs.stand_in_for(scalar)
        copies = yield op.operands
        operands = [copy for copy in copies if copy]
        return b.apply(op.name, *operands, dtype=scalar.dtype, **op.attrs) if len(operands) == len(copies) else None
