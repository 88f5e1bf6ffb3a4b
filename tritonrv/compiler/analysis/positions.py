"""Numbers the points of a kernel in the order of its text, so that "comes before" and "lies in" take constant time."""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value


class Positions:
    """An op has a point where it starts and one where it ends. Its results have the second.

    The arguments of a block have the block's first point.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.of: dict[Op | Value, int] = {}
        self.end_of: dict[Op, int] = {}
        self.blocks: list[Block] = []  # the block that holds each point
        self._spans: dict[Block, range] = {}
        self._loops: dict[Block, tuple[Op, ...]] = {}
        self._number(kernel.body, ())

    def block_of(self, thing: Op | Value) -> Block:
        return self.blocks[self.of[thing]]

    def encloses(self, block: Block, thing: Op | Value) -> bool:
        """Whether the op or value stands in this block, at any depth."""
        return self.of[thing] in self._spans[block]

    def loops_around(self, op: Op) -> tuple[Op, ...]:
        """The loops that the op stands in, outermost first."""
        return self._loops[self.block_of(op)]

    def _number(self, block: Block, loops: tuple[Op, ...]) -> None:
        start = self._new_point(block)
        self._loops[block] = loops
        self.of.update(dict.fromkeys(block.args, start))
        for op in block.ops:
            self.of[op] = self._new_point(block)
            for region in op.regions:
                self._number(region, (*loops, op) if isinstance(op, (ops.For, ops.While)) else loops)
            self.end_of[op] = self._new_point(block)
            for result in op.results:
                self.of[result] = self.end_of[op]
        self._spans[block] = range(start, len(self.blocks))

    def _new_point(self, block: Block) -> int:
        self.blocks.append(block)
        return len(self.blocks) - 1
