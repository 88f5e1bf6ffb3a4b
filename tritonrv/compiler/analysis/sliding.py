"""Finds loops that only slide a tile along: element j of the next pass is element j + BLOCK of this one."""

from tritonrv.compiler.analysis.expressions import ZERO, Atom, Expr, Index, Opaque, Var
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.tile_graph import ROOTS, Use
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import MAX_SYMBOLIC_LENGTH


class Sliding:
    """Answers for one `for` loop with a constant step, and one block length."""

    def __init__(self, indexer: Indexer, loop: Op, block: int) -> None:
        self.indexer, self.block = indexer, block
        self.element = Var(MAX_SYMBOLIC_LENGTH)
        (body,) = loop.regions
        self.inside = {value for op in body.walk() for value in op.results} | set(body.args)
        self.inside |= {arg for op in body.walk() for region in op.regions for arg in region.args}
        self.carried = set(body.args)
        self.moves: dict[Atom, Expr] = {indexer.element(body.args[0], ()): Expr.of(loop.operands[2].constant)}
        for arg, new in zip(body.args[1:], body.yields, strict=True):
            if not arg.shape and not arg.dtype.is_float and arg.dtype.bits >= 32:
                # An i32 will be sign-extended, so it must move without wrapping.
                form_of = indexer.residue if arg.dtype.bits == 64 else indexer.form
                move = form_of(new, ()) - form_of(arg, ())
                if not any(isinstance(atom, Opaque) and atom.value in self.inside for atom in move.atoms()):
                    self.moves[indexer.element(arg, ())] = move
        self._answers: dict[Use, bool] = {}

    def index(self, value: Value, axis: int) -> Index:
        identity = self.indexer.identity(value.shape)
        return (*identity[:axis], self.element.expr, *identity[axis + 1 :])

    def holds(self, use: Use) -> bool:
        """Whether moving on one pass is the same as moving on one block."""
        if use not in self._answers:
            value, index = use
            if value.shape and value.made_by("icmp") and (bounds := self.indexer.conditions(*use)):
                self._answers[use] = self._form_holds(bounds[0].expr)
            elif value.dtype.is_float:
                self._answers[use] = self._inputs_hold(value, index)
            else:
                self._answers[use] = self._form_holds(self.indexer.residue(value, index))
        return self._answers[use]

    def _form_holds(self, form: Expr) -> bool:
        moves, drift = self.moves | {self.element: Expr.of(-self.block)}, ZERO
        for monomial, factor in form.terms.items():
            moving = [atom for atom in monomial if atom in moves]
            others = tuple(atom for atom in monomial if atom not in moves)
            if len(moving) > 1 or not all(map(self._atom_holds, others)):
                return False
            drift += Expr({others: factor}) * moves[moving[0]] if moving else ZERO
        return drift == ZERO

    def _atom_holds(self, atom: Atom) -> bool:
        if isinstance(atom, Opaque):
            use = atom.value, atom.index
            is_opaque = self.indexer.residue(*use) is self.indexer.element(*use).expr
            return self._inputs_hold(*use) if is_opaque else self.holds(use)
        return self.element not in atom.variables

    def _inputs_hold(self, value: Value, index: Index) -> bool:
        if value not in self.inside:
            if not any(self.element in position.variables for position in index):
                return True
            if value.op is None or value.made_by("load") or not self.indexer.is_lazy(value.op):
                return False
        if value.op is None:
            return value not in self.carried  # an inner loop's argument holds if that loop's inputs do
        captured = [(outer, ()) for outer in value.op.captures()] if value.op.name == "map" else []
        return value.op.name not in ROOTS and all(map(self.holds, self.indexer.inputs(value.op, index) + captured))
