"""Branches between basic blocks, which come from early returns, as nested `if`s.

A block is built once, at the point where all the jumps to it have been built. Until then a jump is *pending*:
it travels out of each `if` as results, a flag that says it was taken and the arguments that it carries.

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
    edges: int = 1  # how many of the region's jumps this stands for
    taken: Value | None = None  # None where no other jump is pending


_Pending = dict[str, _Jump]
# Builds a block's ops on the given arguments, and returns the operands of its last op.
ReadBlock = Callable[[BasicBlock, list[Value]], list[Value]]


def read_branches(b: Builder, region: Region, arguments: list[Value], read_block: ReadBlock) -> list[Value]:
    """Build a region's blocks, and return what it yields."""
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
        self.edges = Counter([region[0].label])
        reached = [region[0]]
        for block in reached:
            for label in block.operations[-1].successors:
                self.edges[label] += 1
                if self.edges[label] == 1:
                    reached.append(self.blocks[label])

    def follow(self, pending: _Pending) -> _Pending:
        """Build every block whose jumps have all arrived."""
        while label := next((label for label, jump in pending.items() if jump.edges == self.edges[label]), None):
            jump = pending.pop(label)
            if jump.taken and pending:
                pending = self.fork(jump.taken, partial(self.enter, label, jump.arguments), pending.copy)
            else:
                pending = self.enter(label, jump.arguments)
        return pending

    def enter(self, label: str, arguments: list[Value]) -> _Pending:
        block = self.blocks[label]
        last = block.operations[-1]
        operands = self.read_block(block, arguments)
        if last.name != "cf.cond_br":
            (target,) = last.successors or [_EXIT]
            return {target: _Jump(operands)}
        yes, no = last.successors
        split = 1 + last.integers("operandSegmentSizes")[1]
        return self.fork(operands[0], lambda: {yes: _Jump(operands[1:split])}, lambda: {no: _Jump(operands[split:])})

    def fork(self, condition: Value, *builds: Callable[[], _Pending]) -> _Pending:
        """Build an `if` from its two sides, and merge the jumps that they leave pending."""
        b, loc = self.b, self.b.loc
        regions, sides = [], []
        for build in builds:
            with b.region() as region:
                sides.append(self.follow(build()))
            regions.append(region)
        b.loc, outer = loc, b.block
        targets = {label: jump.arguments for side in sides for label, jump in side.items()}
        flagged = len(targets) > 1
        for region, side in zip(regions, sides, strict=True):
            b.block = region
            for label, example in targets.items():
                jump = side.get(label)
                if flagged:
                    region.yields.append(jump.taken if jump and jump.taken else b.const(label in side, I1))
                region.yields += jump.arguments if jump else [filled(b, 0, value.type) for value in example]
        b.block = outer
        types: list[Type] = [value.type for value in regions[0].yields]
        results = iter(b.emit("if", [condition], types, regions).results)
        merged = {}
        for label, example in targets.items():
            taken = next(results) if flagged else None
            edges = sum(side[label].edges for side in sides if label in side)
            merged[label] = _Jump([next(results) for _ in example], edges, taken)
        return merged
