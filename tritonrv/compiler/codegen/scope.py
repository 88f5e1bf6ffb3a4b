"""Remembers which elements have been computed, so that each is computed once where its value can be seen."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import Expr, Var, variables_of
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.codegen.position import FIRST_LANE, Facts, Part, Position
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.types import Symbol
from tritonrv.compiler.recursion import Recursive, solve


class Request(NamedTuple):
    """Asks for the loop IR value of an element, in one part of the current iteration. `Scope.request` makes these."""

    element: Element
    part: Part


Evaluation = Recursive[Request, Value]


@dataclass
class Context:
    """What the whole kernel shares while its loops are written."""

    indexer: Indexer
    aliasing: Aliasing
    demand: dict[Op, list[Condition]]  # see `analysis/demand.py`
    fp_fusion: bool
    builder: LoopBuilder
    evaluate: Callable[["Scope", Request], Evaluation]  # `values/elements.py`, which itself needs scopes
    scalars: dict[Value, Value] = field(default_factory=dict)  # the loop IR value of each scalar defined so far
    extents: dict[Symbol, Value] = field(default_factory=dict)
    remarks: dict[Remark, None] = field(default_factory=dict)


class Scope:
    """Each region of the loop IR gets a `fork`, since what is computed inside it can't be used after it."""

    def __init__(self, context: Context, masks_as_bounds: bool = True) -> None:
        self.context, self.b, self.indexer = context, context.builder, context.indexer
        self.masks_as_bounds = masks_as_bounds
        self.position = Position()
        self.facts = Facts()
        self.computed: dict[Request, Value] = {}
        self.stored: dict[tuple[Expr, int], Value] = {}  # what has been stored to scratch, by address and row

    def fork(self, position: Position | None = None, facts: Facts | None = None) -> "Scope":
        child = Scope(self.context, self.masks_as_bounds)
        child.position, child.facts = position or self.position, facts or self.facts
        child.computed, child.stored = dict(self.computed), dict(self.stored)
        return child

    def at(self, var: Var, counter: Value) -> "Scope":
        """A fork for the body of a loop over `var`."""
        return self.fork(replace(self.position, counters={**self.position.counters, var: counter}))

    def assuming(self, conditions: Iterable[Condition]) -> "Scope":
        return self.fork(facts=replace(self.facts, true=self.facts.true.union(conditions)))

    def assuming_not_all(self, conditions: Iterable[Condition]) -> "Scope":
        return self.fork(facts=replace(self.facts, not_all_true=(*self.facts.not_all_true, frozenset(conditions))))

    def request(self, element: Element, part: Part = FIRST_LANE) -> Request:
        return Request(element, self.position.simplest(element, part))

    def value(self, element: Element, part: Part = FIRST_LANE) -> Value:
        """The element as a scalar, or its strip as a vector. A strip whose lanes are all equal may come as a scalar."""
        if element.value in self.context.scalars:
            return self.context.scalars[element.value]
        loc = self.b.loc
        value = solve(self.request(element, part), partial(self.context.evaluate, self), self.computed)
        self.b.loc = loc
        return value

    def scalar(self, value: Value) -> Value:
        return self.value(Element(value))

    def define(self, element: Element, part: Part, value: Value) -> None:
        """Gives an element its value, for the ops that compute several at once and for the arguments of regions."""
        self.computed[self.request(element, part)] = value

    def load_invariants(self, elements: Iterable[Element]) -> None:
        """Called before a loop, this reads the scalars that the loop would otherwise read in every iteration."""
        fixed = self.position.counters.keys() - {self.position.lane}
        for load, index in self.indexer.lazy_ops(elements, ops.Load):
            if variables_of(index) | self.indexer.iterations_around(load.result) <= fixed:
                for part in self.position.parts(index, is_scalar=True):
                    self.value(Element(load.result, index), part)
