"""How an address changes from one vector lane to the next.

An index that is divided or wrapped has no one step, but it has one within each *run* between two multiples
of the divisor: there `i // C` stands still and `i % C` counts up. A strip that ends with its run can use that.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from tritonrv.compiler.analysis.expressions import ONE, ZERO, Atom, Expr, Index, Opaque, Quotient, Var, variables_of
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.tile_graph import Use
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.ops import CONTROL

SHORTEST_RUN = 8  # below this, a strip for each run costs more than a gather


@dataclass(frozen=True)
class Run:
    dividend: Use | Expr
    divisor: Use | int
    counts: bool  # a remainder, rather than a quotient


class LaneStrides:
    """LaneStrides along `lane`. Each atom that `may_run` and that a result relies on is noted in `runs`."""

    def __init__(
        self,
        indexer: Indexer,
        lane: Var,
        may_run: Callable[[Atom], bool] = lambda _: False,
        known: Collection[Condition] = (),  # these hold wherever the steps are used
    ) -> None:
        self.indexer, self.lane, self.may_run = indexer, lane, may_run
        self.known = {condition.expr for condition in known}
        self.runs: dict[Atom, Run] = {}
        self.hoped: dict[Expr, int] = {}  # steps that only run time knows, each with the size that makes it contiguous
        self._uniform: dict[Use, bool] = {}

    def of(self, form: Expr) -> Expr | None:
        """The difference between the form's values in neighbouring lanes, if it is the same for all."""
        total = ZERO
        for monomial, factor in form.terms.items():
            steps = [self._atom_step(atom) for atom in monomial]
            if None in steps or steps.count(1) > 1:
                return None
            if 1 in steps:
                total += Expr({tuple(atom for atom, step in zip(monomial, steps, strict=True) if not step): factor})
        return total

    def is_uniform(self, value: Value, index: Index) -> bool:
        """Whether all lanes hold the same."""
        if self.lane not in variables_of(index):
            return True
        if (value, index) not in self._uniform:
            op = value.op
            if op is None or op.name in CONTROL or not self.indexer.is_lazy(op):
                uniform = False
            elif op.name == "iota":
                uniform = self.of(index[0]) == ZERO
            elif run := self.run_of(value, index):
                uniform = not run.counts
            else:
                uniform = all(self.is_uniform(*use) for use in self.indexer.inputs(op, index))
            self._uniform[value, index] = uniform
        return self._uniform[value, index]

    def run_of(self, value: Value, index: Index) -> Run | None:
        op = value.made_by("sdiv", "udiv", "srem", "urem", "and", "ashr", "lshr")
        if not op or value.dtype.bits < 32 or not self.may_run(atom := self.indexer.element(value, index)):
            return None
        dividend, operand = self.indexer.inputs(op, index)
        number = operand[0].constant
        divisor: Use | int = operand if number is None else number
        if op.name in ("and", "ashr", "lshr"):
            if number is None or (op.name == "and" and number & (number + 1)):
                return None
            divisor = number + 1 if op.name == "and" else 1 << number % value.dtype.bits
        usable = SHORTEST_RUN <= divisor < 1 << 31 if isinstance(divisor, int) else self.is_uniform(*divisor)
        if not usable or self.of(self.indexer.residue(*dividend)) != ONE:
            return None
        return self.runs.setdefault(atom, Run(dividend, divisor, op.name in ("srem", "urem", "and")))

    def _is_unclamped(self, atom: Opaque) -> bool:
        """Whether it is `where(i < n, i, 0)` or `min(i, n - 1)` of an index that counts up and stays inside."""
        op = atom.value.made_by("select", "smin")
        if not op or not self.known or atom.value.dtype.bits < 32:
            return False
        first, second = (self.indexer.form(*use) for use in self.indexer.inputs(op, atom.index)[:2])
        if op.name == "smin":
            return second - first in self.known and self.of(first) == ONE
        return all(each.expr in self.known for each in self.indexer.guards(op, atom.index)) and self.of(second) == ONE

    def _atom_step(self, atom: Atom) -> int | None:
        if self.lane not in atom.variables:
            return 0
        if isinstance(atom, Opaque):
            if self.is_uniform(atom.value, atom.index):
                return 0
            return 1 if self.run_of(atom.value, atom.index) or self._is_unclamped(atom) else None
        if isinstance(atom, Quotient):
            step = self.of(atom.dividend)
            if step == ONE and atom.divisor >= SHORTEST_RUN and self.may_run(atom):
                self.runs[atom] = Run(atom.dividend, atom.divisor, counts=False)
                return 0
            return 0 if step == ZERO else None
        return 1
