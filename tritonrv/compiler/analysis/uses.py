"""Which ops use each value."""

from collections import defaultdict
from collections.abc import Sequence

from tritonrv.compiler.ir.nodes import Block, Op, Value


class Uses:
    """The uses within one block, at any depth. A value that a region yields is used by the op that owns the region."""

    def __init__(self, block: Block) -> None:
        self._users: dict[Value, list[Op]] = defaultdict(list)
        self._yielded_by_block = block.yields
        for op in block.walk():
            for operand in op.operands:
                self._users[operand].append(op)
            for region in op.regions:
                for value in region.yields:
                    self._users[value].append(op)

    def users(self, value: Value) -> Sequence[Op]:
        """An op stands here once for each of its uses of the value."""
        return self._users.get(value, ())

    def count(self, value: Value) -> int:
        return len(self.users(value)) + self._yielded_by_block.count(value)
