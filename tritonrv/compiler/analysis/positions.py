"""Numbers the points of a kernel in the order of its text, so that "comes before" and "lies in" take constant time."""

from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value


class Positions:
    """An op has a point where it starts, and its results one where it ends. A block's arguments have its first."""

    def __init__(self, kernel: Kernel) -> None:
        self.of: dict[Op | Value, int] = {}
        self.blocks: list[Block] = []  # the block that holds each point
        self._spans: dict[Block, range] = {}
        self._number(kernel.body)

    def block_of(self, thing: Op | Value) -> Block:
        return self.blocks[self.of[thing]]

    def encloses(self, block: Block, thing: Op | Value) -> bool:
        """Whether the thing stands in this block, at any depth."""
        return self.of[thing] in self._spans[block]

    def _number(self, block: Block) -> None:
        start = len(self.blocks)
        self._add_point(block, block.args)
        for op in block.ops:
            self._add_point(block, [op])
            for region in op.regions:
                self._number(region)
            self._add_point(block, op.results)
        self._spans[block] = range(start, len(self.blocks))

    def _add_point(self, block: Block, things: list[Value] | list[Op]) -> None:
        self.of.update((thing, len(self.blocks)) for thing in things)
        self.blocks.append(block)
