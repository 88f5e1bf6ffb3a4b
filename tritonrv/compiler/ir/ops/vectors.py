"""The ops that only the loop IR has. An address is an i64, and so is `vl`, the number of lanes that an op works on."""

from collections.abc import Iterator
from typing import Literal

from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import Op, Operand, Operands, Region, Value
from tritonrv.compiler.ir.ops.control import Control
from tritonrv.compiler.ir.ops.tiles import UsesDotInstruction
from tritonrv.compiler.ir.types import DType, Lanes

# How a strip-mined loop is written:
#   loop         Each strip sets its own length.
#   single       One strip holds all the elements, so there is a branch and no loop.
#   peel_last    A loop runs the full strips, and a second copy of the body runs what is left.
StripLayout = Literal["loop", "single", "peel_last"]

# What is done to a register group before a reduction instruction gets it:
#   halve              Its two halves are combined lane by lane.
#   widen              It is converted from f16 to f32.
#   halve_and_widen    One widening add does both.
ReductionStep = Literal["halve", "widen", "halve_and_widen"]


class Strips(Control, name="strips", since=Level.LOOPS):
    """A strip-mined loop. The body takes the position and the carried values.

    It yields the length of its strip, by which the position then advances, and the next carried values.
    """

    start = Operand(0)
    stop = Operand(1)
    inits = Operands(2)
    body = Region(0)
    lanes: Lanes
    runs: bool = False  # A strip may end early, at the end of a run of a divided index.
    layout: StripLayout = "loop"  # It is chosen once LMUL is known.

    def flows(self) -> Iterator[tuple[Value, Value]]:
        for sources in (self.inits, self.body.yields[1:]):
            yield from zip(self.body.args[1:], sources, strict=True)
            yield from zip(self.results, sources, strict=True)


class Length(Op, since=Level.LOOPS):
    """Gives a number of lanes."""

    lanes: Lanes


class SetVl(Length, name="setvl"):
    """The length of the next strip, when `wanted` elements are left."""

    wanted = Operand(0)
    takes_all: bool = False  # At the chosen LMUL, `wanted` elements always fit in one strip.


class VlMax(Length, name="vlmax"):
    """A `vl` that stands for all lanes. It is not a number to compute with."""


class Capacity(Length, name="capacity"):
    """VLMAX as a number."""


class Undefined(Op, name="undefined", since=Level.LOOPS):
    """A scalar or a vector whose value does not matter."""


class Table(Op, name="table", since=Level.LOOPS):
    """Gives the address of an array of constants."""

    values: tuple[int | float, ...]
    element: DType


class MemoryOp(Op, since=Level.LOOPS):
    """Reads or writes memory. Two such ops whose origins are known and differ touch no byte in common."""

    address = Operand(0)
    origin: str = ""  # the parameter that the address comes from, if that is known; one stands for all that overlap it


class ScalarAccess(MemoryOp):
    """Touches one element of memory."""


class ScalarLoad(ScalarAccess, name="scalar_load"):
    volatile: bool = False

    @property
    def has_own_effect(self) -> bool:
        return self.volatile


class ScalarStore(ScalarAccess, name="scalar_store"):
    value = Operand(1)


class ScalarAtomic(ScalarAccess):
    """A real atomic instruction, or a loop round one. It gives the old element."""

    @property
    def has_own_effect(self) -> bool:
        return True


class ScalarRmw(ScalarAtomic, name="scalar_rmw"):
    """As `atomic_rmw`."""

    value = Operand(1)
    combiner = Region(0)


class ScalarCas(ScalarAtomic, name="scalar_cas"):
    """As `atomic_cas`."""

    expected = Operand(1)
    value = Operand(2)


class VectorOp(Op, since=Level.LOOPS, until=Level.LOOPS):
    """Works on the first `vl` lanes."""

    vl = Operand(-1)


class Splat(VectorOp, name="splat"):
    """A scalar in every lane."""

    source = Operand(0)


class LaneIndex(VectorOp, name="lane_index"):
    """0, 1, ... vl - 1."""


class KeepTail(VectorOp, name="keep_tail"):
    """`new` in the first `vl` lanes, and `old` beyond them."""

    new = Operand(0)
    old = Operand(1)


class Slide(VectorOp):
    """Moves each element by `distance` lanes. The lanes that nothing moves into are undefined."""

    source = Operand(0)
    distance = Operand(1)


