"""Keeps a long `tl.sum` of products as accurate as `codegen/loops/summation.py` keeps any other sum.

Outer products add all of K in one chain, as a dot does. A `tl.sum` stands for a tree, whose error is far smaller. So
after each *chain* of terms the sums go into a grand total, and what that addition rounds away starts the next chain.
A K that is no longer than one chain pays nothing.
"""

import math

from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.contraction.builder import Span
from tritonrv.compiler.contraction.result_block import ResultBlock
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.numerics.number import Num, where

CHAIN_LENGTH = 256  # It is rounded up to whole blocks along K.


class GrandTotal:
    """It goes with the buffer of `sums`, and is used only if K `is_long`."""

    def __init__(self, block: ResultBlock, sums: Element, is_long: Num) -> None:
        self.block, self.b, self.sums, self.is_long = block, block.b, sums, is_long
        self.name = Element(Value(sums.value.type))  # The kernel has no such tile, so this only names the buffer.
        block.allocate(self.name)
        self.b.when(is_long, lambda: block.for_panels(self._clear))

    def take_sums(self, ends_chain: Num) -> None:
        self.b.when(ends_chain, lambda: self.block.for_panels(self._add_and_keep_error))

    def give_back(self) -> None:
        """Leaves the whole total in the buffer of the sums."""
        self.b.when(self.is_long, lambda: self.block.for_panels(self._add_to_sums))

    def _clear(self, panel: Span) -> None:
        zero = self.b.const(-0.0, self.sums.value.dtype)
        self.block.store(self.name, panel, self.b.broadcast(zero, (self.block.rows.length, panel.length)))

    def _add_and_keep_error(self, panel: Span) -> None:
        """Nothing is kept once the total is infinite or NaN."""
        total, sums = self._load(self.name, panel), self._load(self.sums, panel)
        new_total = total + sums
        error = -(new_total - total - sums)  # negated, so that no error is -0
        kept = where(abs(error) < math.inf, error, -0.0)
        self.block.store(self.name, panel, new_total.value)
        self.block.store(self.sums, panel, kept.value)

    def _add_to_sums(self, panel: Span) -> None:
        self.block.store(self.sums, panel, (self._load(self.name, panel) + self._load(self.sums, panel)).value)

    def _load(self, tile: Element, panel: Span) -> Num:
        return Num(self.b, self.block.load(tile, self.block.rows, panel))
