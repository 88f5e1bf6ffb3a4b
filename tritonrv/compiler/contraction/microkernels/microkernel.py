"""What a microkernel must provide. It is the innermost part of a product, whose sums stay in registers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from tritonrv.compiler.contraction.builder import ProductBuilder, Span
from tritonrv.compiler.contraction.operands import InPlace, Steps
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.machine.dot_instructions import Signs
from tritonrv.machine.product_costs import ProductCosts, ProductWork
from tritonrv.machine.registers import next_power_of_two

AnOperand = TypeVar("AnOperand")  # what a microkernel makes of an operand, to read it by


@dataclass(frozen=True)
class Call(Generic[AnOperand]):
    """One panel's share of one block along K."""

    left: AnOperand
    right: AnOperand
    rows: Span
    columns: Span
    depth: Steps
    start: Value  # the sums so far, as a tile of `rows` by `columns`
    heights: tuple[int, ...]
    count: int
    byte_signs: Signs | None  # as in `Term`, but for the microkernel's left and right


class Microkernel(Protocol[AnOperand]):
    name: str
    can_fuse_epilogue: bool  # Its sums end in vectors along the columns, which a light epilogue can take as they are.
    adds_in_one_chain: bool  # Each product along K is added to the sum of all those before it.

    def plans(self, work: ProductWork, costs: ProductCosts) -> Iterator[tuple[ProductPlan, float]]:
        """The ways in which it could do this work, each with its modelled cycles, packing and memory included."""

    def for_any_width(self, plan: ProductPlan, least_width: int, costs: ProductCosts) -> ProductPlan:
        """The plan, made to suit rectangles of as few as this many columns too."""

    def left_operand(self, original: InPlace, rows: Span, depth: Steps, plan: ProductPlan) -> AnOperand:
        """Makes one block of the left operand ready to be read, by packing it if the plan says so."""

    def right_operand(self, original: InPlace, panel: Span, depth: Steps, plan: ProductPlan) -> AnOperand:
        """The same for one panel of the right operand."""

    def write(self, b: ProductBuilder, call: Call[AnOperand]) -> Value:
        """The tile of new sums."""


def block_length(size: int, limit: int) -> int:
    """A block that holds this size if it can. Sizes share few lengths, so that they share compiled code too."""
    return min(next_power_of_two(size), limit)


def tiles_needed(rows: int, heights: tuple[int, ...]) -> int:
    """How many register tiles cover the rows, when each height takes what the one before it leaves over."""
    tiles = 0
    for height in heights:
        tiles, rows = tiles + rows // height, rows % height
    return tiles
