"""Finds how an address, or any other index expression, changes from one vector lane to the next.

    x + 4 * width * row + 4 * column    has the stride 4 along `column`, and 4 * width along `row`

An index that is divided or wrapped has no single stride. But it has one within each *run* between two multiples of the
divisor: there `i // C` stands still and `i % C` counts up. A loop whose strips end with their runs can use that.
"""

from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.expressions import ONE, ZERO, Atom, Expr, Opaque, Quotient, Var, variables_of
from tritonrv.compiler.analysis.indexing import MIN_INDEX_BITS, Condition, Indexer
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import MAX_SYMBOLIC_LENGTH
from tritonrv.compiler.recursion import Recursive, solve
from tritonrv.machine.cost_model import SHORTEST_RUN

# The stride of an expression is any expression. That of an atom is 0 or 1. Of an element we ask only whether it is
# uniform, so its stride is 0. None says that there is no such stride.
_Question = Expr | Atom | Element
_Stride = Expr | None


@dataclass(frozen=True)
class Run:
    """A quotient or a remainder whose dividend counts up by one from lane to lane."""

    dividend: Element | Expr
    divisor: Element | int
    is_remainder: bool


class LaneStrides:
    """Strides along the variable `lane`.

    `may_run` says for which atoms a strip may be ended with its run. Those that an answer has relied on collect in
    `runs`. The `known` conditions hold in every lane of the code that the answers are for.
    """

    def __init__(
        self,
        indexer: Indexer,
        lane: Var,
        may_run: Callable[[Atom], bool] = lambda _: False,
        known: Collection[Condition] = (),
    ) -> None:
        self.indexer, self.lane = indexer, lane
        self.runs: dict[Atom, Run] = {}
        self._may_run = may_run
        self._non_negative = {condition.expr for condition in known}
        self._strides: dict[_Question, _Stride] = {}
        self._runs_by_element: dict[Element, Run] = {}

    def of(self, expr: Expr) -> Expr | None:
        """The difference between the expression's values in neighbouring lanes, if that is the same for all lanes."""
        return solve(expr, self._find, self._strides)

    def is_uniform(self, element: Element) -> bool:
        """Whether all lanes hold the same value."""
        return solve(element, self._find, self._strides) is ZERO

    def counts_up(self, element: Element) -> bool:
        """Whether the element is a remainder that goes up by one from lane to lane, as its strip stays in one run."""
        return not self.is_uniform(element) and element in self._runs_by_element

    def commit_to_runs(self, atoms: Collection[Atom]) -> None:
        """Enters the runs of these atoms now. If `may_run` allows no others, `runs` then stays as it is."""
        for atom in atoms:
            self.of(atom.expr)

    @property
    def longest_strip(self) -> int:
        return min([self.lane.extent, *(run.divisor for run in self.runs.values() if isinstance(run.divisor, int))])

    def _find(self, question: _Question) -> Recursive[_Question, _Stride]:
        if isinstance(question, Expr):
            return self._of_expr(question)
        return self._of_atom(question) if isinstance(question, Atom) else self._of_element(question)

    def _of_expr(self, expr: Expr) -> Recursive[_Question, _Stride]:
        total = ZERO
        for monomial, coefficient in expr.terms.items():
            varying = [atom for atom in monomial if self.lane in atom.variables]
            strides = (yield varying) if varying else []
            counting = [atom for atom, stride in zip(varying, strides, strict=True) if stride is ONE]
            if None in strides or len(counting) > 1:
                return None
            if counting:
                total += Expr({tuple(atom for atom in monomial if atom not in counting): coefficient})
        return total

    def _of_atom(self, atom: Atom) -> Recursive[_Question, _Stride]:
        if isinstance(atom, Opaque):
            element = Element(atom.value, atom.index)
            (stride,) = yield [element]
            if stride is ZERO:
                return ZERO
            return ONE if element in self._runs_by_element else (yield from self._of_clamped_index(element))
        if isinstance(atom, Quotient):
            (stride,) = yield [atom.dividend]
            if stride is ONE and atom.divisor >= SHORTEST_RUN and self._may_run(atom):
                self.runs[atom] = Run(atom.dividend, atom.divisor, is_remainder=False)
                return ZERO
            return ZERO if stride is ZERO else None
        return ONE

    def _of_element(self, element: Element) -> Recursive[_Question, _Stride]:
        op, index = element.value.op, element.at
        if self.lane not in variables_of(index):
            return ZERO
        if op is None or isinstance(op, ops.Control) or not self.indexer.is_lazy(op):
            return None
        if run := (yield from self._find_run(element)):
            self.runs[self.indexer.opaque(element)] = self._runs_by_element[element] = run
            return None if run.is_remainder else ZERO
        inputs: Sequence[_Question] = index if isinstance(op, ops.Iota) else self.indexer.inputs(op, index)
        for operand in inputs:
            (stride,) = yield [operand]
            if stride is not ZERO:
                return None
        return ZERO

    def _find_run(self, element: Element) -> Generator[list[_Question], list[_Stride], Run | None]:
        op = element.value.defined_by(ops.Division, ops.And, ops.AShr, ops.LShr)
        if not op or op.result.dtype.bits < MIN_INDEX_BITS or not self._may_run(self.indexer.opaque(element)):
            return None
        dividend, right = self.indexer.inputs(op, element.at)
        divisor = right if isinstance(op, ops.Division) and right.value.constant is None else constant_divisor(op)
        if isinstance(divisor, Element):
            (stride,) = yield [divisor]
            if stride is not ZERO:
                return None
        elif divisor is None or not SHORTEST_RUN <= divisor < MAX_SYMBOLIC_LENGTH:
            return None
        (stride,) = yield [self.indexer.residue(dividend)]
        return Run(dividend, divisor, isinstance(op, (ops.SRem, ops.URem, ops.And))) if stride is ONE else None

    def _of_clamped_index(self, element: Element) -> Recursive[_Question, _Stride]:
        """`where(i < n, i, 0)` and `min(i, n - 1)` count up as `i` does, where `i` is known to stay below `n`."""
        op, index = element.value.defined_by(ops.Select, ops.SMin), element.at
        if not op or not self._non_negative or op.result.dtype.bits < MIN_INDEX_BITS:
            return None
        if isinstance(op, ops.SMin):
            chosen, limit = (self.indexer.expr(side) for side in self.indexer.inputs(op, index))
            needed = [limit - chosen]
        else:
            assert isinstance(op, ops.Select)
            chosen = self.indexer.expr(element_of(op.if_true, index))
            needed = [guard.expr for guard in self.indexer.guards(op, index)]
        if not self._non_negative.issuperset(needed):
            return None
        (stride,) = yield [chosen]
        return ONE if stride is ONE else None


def constant_divisor(op: Op) -> int | None:
    """The positive constant that an op divides by, if any.

    A shift to the right is a division, and a mask of the low bits is a remainder.
    """
    number: int | None = op.right.constant if isinstance(op, (ops.Division, ops.And, ops.AShr, ops.LShr)) else None
    if number is None or isinstance(op, (ops.AShr, ops.LShr)):
        return None if number is None else 1 << (number % op.result.dtype.bits)
    if isinstance(op, ops.And):
        is_low_bits = number >= 0 and number & (number + 1) == 0
        return number + 1 if is_low_bits else None
    return number if number > 0 else None
