"""A matrix product, as it stands in one program of a kernel.

    sums = start
    for step in range(...):
        sums += dot(left, right)        a `Term` of a `Sum`
    store(out, epilogue(sums))          a root

Each operand is an element of any lazy tile. So a transpose, a cast, a dequantisation or the addresses of an im2col
convolution are simply part of the operand, and whatever lies between the sums and the roots is the epilogue.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import ZERO, Atom, Expr, Index, Var
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Value
from tritonrv.compiler.ir.types import DType
from tritonrv.errors import Location

ROWS, COLUMNS = 0, 1  # the axes of the result, by their place in `Product.axes` and `Term.factors`

Output = ops.Store | ops.AtomicRmw


class Refusal(Exception):
    """Says why the stage must leave a product as it was written. The user reads it after "since"."""


class Induction(NamedTuple):
    """A scalar that is `first + iteration * increment`. One that is not exact is that only modulo 2**64."""

    first: Expr
    increment: Expr
    is_exact: bool


@dataclass(frozen=True, eq=False)
class DepthLoop:
    """The kernel's own loop along K."""

    op: ops.For
    inside: frozenset[Value]
    inductions: Mapping[Value, Induction]  # the counter among them


@dataclass(frozen=True, eq=False)
class Term:
    """The sum of `factors[ROWS] * factors[COLUMNS]` over `depth`, and over the iterations of `loop` if there is one.

    Each factor varies along its own axis of the result, and not along the other.
    """

    factors: tuple[Element, Element]
    dtype: DType  # The factors are multiplied in this type, which holds each of their values.
    depth: Var
    loop: DepthLoop | None
    loc: Location
    periods: tuple[int, int] = (1, 1)  # Each factor holds this many neighbours along K in one word, as with nibbles.

    @property
    def period(self) -> int:
        return max(self.periods)


@dataclass(frozen=True, eq=False)
class Sum:
    result: Value
    start: Element | None  # None stands for zero
    terms: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of the result. That of a matrix times a vector may have a single position."""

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
    sums: tuple[Sum, ...]  # The start of one may use those before it.
    in_place: tuple[ops.Load, ...] = ()  # These read just the element that a root then writes, as in C = A B + C.

    @property
    def terms(self) -> list[Term]:
        return [term for each in self.sums for term in each.terms]

    @property
    def loc(self) -> Location:
        return self.terms[0].loc

    @property
    def edges(self) -> list[Condition]:
        """The conditions that cut the tile to a smaller rectangle, outside which no root does anything."""
        first, *others = (self.indexer.guards(root, self.index) for root in self.roots)
        return [guard for guard in first if _is_edge(guard.expr) and all(guard in guards for guards in others)]


def _is_edge(expr: Expr) -> bool:
    """Whether the expression is made of scalars, and of at most one position that it adds or subtracts."""
    has_only_scalars = all(isinstance(atom, Var) or not atom.variables for atom in expr.atoms())
    coefficients = [expr.coefficient(var) for var in expr.variables]
    return has_only_scalars and coefficients in ([], [1], [-1])
