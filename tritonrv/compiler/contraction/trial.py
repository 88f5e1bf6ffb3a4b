"""Reindexes the parts of a product into a block that is thrown away, so that the new code can be studied first.

This is also what decides whether a product can be blocked at all, since a part that can't be reindexed is refused here.
"""

from collections.abc import Sequence
from dataclasses import replace

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Var
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder
from tritonrv.compiler.contraction.depth import find_depth, iterations_of
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product, Recurrence, Term, Total
from tritonrv.compiler.contraction.reindexing import Coordinates, Reindexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import I64, Type

TRIAL_SHAPE = (1 << 20, 1 << 20)  # Any lengths will do, as long as they hide no run of a divided index.


class Trial:
    """Its tiles start at unknown positions, in an unknown iteration of each recurrence."""

    def __init__(self, product: Product) -> None:
        self.product, self.b = product, ProductBuilder(Block(), product.loc)
        recurrences = [total for total in product.all_totals if isinstance(total, Recurrence)]
        self.somewhere = Coordinates(iterations={each.loop: unknown() for each in recurrences})
        self.stores: list[ops.Store] = []

    def at_term(self, term: Term, axis: int) -> Coordinates:
        """For a tile with the factor's own axis first. The position along K is still to be given."""
        known = find_depth(self.b, self.product, term, self.somewhere).known
        return replace(self.somewhere, positions={axis: self._position(axis, along=0)}, term=term, known=known)

    def factor(self, term: Term, axis: int) -> list[tuple[Reindexer, Value]]:
        """A tile for each phase along K, with the reindexer that made it."""
        coordinates, steps = self.at_term(term, axis), unknown() + self.counting(along=1)
        reindexers = [
            Reindexer(self.b, self.product, replace(coordinates, depth=steps * term.period + phase))
            for phase in range(term.period)
        ]
        return [(reindexer, reindexer.value(term.factors[axis])) for reindexer in reindexers]

    def outside_terms(self) -> list[Reindexer]:
        """Reindexes all but the factors: the starts, the updates and the roots, which go to `stores`.

        Each is given only the totals that `blocking.py` will have computed by then.
        """
        b, product, reindexers = self.b, self.product, list[Reindexer]()
        positions = {axis: self._position(axis, along=axis) for axis in (ROWS, COLUMNS)}

        def reindexer_with(ready: Sequence[Element]) -> Reindexer:
            given = {each: Value(Type(each.value.dtype, TRIAL_SHAPE)) for each in ready}
            reindexers.append(Reindexer(b, product, replace(self.somewhere, positions=positions, given=given)))
            return reindexers[-1]

        def compute(totals: Sequence[Total], ready: list[Element]) -> list[Element]:
            for total in totals:
                if total.start:
                    reindexer_with(ready).value(total.start)
                if isinstance(total, Recurrence):
                    iterations_of(b, product, total.loop, self.somewhere)
                    reindexer_with(compute(total.parts, [*ready, total.carried])).value(total.updated)
                ready = [*ready, total.result]
            return ready

        reindexer = reindexer_with(compute(product.totals, []))
        for root in product.roots:
            value = b.broadcast(reindexer.value(element_of(root.value, product.index)), TRIAL_SHAPE)
            pointer = b.broadcast(reindexer.pointer(root, product.index), TRIAL_SHAPE)
            self.stores.append(ops.Store([pointer, value, reindexer.mask(root, product.index)], root.loc))
        b.block.ops += self.stores
        return reindexers

    def counting(self, along: int, length: int | None = None) -> Expr:
        """0, 1, 2 and so on along one axis of the tiles, as far as the analyses know only up to `length`."""
        return Computed(self.b.positions(TRIAL_SHAPE, along), 0, (length or TRIAL_SHAPE[along]) - 1).expr

    def analysed(self) -> tuple[Indexer, Var, Var]:
        """The index analysis of the new code, with the variables of its tiles' two axes."""
        indexer = Indexer(Kernel("trial", self.b.block, self.b.loc))
        first, second = (position.variable for position in indexer.identity(TRIAL_SHAPE))
        assert first and second
        return indexer, first, second

    def _position(self, axis: int, along: int) -> Expr:
        period = self.product.axes[axis].period
        phase = unknown(most=period - 1) if period > 1 else ZERO
        return (unknown() + self.counting(along)) * period + phase


def unknown(most: int = LARGEST_I64_INDEX) -> Expr:
    """A scalar that is not negative, and that nothing defines."""
    return Computed(Value(Type(I64)), 0, most).expr
