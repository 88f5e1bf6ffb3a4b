"""Index expressions: integers as polynomials. Every index, address and bound that the compiler reasons about is one.

The unknowns of a polynomial are *atoms*: the counters of the loops that the compiler will write, and the values of the
kernel that it can't look into. An address such as `x + 4 * width * row + 4 * column` has four of them.
"""

import itertools
from collections.abc import Iterable, Iterator

from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import Symbol

_serials = itertools.count()
_constants: dict[object, "Expr"] = {}


class Atom:
    """An unknown integer between `low` and `high`, both included. It changes only when one of its `variables` does."""

    def __init__(self, low: int, high: int, variables: frozenset["Var"]) -> None:
        self.low, self.high, self.variables = low, high, variables
        self.serial = next(_serials)  # Atoms are sorted by this, so that the generated code is the same in every run.
        self.interned: dict[object, Expr] = {}  # The expressions whose newest atom this is. They are freed with it.
        self.expr = Expr({(self,): 1})

    def __lt__(self, other: "Atom") -> bool:
        return self.serial < other.serial


class Var(Atom):
    """The counter of a loop that the compiler writes, from 0 to `extent` - 1.

    If the loop runs over an axis of symbolic length, `symbol` is that length and `extent` is only an upper bound.
    """

    def __init__(self, extent: int, symbol: Symbol | None = None) -> None:
        super().__init__(0, extent - 1, frozenset([self]))
        self.extent, self.symbol = extent, symbol


class Iteration(Var):
    """Stands for the current iteration of a lazy `for`, or the taken side of a lazy `if`.

    It is never a term of an expression. It only marks the atoms that exist within that loop or branch.
    """

    def __init__(self) -> None:
        super().__init__(extent=1 << 62)


class Opaque(Atom):
    """A scalar, or one element of a tile, that the analysis can't look into. It is read as signed; an i1 is 0 or 1."""

    def __init__(self, value: Value, index: "Index", low: int, high: int, variables: frozenset[Var]) -> None:
        super().__init__(low, high, variables)
        self.value, self.index = value, index


class Clamped(Opaque):
    """An i64 that is clamped to `low` and `high`. A sum with one such as `sys.maxsize` would overflow a register."""


class Quotient(Atom):
    """An index that is never negative, divided by a constant and rounded down. Reshapes make these."""

    def __init__(self, dividend: "Expr", divisor: int) -> None:
        super().__init__(0, dividend.bounds[1] // divisor, dividend.variables)
        self.dividend, self.divisor = dividend, divisor


Monomial = tuple[Atom, ...]  # a product of atoms, in sorted order; the empty one is the constant term


class Expr:
    """A sum of monomials with integer coefficients. Unlike the kernel's own integers, it never wraps.

    Equal expressions are one object, since every look-up in the compiler hashes several.
    """

    __slots__ = ("_bounds", "terms", "variables")
    terms: dict[Monomial, int]
    variables: frozenset[Var]
    _bounds: tuple[int, int] | None

    def __new__(cls, terms: dict[Monomial, int]) -> "Expr":
        terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
        atoms = [atom for monomial in terms for atom in monomial]
        interned = max(atoms).interned if atoms else _constants
        key = frozenset(terms.items())
        if key not in interned:
            expr = super().__new__(cls)
            expr.terms, expr._bounds = terms, None
            expr.variables = frozenset().union(*[atom.variables for atom in atoms])
            interned.setdefault(key, expr)  # another thread may have made the same constant meanwhile
        return interned[key]

    @staticmethod
    def of(number: int) -> "Expr":
        return Expr({(): number})

    def __add__(self, other: "Expr | int") -> "Expr":
        if other is ZERO or other == 0:
            return self
        terms = dict(self.terms)
        other_terms: dict[Monomial, int] = {(): other} if isinstance(other, int) else other.terms
        for monomial, coefficient in other_terms.items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return Expr(terms)

    def __neg__(self) -> "Expr":
        return self * -1

    def __sub__(self, other: "Expr | int") -> "Expr":
        return self + -other

    def __mul__(self, other: "Expr | int") -> "Expr":
        if other == 1:
            return self
        if isinstance(other, int):
            return Expr({monomial: coefficient * other for monomial, coefficient in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, right in itertools.product(self.terms, other.terms):
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + self.terms[left] * other.terms[right]
        return Expr(terms)

    @property
    def constant(self) -> int | None:
        """The number that the expression is, if it has no atoms."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def variable(self) -> Var | None:
        """The variable that the expression is, if it is just that."""
        return next((var for var in self.variables if self == var.expr), None)

    def atoms(self) -> Iterator[Atom]:
        return itertools.chain.from_iterable(self.terms)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value, by interval arithmetic on the atoms' own bounds."""
        if self._bounds is None:
            low = high = 0
            for monomial, coefficient in self.terms.items():
                corners = [coefficient]
                for atom in monomial:
                    corners = [end * limit for end in (min(corners), max(corners)) for limit in (atom.low, atom.high)]
                low, high = low + min(corners), high + max(corners)
            self._bounds = low, high
        return self._bounds

    @property
    def magnitude(self) -> int:
        """An upper bound on the absolute value."""
        low, high = self.bounds
        return max(-low, high)

    def split(self, variables: frozenset[Var]) -> tuple["Expr", "Expr"]:
        """The terms that change with any of `variables`, and the others."""
        varying = Expr(
            {
                monomial: coefficient
                for monomial, coefficient in self.terms.items()
                if any(atom.variables & variables for atom in monomial)
            }
        )
        return varying, self - varying

    def coefficient(self, var: Var) -> int | None:
        """The constant by which the expression grows when `var` grows by one, or None if it is not affine in `var`."""
        if var not in self.variables:
            return 0
        for monomial in self.terms:
            if monomial != (var,) and any(var in atom.variables for atom in monomial):
                return None
        return self.terms.get((var,), 0)

    def derivative(self, atom: Atom) -> "Expr | None":
        """By how much the expression grows when the atom grows by one, or None if it is not linear in that atom."""
        terms: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            others = tuple(each for each in monomial if each is not atom)
            if len(monomial) - len(others) > 1 or any(atom in each.variables for each in others):
                return None
            if atom in monomial:
                terms[others] = coefficient
        return Expr(terms)

    def is_affine_in(self, variables: Iterable[Var]) -> bool:
        return all(self.coefficient(var) is not None for var in variables)


Index = tuple[Expr, ...]  # a position in a tile, with an expression for each axis
ZERO, ONE = Expr.of(0), Expr.of(1)


def variables_of(exprs: Iterable[Expr]) -> frozenset[Var]:
    return frozenset().union(*[expr.variables for expr in exprs])
