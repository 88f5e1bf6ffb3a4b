"""Finds the values that a loop only slides along: element j of the next iteration is element j + BLOCK of this one.

    for start in range(0, n, 64): load(x + start + iota[64])

Here the loaded tile slides, because one more iteration adds to its address just what 64 more elements would. All the
iterations together then read one long tile.
"""

from tritonrv.compiler.analysis.expressions import ZERO, Atom, Expr, Index, Opaque, Var, variables_of
from tritonrv.compiler.analysis.indexing import MIN_INDEX_BITS, Indexer
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import MAX_SYMBOLIC_LENGTH, Shape
from tritonrv.compiler.recursion import Recursive, all_hold, solve


class Sliding:
    """Answers for one `for` with a constant step, and for one length of block."""

    def __init__(self, indexer: Indexer, loop: ops.For, block_length: int) -> None:
        self.indexer, self.block_length = indexer, block_length
        self.position = Var(MAX_SYMBOLIC_LENGTH)  # along the sliding axis, where it may go far past the block
        self.inside = set(loop.defined_inside())
        self.loop_args = set(loop.body.args)
        # What one iteration adds to each induction variable.
        self._increments: dict[Atom, Expr] = {indexer.opaque(Element(loop.counter)): Expr.of(loop.step.constant)}
        for carried, yielded in zip(loop.carried, loop.body.yields, strict=True):
            if increment := self._find_increment(carried, yielded):
                self._increments[indexer.opaque(Element(carried))] = increment
        self._answers: dict[Element, bool] = {}

    def index(self, shape: Shape, axis: int) -> Index:
        """The index of a tile of this shape, with `position` on one axis."""
        identity = self.indexer.identity(shape)
        return (*identity[:axis], self.position.expr, *identity[axis + 1 :])

    def is_induction_variable(self, carried: Value) -> bool:
        return not carried.shape and self.indexer.opaque(Element(carried)) in self._increments

    def slides(self, element: Element) -> bool:
        """Whether going on by one iteration gives the same value as going on by one block.

        That is also true of a value that neither of them changes.
        """
        return solve(element, self._slides, self._answers)

    def _find_increment(self, carried: Value, yielded: Value) -> Expr | None:
        if carried.shape or carried.dtype.is_float or carried.dtype.bits < MIN_INDEX_BITS:
            return None
        # An i32 will be sign-extended, so it must grow without wrapping. For an i64 its value modulo 2**64 will do.
        expr_of = self.indexer.residue if carried.dtype.bits == 64 else self.indexer.expr
        increment = expr_of(Element(yielded)) - expr_of(Element(carried))
        varies = any(isinstance(atom, Opaque) and atom.value in self.inside for atom in increment.atoms())
        return None if varies else increment

    def _slides(self, element: Element) -> Recursive[Element, bool]:
        value = element.value
        if value.shape and value.defined_by(ops.ICmp) and (conditions := self.indexer.conditions(element)):
            return self._expr_slides(conditions[0].expr)
        if value.dtype.is_float:
            return self._inputs_slide(element)
        return self._expr_slides(self.indexer.residue(element))

    def _expr_slides(self, expr: Expr) -> Recursive[Element, bool]:
        """Goes on by one iteration and back by one block, and sees whether the expression has changed."""
        increments = self._increments | {self.position: Expr.of(-self.block_length)}
        change = ZERO
        for monomial, coefficient in expr.terms.items():
            moving = [atom for atom in monomial if atom in increments]
            others = tuple(atom for atom in monomial if atom not in increments)
            if len(moving) > 1:
                return False
            for atom in others:
                if not (yield from self._atom_slides(atom)):
                    return False
            if moving:
                change += Expr({others: coefficient}) * increments[moving[0]]
        return change == ZERO

    def _atom_slides(self, atom: Atom) -> Recursive[Element, bool]:
        if not isinstance(atom, Opaque):
            return self.position not in atom.variables
        element = Element(atom.value, atom.index)
        is_looked_into = self.indexer.residue(element) is not self.indexer.opaque(element).expr
        return (yield from all_hold([element]) if is_looked_into else self._inputs_slide(element))

    def _inputs_slide(self, element: Element) -> Recursive[Element, bool]:
        value, index = element
        op = value.op
        if value not in self.inside:
            if self.position not in variables_of(index):
                return True
            if op is None or isinstance(op, ops.Load) or not self.indexer.is_lazy(op):
                return False  # data from before the loop ends with its block
        if op is None:
            return value not in self.loop_args  # an inner loop's argument slides if that loop's inputs do
        if isinstance(op, ops.Root):
            return False
        captured = [Element(scalar) for scalar in op.captures()] if isinstance(op, ops.Map) else []
        return (yield from all_hold(self.indexer.inputs(op, index) + captured))
