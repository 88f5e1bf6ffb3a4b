"""Integers that the host computes before a launch, from the kernel's arguments and its grid.

They are a block of IR, which the interpreter runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter import evaluate
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import I64, Type


@dataclass(frozen=True, eq=False)
class HostFormulas:
    """`block` takes some of the kernel's integer parameters, then the grid, and yields each formula's value."""

    block: Block = field(default_factory=Block)
    parameters: tuple[int, ...] = ()  # the positions of those parameters

    def evaluate(self, arguments: Sequence[int], grid: Sequence[int]) -> list[int]:
        """`arguments` has a number for each of `parameters`."""
        if not self.block.yields:
            return []
        numbers = zip(self.block.args, [*arguments, *grid], strict=True)
        results = evaluate(self.block, [np.array(arg.dtype.wrap(number)) for arg, number in numbers])
        return [int(result) for result in results]


class HostInputs:
    """The values that stand for a kernel's parameters and its grid while formulas are being built."""

    def __init__(self, kernel: Kernel) -> None:
        self._parameters = {param: Value(param.type) for param in kernel.params}
        self.grid = [Value(Type(I64)) for _ in range(3)]

    def stand_in_for(self, scalar: Value) -> Value | None:
        grid_size = scalar.defined_by(ops.GridSize)
        return self.grid[grid_size.axis] if grid_size else self._parameters.get(scalar)

    def formulas(self, block: Block, results: Sequence[Value]) -> HostFormulas:
        """Finishes the block that has computed these results. It takes only the parameters that it uses."""
        block.yields = list(results)
        uses = Uses(block)
        needed = {position: each for position, each in enumerate(self._parameters.values()) if uses.count(each)}
        block.args = [*needed.values(), *self.grid]
        return HostFormulas(block, tuple(needed))
