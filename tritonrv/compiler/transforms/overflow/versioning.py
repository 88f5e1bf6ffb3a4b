"""Versions a block: checks assumptions at run time, and falls back to a copy that does not rely on them.

    start = load(p); load(x + (start + iota), start + iota < n); ...
    ->  start = load(p)
        if |start| + 63 > 2**31 - 1 {fallback}: the rest of the block as it was
        else: the rest of the block, with `start + iota` marked

The fallback computes its masks lane by lane. A dot in it is scalar code, since a vector one would need much code and
scratch.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import clone
from tritonrv.compiler.ir.types import I1
from tritonrv.compiler.transforms.overflow.assumptions import Assumption
from tritonrv.compiler.transforms.overflow.checks import CheckWriter

MAX_NESTED_CHECKPOINTS = 3  # Each copies the rest of its block, so a limit keeps the code's growth linear.


@dataclass(frozen=True)
class Checkpoint:
    """One check of some assumptions. `block` is the block that held `head` and `tail` when the kernel was analysed."""

    block: Block
    assumptions: Sequence[Assumption]
    head: Sequence[Op]  # the ops between the block's previous checkpoint, or its start, and this one
    tail: Sequence[Op]  # what runs after the check, in two versions


def plan_checkpoints(kernel: Kernel, positions: Positions, assumptions: Collection[Assumption]) -> list[Checkpoint]:
    """Where to check those assumptions that need loaded scalars. Outer checkpoints come before those inside them."""
    by_block: dict[Block, list[Assumption]] = {}
    for assumption in assumptions:
        by_block.setdefault(positions.blocks[assumption.bound.known_after], []).append(assumption)

    def plan(block: Block, depth: int) -> Iterator[Checkpoint]:
        waiting, rest = by_block.get(block, []), list(block.ops)
        while depth < MAX_NESTED_CHECKPOINTS and any(assumption.worth_a_fallback for assumption in waiting):
            checkpoint = _next_checkpoint(block, rest, waiting, positions)
            checked = set(checkpoint.assumptions)
            waiting, rest = [each for each in waiting if each not in checked], list(checkpoint.tail)
            depth += 1
            yield checkpoint
        # Tiles that an `if` hands on go through memory, which would cost a loop more than the marks could save it.
        for op in block.ops:
            if isinstance(op, ops.Control) and not any(value.shape for value in op.operands + op.results):
                for region in [op.body] if isinstance(op, ops.While) else op.regions:
                    yield from plan(region, depth)

    return list(plan(kernel.body, 0))


def _next_checkpoint(
    block: Block, rest: Sequence[Op], waiting: Sequence[Assumption], positions: Positions
) -> Checkpoint:
    """Checks as late as possible, so that one check can take in several loads.

    That is just before the first access, loop or branch that gains by it. The pure ops that gain move behind the check.
    """
    assumed = {assumption.op for assumption in waiting}
    head, moved, moved_results = list[Op](), list[Op](), set[Value]()
    for at, op in enumerate(rest):
        gains = any(inner in assumed for inner in op.walk())
        if not gains and moved_results.isdisjoint(op.operands + op.captures()):
            head.append(op)
        elif isinstance(op, (ops.Elementwise, ops.View)) and not op.regions:
            moved.append(op)
            moved_results.update(op.results)
        else:
            ready = [each for each in waiting if each.bound.known_after < positions.of[op]]
            return Checkpoint(block, ready, head, [*moved, *rest[at:]])
    return Checkpoint(block, waiting, head, moved)


def add_fallback(block: Block, checkpoint: Checkpoint) -> Block:
    """Puts the checkpoint's tail behind its check, in place. Returns the block in which the assumptions now hold."""
    assumptions = checkpoint.assumptions
    b = Builder(Block(ops=list(checkpoint.head)), (assumptions[0].op if assumptions else checkpoint.tail[0]).loc)
    fast = Block(ops=list(checkpoint.tail), yields=block.yields)
    defined_later = {result for op in fast.walk() for result in op.results}
    writer = CheckWriter(b, lambda scalar: None if scalar in defined_later else scalar)
    all_hold = b.const(1, I1)
    for assumption in _strongest(assumptions):
        all_hold = b.apply("and", all_hold, writer.holds(assumption))
    one_fails = b.apply("xor", all_hold, b.const(1, I1))
    types = [value.type for value in fast.yields]
    choice = b.emit("if", [one_fails], types, [clone(fast, b.loc), fast], rare=True, fallback=True)
    block.ops, block.yields = b.block.ops, list(choice.results)
    return fast


def _strongest(assumptions: Sequence[Assumption]) -> list[Assumption]:
    """Leaves out those that others imply: if a sum of bounds is within a limit, so is each of its terms."""
    sums = [each for each in assumptions if each.bound.kind == "fadd"]
    implied = {(term, each.limit) for each in sums for term in each.bound.operands}
    return [each for each in assumptions if each.positive_step or (each.bound, each.limit) not in implied]
