"""What is known at one place in the loops being written."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from tritonrv.compiler.analysis.aliasing import Aliasing
from tritonrv.compiler.analysis.expressions import Atom, Clamped, Expr, Index, Opaque, Quotient, Var, variables_of
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.analysis.tile_graph import Use
from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.types import I1, I64, Lanes, Symbol
from tritonrv.compiler.options import Options
from tritonrv.machine.target import Target


@dataclass
class Context:
    """What stays the same while a kernel is lowered."""

    target: Target
    options: Options
    indexer: Indexer
    aliasing: Aliasing
    builder: LoopBuilder
    evaluate: Callable[["Scope", Value, Index, "Place"], Value]
    scalars: dict[Value, Value] = field(default_factory=dict)  # the loop IR value of each scalar made so far
    extents: dict[Symbol, Value] = field(default_factory=dict)  # the true length of each merged axis
    needed: dict[Op, list[Condition]] = field(default_factory=dict)  # see `demand.py`
    remarks: dict[Remark, None] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """Which part of the current step an element is wanted for."""

    row: int = 0  # of the rows that are unrolled together
    scalar: bool = False  # just the strip's first lane


FIRST = Place(scalar=True)


class Scope:
    """Loop variables, assumed conditions, and the elements computed so far. A region gets a `fork`."""

    def __init__(self, context: Context) -> None:
        self.context, self.b, self.indexer = context, context.builder, context.indexer
        self.bound: dict[Var, Value] = {}
        self.true: frozenset[Condition] = frozenset()
        self.not_all: tuple[frozenset[Condition], ...] = ()  # in each of these, at least one condition fails
        self.steps: LaneStrides | None = None  # set inside a strip
        self.jam: Var | None = None
        self.rows = 1
        self.known_steps: dict[Expr, int] = {}
        self.values: dict[tuple[Value, Index, Place], Value] = {}
        self.stored: dict[tuple[Expr, int], Value] = {}  # by scratch address and row

    def fork(self, var: Var | None = None, value: Value | None = None) -> Self:
        child = copy.copy(self)
        child.values, child.stored = dict(self.values), dict(self.stored)
        if var and value:
            child.bound = self.bound | {var: value}
        return child

    def assuming(self, conditions: Iterable[Condition], hold: bool = True) -> Self:
        child = self.fork()
        if hold:
            child.true = self.true.union(conditions)
        else:
            child.not_all = (*self.not_all, frozenset(conditions))
        return child

    def open_conditions(self, conditions: Iterable[Condition]) -> list[Condition] | None:
        """Those not known to hold, or None if they are known not to hold all at once."""
        left = [condition for condition in conditions if condition not in self.true]
        impossible = any(condition.expr.bounds[1] < 0 for condition in left)
        return None if impossible or any(group <= self.true.union(left) for group in self.not_all) else left

    def settle(self, value: Value, index: Index, place: Place) -> Place:
        """The simplest place that has the same element."""
        row = place.row if self.jam in variables_of(index) else 0
        return Place(row, place.scalar or self.steps is None or self.steps.is_uniform(value, index))

    def value(self, use: Use, place: Place = FIRST) -> Value:
        """The element as a scalar, or the strip of elements as a vector. Equal lanes may come as a scalar."""
        value, index = use
        if value in self.context.scalars:
            return self.context.scalars[value]
        place = self.settle(value, index, place)
        if (value, index, place) not in self.values:
            loc = self.b.loc
            self.values[value, index, place] = self.context.evaluate(self, value, index, place)
            self.b.loc = loc
        return self.values[value, index, place]

    def define(self, use: Use, place: Place, result: Value) -> None:
        self.values[*use, self.settle(*use, place)] = result

    def places(self, index: Index, scalar: bool = False) -> list[Place]:
        """A place for each unrolled row that `index` tells apart."""
        return [Place(row, scalar) for row in range(self.rows if self.jam in variables_of(index) else 1)]

    def number(self, form: Expr, row: int = 0) -> Value:
        """The form's value in the first lane, as an i64.

        Terms are added from the outermost loop inwards, so that partial sums leave the loops they don't depend
        on. The strip's position is the last variable, and then comes the constant, where it can become an
        access's offset.
        """
        b = self.b
        terms: dict[tuple[Value, ...], int] = {}
        for monomial, factor in form.terms.items():
            for parts in itertools.product(*(self._addends(atom, row) for atom in monomial)):
                values = tuple(sorted((part for part in parts if part.constant is None), key=b.depth))
                scale = factor
                for part in parts:
                    scale *= 1 if part.constant is None else part.constant
                terms[values] = terms.get(values, 0) + scale
        positions = [self.bound[var] for var in form.variables if self.steps and var is self.steps.lane]

        def order(values: tuple[Value, ...]) -> tuple[int, bool]:
            return b.depth(values[-1]) if values else 1 << 30, any(value in positions for value in values)

        total = b.i64(0)
        for values in sorted(terms, key=order):
            term = b.i64(abs(terms[values]))
            for value in values:
                term = b.op("mul", term, value)
            total = b.op("add" if terms[values] > 0 else "sub", total, term)
        return total

    def holds(self, conditions: Sequence[Condition], row: int = 0) -> Value:
        """Whether the conditions all hold in the first lane."""
        result = self.b.const(1, I1)
        for condition in conditions:
            # By its form, from which a loop's counter may have cancelled out while its source still needs it.
            result = self.b.op("and", result, self.b.compare("sge", self.number(condition.expr, row), self.b.i64(0)))
        return result

    def load_invariants(self, uses: Iterable[Use]) -> None:
        """Before a loop: read the scalars that it would otherwise read on every pass."""
        available = self.bound.keys() - {self.steps.lane if self.steps else None}
        for op, index in self.indexer.made_by(uses, "load"):
            if variables_of(index) | self.indexer.within.get(op.result, frozenset()) <= available:
                for place in self.places(index, scalar=True):
                    self.value((op.result, index), place)

    def strips(
        self,
        steps: LaneStrides,
        lanes: Lanes,
        span: tuple[Value, Value],
        inits: Sequence[Value],
        body: Callable[[Self, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """Run `body` on each strip of the lane variable's span. No strip crosses the end of a run."""
        b = self.b

        def strip(known: dict[Expr, int], start: Value, carried: list[Value]) -> list[Value]:
            inner = self.fork(steps.lane, start)
            inner.steps, inner.known_steps = steps, known
            wanted = b.op("sub", span[1], start)
            for run in list(steps.runs.values()):
                wanted = b.op("umin", wanted, inner._run_length(run.dividend, run.divisor))
            vl = b.scalar("setvl", [wanted], I64, lanes=lanes)
            with b.over(lanes, vl):
                return [vl, *body(inner, carried)]

        def loop(known: dict[Expr, int]) -> list[Value]:
            return b.strips(lanes, *span, inits, partial(strip, known), runs=bool(steps.runs))

        # A second copy of the loop, for when every stride that is not known turns out to be 1.
        hoped = {step: size for step, size in steps.hoped.items() if step.variables <= self.bound.keys()}
        if not hoped or self.not_all or self.jam:
            return loop({})
        contiguous = b.const(1, I1)
        for step, size in hoped.items():
            contiguous = b.op("and", contiguous, b.compare("eq", self.number(step), b.i64(size)))
        return b.branch(contiguous, lambda: loop(hoped), lambda: loop({}))

    def _run_length(self, dividend: Use | Expr, divisor: Use | int) -> Value:
        """Lanes until the next multiple of the divisor. Just one where a sign or a wrap could upset the count."""
        b = self.b
        first = self.number(dividend) if isinstance(dividend, Expr) else self.value(dividend)
        size = b.const(divisor, first.dtype) if isinstance(divisor, int) else self.value(divisor)
        left = b.resize(b.op("sub", size, b.op("urem", first, size)), I64)
        if isinstance(dividend, Expr):
            return left
        plain = b.compare("ult", first, b.const((1 << 31) - (1 << 16), first.dtype))
        return b.op("select", b.op("and", plain, b.compare("sgt", size, b.const(0, size.dtype))), left, b.i64(1))

    def _addends(self, atom: Atom, row: int) -> list[Value]:
        b = self.b
        if isinstance(atom, Opaque):
            value = b.resize(self.value((atom.value, atom.index), Place(row, scalar=True)), I64)
            if isinstance(atom, Clamped):
                value = b.op("smax", b.op("smin", value, b.i64(atom.high)), b.i64(atom.low))
            return [value]
        if isinstance(atom, Quotient):
            return [b.op("udiv", self.number(atom.dividend, row), b.i64(atom.divisor))]
        assert isinstance(atom, Var)
        value = self.bound[atom]
        offset = value.made_by("add")
        parts = offset.operands if offset and offset.operands[1].constant is not None else [value]
        return [*parts, b.i64(row)] if atom is self.jam else parts
