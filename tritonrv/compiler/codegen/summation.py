"""Keeps a long sum of floats accurate, by adding it up in blocks.

A running total loses about one rounding error for each term, so a lane that adds a million terms is far less accurate
than the tree that `tl.sum` stands for, or than a loop with thousands of partial sums. Here no lane adds more than
`MOST_TERMS_IN_A_ROW` terms in a row. Each block's sum then goes into a grand total, and what that addition rounds away
starts off the next block, as in Kahan's summation. The error is that of one block, however many blocks there are.
"""

import math
from collections.abc import Sequence

from tritonrv.compiler.codegen.bounds import Piece, Span
from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import DType

MOST_TERMS_IN_A_ROW = 128


def may_regroup(combiner: str | None, dtype: DType) -> bool:
    """Whether the terms of a loop's running totals may be grouped in another way than the kernel grouped them.

    Not in a 16-bit sum: it has so few digits, and overflows so soon, that the author's grouping matters.
    """
    return combiner is not None and not (combiner == "fadd" and dtype.bits < 32)


def in_blocks(piece: Piece, block_length: int, combiners: Sequence[str]) -> Piece:
    """A piece of code that covers its span by running `piece` on one block after another.

    Each total that `piece` carries has an entry in `combiners`. The totals may be scalars or vectors.
    """
    sums = [at for at, combiner in enumerate(combiners) if combiner == "fadd"]

    def blocked(scope: Scope, span: Span, totals: list[Value]) -> list[Value]:
        b, (start, stop) = scope.b, span
        nothing = [b.splat(b.const(-0.0, totals[at].dtype), bool(totals[at].type.lanes)) for at in sums]
        state = [start, *totals, *nothing]
        types = [value.type for value in state]

        def unpack(values: list[Value]) -> tuple[Value, list[Value], list[Value]]:
            return values[0], values[1 : 1 + len(totals)], values[1 + len(totals) :]

        with b.region(*types) as add_block:
            first, partial, grand = unpack(add_block.args)
            end = b.op("smin", b.op("add", first, b.i64(block_length)), stop)
            add_block.yields = [b.compare("slt", end, stop), end, *piece(scope.fork(), (first, end), partial), *grand]
        with b.region(*types) as hand_over:
            first, partial, grand = unpack(hand_over.args)
            for position, at in enumerate(sums):
                grand[position], partial[at] = _add_and_keep_error(b, grand[position], partial[at])
            hand_over.yields = [first, *partial, *grand]
        _, partial, grand = unpack(b.emit("while", state, types, [add_block, hand_over]).results)
        for at, total in zip(sums, grand, strict=True):
            partial[at] = b.op("fadd", total, partial[at])
        return partial

    return blocked


def _add_and_keep_error(b: LoopBuilder, total: Value, term: Value) -> tuple[Value, Value]:
    """The sum, and the part of `term` that was rounded away. Nothing is kept once the sum is infinite or NaN."""
    new_total = b.op("fadd", total, term)
    error = b.op("fsub", term, b.op("fsub", new_total, total))
    is_finite = b.op("fcmp", b.op("fabs", error), b.const(math.inf, term.dtype), predicate="olt")
    return new_total, b.op("select", is_finite, error, b.const(-0.0, term.dtype))
