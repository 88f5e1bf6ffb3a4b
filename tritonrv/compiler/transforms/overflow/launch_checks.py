"""The checks that the host makes before it launches a kernel.

`compile_for_launch` in `runtime/program.py` makes them, and compiles again without the marks of those that fail.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tritonrv.compiler.ir.cse import CseBuilder
from tritonrv.compiler.ir.nodes import Block, Kernel
from tritonrv.compiler.transforms.host_formulas import HostFormulas, HostInputs
from tritonrv.compiler.transforms.overflow.assumptions import Assumption, label_of
from tritonrv.compiler.transforms.overflow.checks import CheckWriter


@dataclass(frozen=True, eq=False)
class LaunchChecks:
    """`formulas` give a truth value for each label."""

    formulas: HostFormulas = field(default_factory=HostFormulas)
    labels: tuple[str, ...] = ()

    @staticmethod
    def of(kernel: Kernel, assumptions: Sequence[Assumption]) -> "LaunchChecks":
        inputs, block = HostInputs(kernel), Block()
        writer = CheckWriter(CseBuilder(block, kernel.loc), inputs.stand_in_for)
        formulas = inputs.formulas(block, [writer.holds(assumption) for assumption in assumptions])
        return LaunchChecks(formulas, tuple(label_of(assumption.op) for assumption in assumptions))

    def failures(self, arguments: Sequence[int], grid: Sequence[int]) -> set[str]:
        """The labels of the ops that may wrap. `arguments` has a number for each of the formulas' parameters."""
        verdicts = self.formulas.evaluate(arguments, grid)
        return {label for label, holds in zip(self.labels, verdicts, strict=True) if not holds}
