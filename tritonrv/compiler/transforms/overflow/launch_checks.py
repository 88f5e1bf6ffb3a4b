"""The checks that the host makes before it launches a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tritonrv.compiler.ir.cse import CseBuilder
from tritonrv.compiler.ir.interpreter import evaluate
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import I64, Type
from tritonrv.compiler.transforms.overflow.assumptions import Assumption, CheckWriter, label_of


@dataclass(frozen=True, eq=False)
class LaunchChecks:
    """`block` takes some of the kernel's integer parameters, then the grid, and yields a truth value for each label."""

    block: Block = field(default_factory=Block)
    parameters: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()

    @staticmethod
    def of(kernel: Kernel, assumptions: Sequence[Assumption]) -> "LaunchChecks":
        inputs = {param: Value(param.type) for param in kernel.params}
        grid = [Value(Type(I64)) for _ in range(3)]

        def existing(scalar: Value) -> Value | None:
            launch = scalar.made_by("grid_size")
            return grid[launch.attrs["axis"]] if launch else inputs.get(scalar)

        block = Block()
        writer = CheckWriter(CseBuilder(block, kernel.loc), existing)
        block.yields = [writer.holds(assumption) for assumption in assumptions]
        used = {operand for op in block.ops for operand in op.operands}
        parameters = tuple(at for at, param in enumerate(kernel.params) if inputs[param] in used)
        block.args = [*(inputs[kernel.params[at]] for at in parameters), *grid]
        return LaunchChecks(block, parameters, tuple(label_of(assumption.op) for assumption in assumptions))

    def failures(self, arguments: Sequence[int], grid: Sequence[int]) -> set[str]:
        """The labels of the ops that may wrap. `arguments` has a number for each of `parameters`."""
        if not self.labels:
            return set()
        numbers = zip(self.block.args, [*arguments, *grid], strict=True)
        verdicts = evaluate(self.block, [np.array(arg.dtype.wrap(number)) for arg, number in numbers])
        return {label for label, holds in zip(self.labels, verdicts, strict=True) if not holds}
