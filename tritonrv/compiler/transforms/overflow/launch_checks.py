"""The checks that the host makes before it launches a kernel. They are a block of IR, which the interpreter runs.

`compile_for_launch` in `runtime/program.py` makes them, and compiles again without the marks of those that fail.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.cse import CseBuilder
from tritonrv.compiler.ir.interpreter import evaluate
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import I64, Type
from tritonrv.compiler.transforms.overflow.assumptions import Assumption, label_of
from tritonrv.compiler.transforms.overflow.checks import CheckWriter


@dataclass(frozen=True, eq=False)
class LaunchChecks:
    """`block` takes some of the kernel's integer parameters, then the grid, and yields a truth value for each label."""

    block: Block = field(default_factory=Block)
    parameters: tuple[int, ...] = ()  # the positions of those parameters
    labels: tuple[str, ...] = ()

    @staticmethod
    def of(kernel: Kernel, assumptions: Sequence[Assumption]) -> "LaunchChecks":
        inputs = {param: Value(param.type) for param in kernel.params}
        grid = [Value(Type(I64)) for _ in range(3)]

        def at_hand(scalar: Value) -> Value | None:
            grid_size = scalar.defined_by(ops.GridSize)
            return grid[grid_size.axis] if grid_size else inputs.get(scalar)

        block = Block()
        writer = CheckWriter(CseBuilder(block, kernel.loc), at_hand)
        block.yields = [writer.holds(assumption) for assumption in assumptions]
        uses = Uses(block)
        needed = {position: inputs[param] for position, param in enumerate(kernel.params) if uses.count(inputs[param])}
        block.args = [*needed.values(), *grid]
        return LaunchChecks(block, tuple(needed), tuple(label_of(assumption.op) for assumption in assumptions))

    def failures(self, arguments: Sequence[int], grid: Sequence[int]) -> set[str]:
        """The labels of the ops that may wrap. `arguments` has a number for each of `parameters`."""
        if not self.labels:
            return set()
        numbers = zip(self.block.args, [*arguments, *grid], strict=True)
        verdicts = evaluate(self.block, [np.array(arg.dtype.wrap(number)) for arg, number in numbers])
        return {label for label, holds in zip(self.labels, verdicts, strict=True) if not holds}
