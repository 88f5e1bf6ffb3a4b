"""A graph of launches: compiled kernels in their order, and the buffers that they read and write."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tritonrv.artifacts.graph.formulas import Formula, Size
from tritonrv.compiler.ir.interpreter import Array
from tritonrv.image.binary import Binary
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target


@dataclass(eq=False)
class Buffer:
    size: int  # in bytes, for the largest sizes
    contents: Array | None = None  # the bytes that it must hold before its first launch, if any
    is_constant: bool = False
    skew: int = 0  # It must start this far past a multiple of 16, since its kernels were compiled for that.


class Address(NamedTuple):
    buffer: Buffer
    offset: Formula = 0


@dataclass(frozen=True)
class Step:
    binary: Binary
    grid: tuple[Formula, Formula, Formula]
    arguments: tuple[Address | Formula, ...]  # A float is given as its bits.

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(each.buffer for each in self.arguments if isinstance(each, Address)))


class FinalCopy(NamedTuple):
    to: Address
    source: Address
    size: int


@dataclass(frozen=True)
class Parameter:
    """An array that the caller of the C function passes."""

    name: str
    buffer: Buffer
    c_type: str  # of an element, with `const` if it is only read
    count: int  # of its elements, at most
    notes: str


class Condition(NamedTuple):
    """A rule that the sizes must keep, beyond their ranges."""

    holds: Formula
    text: str


@dataclass(frozen=True)
class Graph:
    target: Target
    board: Board  # Each launch is shared among its `harts`.
    tools: Tools
    steps: list[Step]
    parameters: list[Parameter]
    # The buffers that last from call to call, each with its first contents. They are either all parameters, as in a
    # whole program, or else lie together in one block that the caller passes.
    state: dict[Buffer, Array] = field(default_factory=dict)
    takes_state_block: bool = False
    sizes: list[Size] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    final_copies: list[FinalCopy] = field(default_factory=list)  # They are made after the last launch.
