"""Integers as polynomials. Every index, address and bound that the compiler reasons about is a `Expr`."""

import itertools
from collections.abc import Iterable, Iterator

from tritonrv.compiler.ir.nodes import Value

LONGEST = 1 << 31  # of a merged axis, so that a position on it is an i32

_serials = itertools.count()
_constants: dict[object, "Expr"] = {}


class Atom:
    """An unknown integer between `low` and `high`, both included. It changes only when its `variables` do."""

    def __init__(self, low: int, high: int, variables: frozenset["Var"]) -> None:
        self.low, self.high, self.variables = low, high, variables
        self.serial = next(_serials)  # an order that is the same in every run, unlike that of addresses
        self.forms: dict[object, Expr] = {}  # those in which this is the newest atom
        self.form = Expr({(self,): 1})

    def __lt__(self, other: "Atom") -> bool:
        return self.serial < other.serial


class Var(Atom):
    """The counter of a loop that the compiler writes, from 0 to `extent` - 1."""

    def __init__(self, extent: int) -> None:
        merged = LONGEST < extent < 2 * LONGEST  # such an extent only names the axis: see `merging.py`
        super().__init__(0, (LONGEST if merged else extent) - 1, frozenset([self]))
        self.extent = extent


class Element(Atom):
    """One element of a tile, or a scalar, about which no more is known. It is read as signed; an i1 is 0 or 1."""

    def __init__(self, value: Value, index: "Index", low: int, high: int, variables: frozenset[Var]) -> None:
        super().__init__(low, high, variables)
        self.value, self.index = value, index


class Clamped(Element):
    """An i64 bound, held within `low` and `high`. A sum with one such as `sys.maxsize` would overflow a register."""


class Quotient(Atom):
    """An index that is never negative, divided by a constant and rounded down. Reshapes make them."""

    def __init__(self, dividend: "Expr", divisor: int) -> None:
        super().__init__(0, dividend.bounds[1] // divisor, dividend.variables)
        self.dividend, self.divisor = dividend, divisor


Monomial = tuple[Atom, ...]


class Expr:
    """A sum of products of atoms, with integer coefficients. It never wraps.

    Equal forms are one object, since every look-up in the compiler hashes several.
    """

    __slots__ = ("_bounds", "terms", "variables")
    terms: dict[Monomial, int]
    variables: frozenset[Var]
    _bounds: tuple[int, int] | None

    def __new__(cls, terms: dict[Monomial, int]) -> "Expr":
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        atoms = [atom for monomial in terms for atom in monomial]
        known, key = max(atoms).forms if atoms else _constants, frozenset(terms.items())
        if key not in known:
            form = super().__new__(cls)
            form.terms, form._bounds = terms, None
            form.variables = frozenset().union(*[atom.variables for atom in atoms])
            known.setdefault(key, form)
        return known[key]

    @staticmethod
    def of(number: int) -> "Expr":
        return Expr({(): number})

    def __add__(self, other: "Expr | int") -> "Expr":
        if other is ZERO or other == 0:
            return self
        terms = dict(self.terms)
        for monomial, factor in ({(): other} if isinstance(other, int) else other.terms).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Expr(terms)

    def __sub__(self, other: "Expr | int") -> "Expr":
        return self + other * -1

    def __mul__(self, other: "Expr | int") -> "Expr":
        if isinstance(other, int):
            return self if other == 1 else Expr({monomial: factor * other for monomial, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return Expr(terms)

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def variable(self) -> Var | None:
        """The variable that the form is, if it is just that."""
        return next((var for var in self.variables if self == var.form), None)

    def atoms(self) -> Iterator[Atom]:
        return itertools.chain.from_iterable(self.terms)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value, as far as the atoms' own bounds tell."""
        if self._bounds is None:
            low = high = 0
            for monomial, factor in self.terms.items():
                ends = [factor]
                for atom in monomial:
                    ends = [end * limit for end in (min(ends), max(ends)) for limit in (atom.low, atom.high)]
                low, high = low + min(ends), high + max(ends)
            self._bounds = low, high
        return self._bounds

    def split(self, variables: frozenset[Var]) -> tuple["Expr", "Expr"]:
        """The terms that change with any of `variables`, and the others."""
        moving = Expr({m: f for m, f in self.terms.items() if any(atom.variables & variables for atom in m)})
        return moving, self - moving

    def coefficient(self, var: Var) -> int | None:
        """The constant by which the form grows when `var` grows by one, if there is such a constant."""
        for monomial in self.terms if var in self.variables else ():
            if monomial != (var,) and any(var in atom.variables for atom in monomial):
                return None
        return self.terms.get((var,), 0)


Index = tuple[Expr, ...]
ZERO, ONE = Expr.of(0), Expr.of(1)


def variables_of(forms: Iterable[Expr]) -> frozenset[Var]:
    return frozenset().union(*[form.variables for form in forms])
