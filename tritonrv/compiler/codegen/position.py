"""Where in a nest's loops the code being written stands, and what is known to hold there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import Expr, Index, Var, variables_of
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.ir.nodes import Value


class Part(NamedTuple):
    """One iteration of the innermost loop covers a strip of lanes in each of some rows. This names a part of that."""

    row: int = 0  # among the rows of the register tile
    is_scalar: bool = False  # just the first lane

    @property
    def first_lane(self) -> "Part":
        return Part(self.row, is_scalar=True)


FIRST_LANE, ALL_LANES = Part(is_scalar=True), Part(is_scalar=False)


@dataclass(frozen=True)
class Position:
    counters: Mapping[Var, Value] = field(default_factory=dict)  # one for each open loop; see `indices.py`
    blocks: Mapping[Var, tuple[Value, Value]] = field(default_factory=dict)  # the ends of the current cache block
    strides: LaneStrides | None = None  # set inside a strip; its variable's counter is the strip's first position
    strip_origin: Value | None = None  # In a cache block that counter starts from 0, and the variable from this.
    row_variable: Var | None = None  # set inside a register tile; its counter is the first row's position
    rows: int = 1
    tested_strides: Mapping[Expr, int] = field(default_factory=dict)  # what stride versioning has found them to be

    @property
    def lane(self) -> Var | None:
        return self.strides.lane if self.strides else None

    def parts(self, index: Index, is_scalar: bool) -> list[Part]:
        """A part for each row of the register tile that `index` tells apart."""
        rows = self.rows if self.row_variable in variables_of(index) else 1
        return [Part(row, is_scalar) for row in range(rows)]

    def simplest(self, element: Element, part: Part) -> Part:
        """The part that stands for all those in which the element has the same value."""
        row = part.row if part.row and self.row_variable in variables_of(element.at) else 0
        return Part(row, part.is_scalar or self.strides is None or self.strides.is_uniform(element))


@dataclass(frozen=True)
class Facts:
    """What the loop bounds and branches around the code have established."""

    true: frozenset[Condition] = frozenset()
    not_all_true: tuple[frozenset[Condition], ...] = ()  # in each of these groups, at least one condition fails

    @property
    def is_in_remainder(self) -> bool:
        """Whether this is the code for what a loop's main part leaves over, which is seldom run and is kept small."""
        return bool(self.not_all_true)

    def undecided(self, conditions: Iterable[Condition]) -> list[Condition] | None:
        """The conditions that are not known to hold, or None if they are known not to hold all at once."""
        undecided = [condition for condition in conditions if condition not in self.true]
        one_never_holds = any(condition.expr.bounds[1] < 0 for condition in undecided)
        if one_never_holds or any(self._all_follow(group, undecided) for group in self.not_all_true):
            return None
        return undecided

    def _all_follow(self, group: frozenset[Condition], supposed: list[Condition]) -> bool:
        """Whether every condition of the group would hold if the supposed ones did.

        A condition also follows from a supposed one and a true one whose sum it is, since a sum of two numbers that
        are not negative is not negative. So `key <= query` and `query < tokens` give `key < tokens`.
        """
        missing = group.difference(self.true, supposed)
        return all(any(Condition(each.expr - one.expr) in self.true for one in supposed) for each in missing)
