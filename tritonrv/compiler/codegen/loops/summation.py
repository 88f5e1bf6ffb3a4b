"""Keeps a long sum of floats accurate, by adding it up in blocks.

A running total loses about one rounding error for each term. So a lane that adds a million terms is far less accurate
than the tree that `tl.sum` stands for, or than a loop with thousands of partial sums. Here a lane adds only one block's
terms in a row. Each block's sum then goes into a grand total, and what that addition rounds away starts off the next
block, as in Kahan's summation. The error is that of one block, however many blocks there are.
"""

import math
from collections.abc import Sequence

from tritonrv.compiler.codegen.bounds import Interval, LoopWriter
from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.ir.nodes import Value


def in_blocks(write_block: LoopWriter, block_length: int, combiners: Sequence[str]) -> LoopWriter:
    """A loop that covers its interval by running `write_block` on one block after another.

    Each total that the loop carries has an entry in `combiners`. The totals may be scalars or vectors.
    """
    positions_of_sums = [position for position, combiner in enumerate(combiners) if combiner == "fadd"]

    def unpack(state: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        """The start of the next block, the totals that the blocks add to, and a grand total for each sum."""
        return state[0], state[1 : 1 + len(combiners)], state[1 + len(combiners) :]

    def write(scope: Scope, interval: Interval, totals: list[Value]) -> list[Value]:
        b, sums = scope.b, [totals[position] for position in positions_of_sums]
        state = [interval.start, *totals, *(b.splat(b.const(-0.0, each.dtype), each.is_vector) for each in sums)]
        types = [value.type for value in state]
        # The block is added in the loop's test, so that a row of a single block never reaches the hand-over.
        with b.region(*types) as add_block:
            start, totals, grand_totals = unpack(add_block.args)
            end = b.apply("smin", b.apply("add", start, b.i64(block_length)), interval.stop)
            has_more = b.compare("slt", end, interval.stop)
            add_block.yields = [has_more, end, *write_block(scope.fork(), Interval(start, end), totals), *grand_totals]
        with b.region(*types) as hand_over:
            start, totals, grand_totals = unpack(hand_over.args)
            for number, position in enumerate(positions_of_sums):
                grand_totals[number], totals[position] = _add_and_keep_error(b, grand_totals[number], totals[position])
            hand_over.yields = [start, *totals, *grand_totals]
        _, totals, grand_totals = unpack(b.emit("while", state, types, [add_block, hand_over]).results)
        for position, grand_total in zip(positions_of_sums, grand_totals, strict=True):
            totals[position] = b.apply("fadd", grand_total, totals[position])
        return totals

    return write


def _add_and_keep_error(b: LoopBuilder, total: Value, term: Value) -> tuple[Value, Value]:
    """The sum, and the part of `term` that was rounded away. Nothing is kept once the sum is infinite or NaN."""
    new_total = b.apply("fadd", total, term)
    error = b.apply("fsub", term, b.apply("fsub", new_total, total))
    is_finite = b.apply("fcmp", b.apply("fabs", error), b.const(math.inf, term.dtype), predicate="olt")
    return new_total, b.apply("select", is_finite, error, b.const(-0.0, term.dtype))
