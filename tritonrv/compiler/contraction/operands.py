"""The two ways in which a microkernel reads an operand: where it lies, or from a packed copy in scratch.

Both give tiles whose first axis is the operand's own and whose second is K. If a word holds several neighbours along
K, a *step* is that many elements, and each *phase* is one of them. Within a phase the shifts are constant, and the
loads are contiguous.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder, Span
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import DType
from tritonrv.compiler.transforms.scratch import new_buffer, strided_pointers

# Which neighbours in a packed copy are neighbours in memory: those along the operand's own axis, those along K, or
# those along K that have the same phase.
Layout = Literal["panel", "rows", "phases"]


Source = Callable[[Span, Expr], Value]  # computes an operand over a span of its own axis, and at positions along K


@dataclass(frozen=True)
class Steps:
    """One block along K."""

    steps: Span
    elements: Span
    period: int


class Operand(Protocol):
    @property
    def needs_phases(self) -> bool:
        """Whether `whole` would be slow, so that the operand should be read phase by phase."""

    def whole(self, own: Span, depth: Steps) -> Value: ...

    def phase(self, own: Span, steps: Span, phase: int) -> Value: ...


@dataclass(frozen=True)
class InPlace:
    b: ProductBuilder
    source: Source
    period: int
    needs_phases: bool

    def whole(self, own: Span, depth: Steps) -> Value:
        return self._read(own, depth.elements, self.b.coordinate(depth.elements, axis=1))

    def phase(self, own: Span, steps: Span, phase: int | Expr) -> Value:
        return self._read(own, steps, self.b.coordinate(steps, axis=1) * self.period + phase)

    def _read(self, own: Span, depth: Span, positions: Expr) -> Value:
        return self.b.broadcast(self.source(own, positions), (own.length, depth.length))


class Packed:
    """Copies a block of an operand to scratch, with whatever conversions and masks it has."""

    needs_phases = False

    def __init__(self, original: InPlace, dtype: DType, own: Span, depth: Steps, layout: Layout) -> None:
        self.b, self.dtype, self.own, self.depth, self.layout = original.b, dtype, own, depth, layout
        self.base = new_buffer(self.b, own.limit * depth.elements.limit * dtype.size)
        # The strides count elements.
        self.own_stride = 1 if layout == "panel" else depth.elements.limit
        self.phase_stride = {"panel": own.limit, "rows": 1, "phases": depth.steps.limit}[layout]
        self.step_stride = 1 if layout == "phases" else self.phase_stride * depth.period
        self.original = original

    def fill(self, shares_words: bool) -> None:
        """With `shares_words`, one nest writes all the phases, so each word is loaded once."""
        b, own, steps = self.b, self.own, self.depth.steps
        if not self.original.needs_phases and self.layout != "phases":
            self._store(self._whole_pointers(own), self.original.whole(own, self.depth))
        elif shares_words:
            for phase in range(self.depth.period):
                self._store(self._pointers(own, steps, b.i64(phase)), self.original.phase(own, steps, phase))
        else:  # a transposing nest can use segments only if it has a single store

            def one_phase(phase: Value) -> None:
                position = Computed(phase, 0, self.depth.period - 1).expr
                self._store(self._pointers(own, steps, phase), self.original.phase(own, steps, position))

            b.for_each(b.number(0), b.number(self.depth.period), lambda phase: one_phase(phase.value))

    def whole(self, own: Span, depth: Steps) -> Value:
        return self.b.load(self._whole_pointers(own), self.dtype)

    def phase(self, own: Span, steps: Span, phase: int) -> Value:
        return self.b.load(self._pointers(own, steps, self.b.i64(phase)), self.dtype)

    def _store(self, pointers: Value, tile: Value) -> None:
        """The axis that is contiguous in the copy comes last, where the scheduler expects it."""
        if self.layout == "panel":
            pointers, tile = self.b.permute(pointers, (1, 0)), self.b.permute(tile, (1, 0))
        self.b.store(pointers, tile)

    def _whole_pointers(self, own: Span) -> Value:
        assert self.layout != "phases"
        first = (own.start - self.own.start) * self.own_stride
        return self._strided(first.value, own, self.depth.elements, self.phase_stride)

    def _pointers(self, own: Span, steps: Span, phase: Value) -> Value:
        first = (own.start - self.own.start) * self.own_stride + (steps.start - self.depth.steps.start) * self.step_stride
        return self._strided((first + self.b.number(phase) * self.phase_stride).value, own, steps, self.step_stride)

    def _strided(self, first: Value, own: Span, depth: Span, depth_stride: int) -> Value:
        size = self.dtype.size
        start = self.b.apply("addptr", self.base, first, size=size)
        return strided_pointers(self.b, start, (own.length, depth.length), (self.own_stride * size, depth_stride * size))
