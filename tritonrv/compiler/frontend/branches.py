"""Turns branches between basic blocks, which come from early returns, into nested `if`s.

Each block is built once, as soon as all the jumps to it have been built. Until then a jump is *pending*. A pending
jump leaves each enclosing `if` through its results: a flag says whether the jump was taken, and its arguments follow.

    if a:                        go = if a { if b { no } else { A; yes } } else { yes }
        if b: return      =>     if go { B }
        A
    B
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tritonrv.compiler.frontend.rules import filled
from tritonrv.compiler.frontend.syntax import BasicBlock, Region
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, Type

_EXIT = "exit"  # the label that returns and yields jump to


@dataclass
class _Jump:
    arguments: list[Value]
    edges: int = 1  # Jumps to one block are merged. This counts how many of the region's jumps are in this one.
    taken: Value | None = None  # The flag is None when no other jump is pending, so that this one must be taken.


_Pending = dict[str, _Jump]  # by the label of the block that each jump goes to
# Builds a block's ops on the given arguments, and returns the operands of its last op.
ReadBlock = Callable[[BasicBlock, list[Value]], list[Value]]


def read_branches(b: Builder, region: Region, arguments: list[Value], read_block: ReadBlock) -> list[Value]:
    """Builds a region's blocks, and returns what it yields."""
    pending = _Branches(b, region, read_block).follow({region[0].label: _Jump(arguments)})
    if list(pending) != [_EXIT]:
        raise ValueError("its branches form a loop")
    return pending[_EXIT].arguments


class _Branches:
    def __init__(self, b: Builder, region: Region, read_block: ReadBlock) -> None:
        self.b = b
        self.read_block = read_block
        self.blocks = {block.label: block for block in region}
        # Count only the jumps that can be reached: Triton leaves a dead block after each return.
        self.incoming_edges = Counter([region[0].label])
        reached = [region[0]]
        for block in reached:
            for label in block.operations[-1].successors:
                self.incoming_edges[label] += 1
                if self.incoming_edges[label] == 1:
                    reached.append(self.blocks[label])

    def next_ready(self, pending: _Pending) -> str | None:
        """The label of a block whose jumps have all been built, if there is one."""
        return next((label for label, jump in pending.items() if jump.edges == self.incoming_edges[label]), None)

    def follow(self, pending: _Pending) -> _Pending:
        """Builds blocks for as long as one is ready, and returns the jumps that are still pending."""
        while label := self.next_ready(pending):
            jump = pending.pop(label)
            if jump.taken and pending:
                # The block runs only if its jump was taken. Otherwise the other jumps stay pending.
                pending = self.fork(jump.taken, partial(self.enter, label, jump.arguments), pending.copy)
            else:
                pending = self.enter(label, jump.arguments)
        return pending

    def enter(self, label: str, arguments: list[Value]) -> _Pending:
        """Builds one block, and returns the jumps that leave it."""
        block = self.blocks[label]
        terminator = block.operations[-1]
        operands = self.read_block(block, arguments)
        if terminator.name != "cf.cond_br":
            (target,) = terminator.successors or [_EXIT]
            return {target: _Jump(operands)}
        # The operands are the condition, then the arguments of each successor.
        condition, arguments = operands[0], operands[1:]
        true_count = terminator.integers("operandSegmentSizes")[1]
        true_label, false_label = terminator.successors
        return self.fork(
            condition,
            lambda: {true_label: _Jump(arguments[:true_count])},
            lambda: {false_label: _Jump(arguments[true_count:])},
        )

    def fork(self, condition: Value, *build_sides: Callable[[], _Pending]) -> _Pending:
        """Builds an `if` from its two sides, and merges the jumps that they leave pending."""
        b, loc = self.b, self.b.loc
        regions, sides = [], []
        for build_side in build_sides:
            with b.region() as region:
                sides.append(self.follow(build_side()))
            regions.append(region)
        b.loc = loc

        # Both sides must yield the same types, so each yields zeros for a jump that only the other one makes.
        targets = {label: jump.arguments for side in sides for label, jump in side.items()}
        needs_flags = len(targets) > 1
        outer = b.block
        for region, side in zip(regions, sides, strict=True):
            b.block = region
            for label, arguments in targets.items():
                jump = side.get(label)
                if needs_flags:
                    region.yields.append(jump.taken if jump and jump.taken else b.const(label in side, I1))
                region.yields += jump.arguments if jump else [filled(b, 0, value.type) for value in arguments]
        b.block = outer

        types: list[Type] = [value.type for value in regions[0].yields]
        results = iter(b.emit("if", [condition], types, regions).results)
        merged = {}
        for label, arguments in targets.items():
            taken = next(results) if needs_flags else None
            edges = sum(side[label].edges for side in sides if label in side)
            merged[label] = _Jump([next(results) for _ in arguments], edges, taken)
        return merged
