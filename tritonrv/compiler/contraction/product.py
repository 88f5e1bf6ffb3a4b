"""A matrix product, as it stands in one program of a kernel.

    sums = start
    for step in range(...):
        sums += dot(left, right)        a `Term` of a `Sum`
    store(out, epilogue(sums))          a root

Each operand is an element of any lazy tile. So a transpose, a cast, a dequantisation or the addresses of an im2col
convolution are simply part of the operand, and whatever lies between the sums and the roots is the epilogue.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import ZERO, Atom, Expr, Index, Opaque, Var
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Value
from tritonrv.compiler.ir.types import DType
from tritonrv.errors import Location
from tritonrv.machine.dot_instructions import Signs

# The axes of the result, by their place in `Product.axes` and `Term.factors`. The columns are the axis along which the
# first root is contiguous, whichever that is in the kernel's tile.
ROWS, COLUMNS = 0, 1

Output = ops.Store | ops.AtomicRmw


class Refusal(Exception):
    """Says why the stage must leave a product as it was written. The user reads it after "since"."""


class Induction(NamedTuple):
    """A scalar that is `first + iteration * increment`. One that is not exact is that only modulo 2**64."""

    first: Expr
    increment: Expr
    is_exact: bool


@dataclass(frozen=True, eq=False)
class Loop:
    """One of the kernel's own loops, which carries a sum."""

    op: ops.For
    inside: frozenset[Value]
    inductions: Mapping[Value, Induction]  # the counter among them


@dataclass(frozen=True, eq=False)
class Term:
    """The sum of `factors[ROWS] * factors[COLUMNS]` over `depth`, and over the iterations of `loop` if there is one.

    Together, those two are K. Each factor varies along its own axis of the result, and not along the other.
    """

    factors: tuple[Element, Element]
    dtype: DType  # The factors are multiplied in this type, which holds each of their values,
    sum_dtype: DType  # and added in this one
    depth: Var
    loop: Loop | None
    loc: Location
    periods: tuple[int, int]  # Each factor holds this many neighbours along K in one word, as it does with nibbles.
    is_compensated: bool  # It was written as a `tl.sum` of floats, whose error must not grow with its length.
    byte_signs: Signs | None  # If each factor is an integer that fits a byte: whether each is read as signed.

    @property
    def period(self) -> int:
        return max(self.periods)


@dataclass(frozen=True, eq=False)
class Sum:
    result: Element
    start: Element | None  # None stands for zero
    terms: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Recurrence:
    """A tile that a loop updates from the sums inside it, and that can't be taken as one longer K.

    The loop may be over a convolution's taps, with a loop over its channels inside. Or it may scale the dot of each
    block of quantised weights. It stays a loop, and runs for a whole block of the result at a time.
    """

    result: Element
    start: Element
    loop: Loop
    carried: Element
    updated: Element  # what each iteration hands on
    parts: tuple["Total", ...]  # the totals inside the loop, in their order there
    only_continues: bool  # The single part starts from the carried tile and is handed on, and nothing else reads that.


Total = Sum | Recurrence


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of the result. That of a matrix times a vector may have a single position in each program."""

    var: Var  # the position in the program's own tile
    origin: Expr = ZERO  # `origin + var` is the position in the whole result
    period: int = 1  # An operand holds this many neighbours along the axis in one word.

    @property
    def counter(self) -> Atom | None:
        """If each program has a single position, the scalar that says which."""
        return next(self.origin.atoms(), None) if self.var.extent == 1 else None


@dataclass(frozen=True, eq=False)
class Product:
    indexer: Indexer
    block: Block  # where the roots stand
    roots: tuple[Output, ...]
    index: Index  # of the roots, in the variables of `axes`
    axes: tuple[Axis, Axis]
    totals: tuple[Total, ...]  # The start of one may use those before it.
    old_values: tuple[ops.Load, ...] = ()  # Each reads just the element that a root then updates, as in C += A B.

    @cached_property
    def all_totals(self) -> list[Total]:
        """Those inside recurrences too."""
        return list(with_parts(self.totals))

    @cached_property
    def terms(self) -> list[Term]:
        return [term for total in self.all_totals if isinstance(total, Sum) for term in total.terms]

    @cached_property
    def loops(self) -> list[Loop]:
        outer = [total.loop for total in self.all_totals if isinstance(total, Recurrence)]
        return outer + [term.loop for term in self.terms if term.loop]

    @cached_property
    def edges(self) -> list[Condition]:
        """The conditions that cut the tile to a smaller rectangle, outside which no root does anything."""
        first, *others = (self.indexer.guards(root, self.index) for root in self.roots)
        return [guard for guard in first if _is_edge(guard.expr) and all(guard in guards for guards in others)]

    @property
    def loc(self) -> Location:
        return self.terms[0].loc


def with_parts(totals: Sequence[Total]) -> Iterator[Total]:
    for total in totals:
        yield total
        if isinstance(total, Recurrence):
            yield from with_parts(total.parts)


def _is_edge(expr: Expr) -> bool:
    """Whether the expression is made of scalars, and of at most one position that it adds or subtracts."""
    others = [atom for atom in expr.atoms() if not isinstance(atom, Var)]
    has_only_scalars = all(isinstance(atom, Opaque) and not atom.value.shape for atom in others)
    coefficients = [expr.coefficient(var) for var in expr.variables]
    return has_only_scalars and coefficients in ([], [1], [-1])
