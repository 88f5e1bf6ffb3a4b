"""The ops for loops and branches, for the grid, and for scratch memory."""

from collections.abc import Iterator
from typing import Literal

from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import Op, Operand, Operands, Region, Value
from tritonrv.compiler.ir.ops.tiles import Combining, Root
from tritonrv.compiler.ir.records import ReportSite
from tritonrv.compiler.ir.schedule import Schedule
from tritonrv.compiler.ir.types import Shape, Symbol


class Control(Op):
    """A loop or a branch."""

    # A lazy `for` or `if` is treated as an elementwise op: it runs inside the loops of whatever uses its tiles.
    lazy: bool = False

    def flows(self) -> Iterator[tuple[Value, Value]]:
        """A pair (to, from) for every way in which the op hands a value on unchanged."""
        raise NotImplementedError


class For(Control, name="for"):
    """Counts as Python's `range` does, in signed integers. The step is not 0.

    The body takes the counter and the carried values, and yields the next carried values. Those are also the results.
    """

    start = Operand(0)
    stop = Operand(1)
    step = Operand(2)
    inits = Operands(3)
    body = Region(0)
    no_wrap: bool = False  # The counter goes upwards, and can't wrap on its last step past `stop`.
    non_negative: bool = False  # The counter is from 0 to 2**31 - 1.
    max_trips: int | None = None  # The body runs at least once, and at most this often.
    unroll: int = 1  # For a lazy loop: how many iterations to take at once, where none needs a mask.
    has_unmasked_copy: bool = False  # For a lazy loop: a second copy of the body runs where a whole strip is unmasked.

    @property
    def bounds(self) -> list[Value]:
        return self.operands[:3]

    @property
    def counter(self) -> Value:
        return self.body.args[0]

    @property
    def carried(self) -> list[Value]:
        return self.body.args[1:]

    def flows(self) -> Iterator[tuple[Value, Value]]:
        for sources in (self.inits, self.body.yields):
            yield from zip(self.carried, sources, strict=True)
            yield from zip(self.results, sources, strict=True)


class While(Control, name="while"):
    """`test` takes the carried values, and yields a condition followed by some values to pass on.

    While the condition holds, those go to `body`, which yields the next carried values. Else they are the results.
    """

    inits = Operands(0)
    test = Region(0)
    body = Region(1)

    @property
    def passes_on_unchanged(self) -> bool:
        """Whether `test` passes on just the carried values."""
        return self.test.yields[1:] == self.test.args

    def flows(self) -> Iterator[tuple[Value, Value]]:
        for sources in (self.inits, self.body.yields):
            yield from zip(self.test.args, sources, strict=True)
        for targets in (self.body.args, self.results):
            yield from zip(targets, self.test.yields[1:], strict=True)


class If(Control, name="if"):
    """Runs one of its regions, by a scalar condition, and gives what that yields."""

    condition = Operand(0)
    then = Region(0)
    otherwise = Region(1)
    rare: bool = False  # The condition seldom holds.
    fallback: bool = False  # `then` is a slow copy of `otherwise`, for when an index might overflow.

    def flows(self) -> Iterator[tuple[Value, Value]]:
        for region in self.regions:
            yield from zip(self.results, region.yields, strict=True)


class Nest(Op, name="nest", since=Level.NESTS, until=Level.SCHEDULED):
    """One loop nest over `shape`. At each index it runs the roots in `body`, in order.

    `epilogue` holds the stores of the reductions' results, which run once for each element of those. The regions are
    no scopes: what the roots define can be used after the nest.
    """

    body = Region(0)
    epilogue = Region(1)
    shape: Shape
    schedule: Schedule | None = None  # set from the level SCHEDULED on

    @property
    def roots(self) -> list[Root]:
        return [op for op in self.body.ops if isinstance(op, Root)]

    @property
    def combined_axis(self) -> int | None:
        """The axis that the nest's reductions, or its scan, run along."""
        return next((op.axis for op in self.body.ops if isinstance(op, Combining)), None)


class Extent(Op, name="extent", since=Level.GRID, until=Level.SCHEDULED):
    """Defines a symbolic length as an i64. The roots that follow in its block may run over axes of that length.

    A lazy tile of that length may stand earlier, since it is evaluated only inside those roots.
    """

    length = Operand(0)
    symbol: Symbol


class ProgramId(Op, name="program_id", until=Level.EXPANDED):
    """The program's position on one axis of the grid, as an i32."""

    axis: int


class NumPrograms(Op, name="num_programs", until=Level.EXPANDED):
    """The length of one axis of the grid, as an i32."""

    axis: int


class GridSize(Op, name="grid_size", since=Level.GRID):
    """Reads the length of one axis of the grid from the kernel function's arguments, as an i64."""

    axis: int


class ProgramRange(Op, name="program_range", since=Level.GRID):
    """Reads one end of the range of programs that this call must run, as an i64. "last" is one past the end."""

    end: Literal["first", "last"]


class Buffer(Op, name="buffer", since=Level.EXPANDED):
    """Gives the address of `size` bytes of scratch memory."""

    size: int
    offset: int | None = None  # from the start of the kernel's scratch, once buffers have been placed


class Fence(Op, name="fence"):
    """Orders this hart's accesses for the other harts."""


class Report(Op, name="report", since=Level.EXPANDED):
    """Calls `tritonrv_report` for a print or a failed assert. `pipeline.py` describes that function."""

    program = Operands(0, 3)
    data = Operand(3)
    size = Operand(4)
    site: ReportSite