class SlideUp(Slide, name="slide_up"):
    """Towards the higher lanes."""


class SlideDown(Slide, name="slide_down"):
    """Towards lane 0."""


class AnyLane(VectorOp, name="any_lane"):
    """Whether a mask is set in any lane."""

    mask = Operand(0)


class Extract(Op, name="extract", since=Level.LOOPS, until=Level.LOOPS):
    """One lane of a vector."""

    source = Operand(0)
    position = Operand(1)


class VectorAccess(VectorOp, MemoryOp):
    """Lane k is at `address + k * stride`. Where `stride` is a vector, it holds each lane's offset instead."""

    stride = Operand(1)
    mask = Operand(2)


class VLoad(VectorAccess, name="vload"):
    """`other` fills the lanes that are masked off, and those beyond `vl`."""

    other = Operand(3)


class VStore(VectorAccess, name="vstore"):
    """With several fields it stores segments: each lane's fields are neighbours in memory."""

    fields = Operands(3, -1)


class LoadFields(VectorAccess, until=Level.RVV):
    """Loads some fields of each lane's record, and gives a vector for each. `stride` is a constant.

    The lanes that are masked off, and those beyond `vl`, are undefined. Without a mask the op may also read what lies
    between its first element and its last.
    """

    positions: tuple[int, ...]  # Each result's place in the record, in elements. They rise from 0.

    @property
    def dtype(self) -> DType:
        return self.results[0].dtype

    @property
    def record_length(self) -> int:
        """The stride in elements."""
        return int(self.stride.constant) // self.dtype.size

    @property
    def span(self) -> int:
        """The elements from the first field to the last."""
        return self.positions[-1] + 1


class LoadSegments(LoadFields, name="load_segments"):
    """One segment load does it. It has no mask."""


class LoadUnzipped(LoadFields, name="load_unzipped"):
    """A contiguous load takes the records, and narrowing shifts part the even elements from the odd ones."""


class StoreZipped(VectorAccess, name="store_zipped", until=Level.RVV):
    """Widening arithmetic interleaves the fields, and a contiguous store writes them. They fill the whole `stride`."""

    fields = Operands(3, -1)


class VReduce(VectorOp, name="vreduce", until=Level.RVV):
    """A horizontal reduction: combines `start` and the vector's lanes into one scalar."""

    source = Operand(0)
    start = Operand(1)
    combiner: str  # the name of a binary op
    whole: bool = False  # It takes in all lanes, whatever `vl` is.
    steps: tuple[ReductionStep, ...] = ()  # They are chosen once LMUL is known, and only for a whole group.


class PackedMultiplyAdd(VectorOp, UsesDotInstruction, name="packed_multiply_add", since=Level.LOOPS, until=Level.RVV):
    """A `packed_dot` for the rows of a register tile. It takes a left operand for each row, and then their sums.

    The left operand of a dot instruction is a scalar. That of a matrix instruction is a vector of one register.
    """

    right = Operand(0)
    lefts_and_sums = Operands(1, -1)

    @property
    def lefts(self) -> list[Value]:
        return self.lefts_and_sums[: len(self.results)]

    @property
    def sums(self) -> list[Value]:
        return self.lefts_and_sums[len(self.results) :]


class Instruction(Op, name="rvv", since=Level.RVV):
    """An RVV instruction, with the operands of its `llvm.riscv.*` intrinsic. `mnemonic` and `sew` find its cost."""

    arguments = Operands(0)
    intrinsic: str
    mnemonic: str
    sew: int
    # What its first operand is: where the result's tail comes from, the total that it adds to, or neither.
    first_operand: Literal["tail", "total", "plain"]

    @property
    def vl_position(self) -> int:
        """`vl` is the last operand, unless a policy follows it, as in a multiply-add, a slide or a masked load."""
        is_masked_load = self.intrinsic.endswith(".mask") and bool(self.results)
        has_policy = self.first_operand == "total" or self.intrinsic.startswith("vslide") or is_masked_load
        return -2 if has_policy else -1


class StoreSegments(Op, name="store_segments", since=Level.RVV):
    """A `vstore` of several fields, with no mask."""

    address = Operand(0)
    stride = Operand(1)
    fields = Operands(2, -1)
    vl = Operand(-1)
    contiguous: bool = False  # The segments follow each other with no gap.


class ToPointer(Op, name="to_pointer", since=Level.RVV):
    """An address as the pointer that an intrinsic takes."""

    address = Operand(0)
