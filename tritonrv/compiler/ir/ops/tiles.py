"""The ops that make, view, load, store and reduce tiles."""

from typing import Any

from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import Op, Operand, Operands, Region
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.schedule import RegisterTile
from tritonrv.compiler.ir.types import DType, Shape
from tritonrv.machine.dot_instructions import DOT_INSTRUCTIONS_BY_NAME, DotInstruction


class Const(Op, name="const"):
    """A scalar: an int as `DType.wrap` gives it, or a float that the type holds exactly."""

    value: int | float

    @property
    def constant(self) -> Any:
        return self.value


class Iota(Op, name="iota", until=Level.SCHEDULED):
    """The i32 tile 0, 1, ... n - 1."""


class View(Op, until=Level.SCHEDULED):
    """The result has the source's elements at other indices, so it costs nothing."""

    source = Operand(0)


class Broadcast(View, name="broadcast"):
    """Repeats a scalar, or a tile of the result's rank along its axes of length 1."""

    @property
    def constant(self) -> Any:
        return self.source.constant


class Reshape(View, name="reshape"):
    """Keeps the elements in row-major order. Either side may be a scalar."""


class Permute(View, name="permute"):
    """The result's axis k is the source's axis `order[k]`."""

    order: tuple[int, ...]


class Slice(View, name="slice"):
    """Takes evenly spaced elements along one axis, and keeps the rank. The step may be negative."""

    axis: int
    start: int
    step: int


class Concat(Op, name="concat", until=Level.PRIMITIVE):
    """Joins tiles along an axis."""

    parts = Operands(0)
    axis: int


class Gather(Op, name="gather", until=Level.PRIMITIVE):
    """As numpy's `take_along_axis`. Indices of under 32 bits are unsigned, and one outside the axis is undefined."""

    source = Operand(0)
    indices = Operand(1)
    axis: int


class Histogram(Op, name="histogram", until=Level.PRIMITIVE):
    """Counts each value, in i32. Values outside the result's bins are ignored."""

    values = Operand(0)
    mask = Operand(1)


class AnyDot(Op, until=Level.SCHEDULED):
    """Adds a matrix product to `addend`. Its rows are computed together, with their sums in registers."""

    left = Operand(0)
    right = Operand(1)
    addend = Operand(2)
    tile: RegisterTile | None = None  # Set in a microkernel, whose operands are then read where they lie.


class Dot(AnyDot, name="dot"):
    """addend + left @ right, of rank 2 or 3, in the addend's type. The factors may be narrower. Integers are signed."""

    ends_in_zeros: bool = False  # Both factors are zero wherever their masks bound K, so those steps add nothing.
    unroll: int = 1  # how many steps along K to take at once


class UsesDotInstruction(Op):
    """An op that is done by one of the instructions of `machine/dot_instructions.py`."""

    kind: str  # the instruction's name
    signed: tuple[bool, bool]  # how the bytes of the left and of the right operand are read

    @property
    def instruction(self) -> DotInstruction:
        return DOT_INSTRUCTIONS_BY_NAME[self.kind]


class PackedDot(AnyDot, UsesDotInstruction, name="packed_dot", until=Level.SCHEDULED):
    """One step along K by a dot or a matrix instruction. The factors are words that each hold several bytes.

    `addend` is i32[n, lanes] and `right` is [1, lanes], with their lanes as the instruction has them. Each of the n
    rows of `left` holds one whole left operand of the instruction.

    With a matrix instruction, a lane of the result reads its neighbours in `right` too. So a nest that holds one runs
    its whole last axis as a single strip.
    """


class Root(Op, until=Level.SCHEDULED):
    """An op that runs where it stands, in a loop nest of its own. The tiles that it needs are computed in there."""

    @property
    def domain(self) -> Shape:
        """The shape whose indices the root's loops run over."""
        return self.operands[0].shape


class Access(Op, until=Level.SCHEDULED):
    """Touches memory. The pointer has the access's shape, and each other operand has that too or is a scalar.

    An element that is masked off touches no memory.
    """

    pointer = Operand(0)

    @property
    def dtype(self) -> DType:
        """The type of the elements in memory."""
        return self.result.dtype


class Load(Access, name="load"):
    """Gives `other` where the mask is false."""

    mask = Operand(1)
    other = Operand(2)
    volatile: bool = False

    @property
    def has_own_effect(self) -> bool:
        return self.volatile


class Store(Access, Root, name="store"):
    value = Operand(1)
    mask = Operand(2)
    forwarded: bool = False  # Only its own nest reads this scratch tile, from registers, so nothing need be written.
    remark: Remark | None = None  # Why the compiler added this store to scratch, if the user should know.

    @property
    def dtype(self) -> DType:
        return self.value.dtype


class Atomic(Access, Root):
    """Updates one element at a time, in row-major order, and gives the old values. One that is masked off gives 0."""

    shared: bool = False  # Other harts may touch the same memory meanwhile, so real atomic instructions are needed.

    @property
    def has_own_effect(self) -> bool:
        return True


class AtomicRmw(Atomic, name="atomic_rmw"):
    """The combiner takes the old element and `value`, and yields the new element."""

    value = Operand(1)
    mask = Operand(2)
    combiner = Region(0)


class AtomicCas(Atomic, name="atomic_cas"):
    """Stores `value` where the old element has the bits of `expected`."""

    expected = Operand(1)
    value = Operand(2)


MaskedAccess = Load | Store | AtomicRmw


class Combining(Root):
    """Combines elements along an axis. The combiner takes an earlier scalar for each tile, then a later one."""

    tiles = Operands(0)
    combiner = Region(0)
    axis: int


class Reduce(Combining, name="reduce"):
    """Drops the axis. The combiner must be associative and commutative."""

    tile: RegisterTile | None = None  # Set in a microkernel, where this is a sum of products along the last axis.


class Scan(Combining, name="scan"):
    """An inclusive scan from index 0 up. The combiner must be associative."""


class Print(Op, name="print", until=Level.PRIMITIVE):
    values = Operands(0)
    prefix: str
    hex: bool
    signed: tuple[bool, ...]  # one for each value
    dtypes: tuple[DType, ...] = ()  # What the values stand for, once narrow floats are held as integers.


class Assert(Op, name="assert", until=Level.PRIMITIVE):
    """Stops the launch unless every element of the condition holds."""

    condition = Operand(0)
    message: str
