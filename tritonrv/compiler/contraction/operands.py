"""The ways in which a microkernel reads an operand: where it lies, or from a packed copy in scratch.

Both give tiles whose first axis is the operand's own and whose second is K. If a word holds several neighbours along
K, a *step* is that many elements, and each *phase* is one of them. Within a phase the shifts are constant, and the
loads are contiguous.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.contraction.builder import ProductBuilder, Span
from tritonrv.compiler.contraction.product import Product
from tritonrv.compiler.contraction.reindexing import Coordinates, Reindexer
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I64, DType
from tritonrv.compiler.transforms.scratch import new_buffer, strided_pointers

# Which neighbours in a packed copy are neighbours in memory: those along the operand's own axis, those along K, or
# those along K that have the same phase.
Layout = Literal["panel", "rows", "phases"]


@dataclass(frozen=True)
class Steps:
    """One block along K."""

    steps: Span
    elements: Span
    period: int
    alignment: int  # The first element is a multiple of this.
    iteration: int = 0  # If not 0, it is whole iterations of the author's loop, of this length, to be read one by one.


class Operand(Protocol):
    @property
    def needs_phases(self) -> bool:
        """Whether it must be read phase by phase, since `whole` would be slow."""

    def whole(self, own: Span, depth: Steps) -> Value: ...

    def phase(self, own: Span, steps: Span, phase: int) -> Value: ...


@dataclass(frozen=True)
class _Staged:
    """A copy of what one load gives for each group along K, with the operand's own axis contiguous."""

    base: Value
    own: Span
    groups: Span
    group: int  # the elements in each


class InPlace:
    """Computes the factor along one axis of the term of `at`, from the kernel's arguments.

    `positions` gives a span of that axis as positions in the whole result.
    """

    def __init__(
        self, b: ProductBuilder, product: Product, at: Coordinates, axis: int, positions: Callable[[Span], Expr]
    ) -> None:
        assert at.term
        self.b, self.product, self.at, self.term, self.axis = b, product, at, at.term, axis
        self.positions = positions
        self.needs_phases = at.term.periods[axis] > 1
        self._staged: dict[Element, _Staged] = {}

    def stage(self, load: Element, group: int, own: Span, depth: Steps) -> None:
        """Copies one of the factor's loads to scratch, for each group that the block along K touches.

        The load gives the same for all `group` elements, so the group's first can stand for them.
        """
        b, shift = self.b, group.bit_length() - 1
        first = depth.elements.start >> shift
        count = ((depth.elements.stop + (group - 1)) >> shift) - first
        may_start_within_group = depth.alignment % group != 0
        groups = b.span(first, count, max(math.ceil(depth.elements.limit / group) + may_start_within_group, 2))
        dtype, shape = load.value.dtype, (groups.length, own.length)
        base = new_buffer(b, groups.limit * own.limit * dtype.size)
        tile = b.permute(self._compute(load, own, groups, b.coordinate(groups, axis=1) * group, {}), (1, 0))
        b.store(strided_pointers(b, base, shape, (own.limit * dtype.size, dtype.size)), tile)
        self._staged[load] = _Staged(base, own, groups, group)

    def whole(self, own: Span, depth: Steps) -> Value:
        return self._factor(own, depth.elements, per_step=1, phase=0)

    def phase(self, own: Span, steps: Span, phase: int) -> Value:
        return self._factor(own, steps, self.term.period, phase)

    def _factor(self, own: Span, steps: Span, per_step: int, phase: int) -> Value:
        given = {load: self._read(copy, load.value.dtype, own, steps, per_step) for load, copy in self._staged.items()}
        along_k = self.b.coordinate(steps, axis=1) * per_step + phase
        factor = self._compute(self.term.factors[self.axis], own, steps, along_k, given)
        return self.b.as_factor(factor, self.term.dtype)

    def _compute(self, element: Element, own: Span, depth: Span, along_k: Expr, given: dict[Element, Value]) -> Value:
        at = replace(self.at, positions={self.axis: self.positions(own)}, depth=along_k, given=given)
        value = Reindexer(self.b, self.product, at).value(element)
        self.b.loc = self.term.loc
        return self.b.broadcast(value, (own.length, depth.length))

    def _read(self, staged: _Staged, dtype: DType, own: Span, steps: Span, per_step: int) -> Value:
        b, shape = self.b, (own.length, steps.length)
        step = steps.start if steps.length == 1 else steps.start + b.number(b.resize(b.positions(shape, 1), I64))
        group = (step >> ((staged.group // per_step).bit_length() - 1)) - staged.groups.start
        first = group * staged.own.limit + (own.start - staged.own.start)
        row_starts = b.apply("addptr", staged.base, first.value, size=dtype.size)
        pointers = b.apply("addptr", row_starts, b.positions(shape, 0), size=dtype.size)
        return b.shared_load(pointers, dtype, b.true(), b.const(0, dtype))


class Packed:
    """Copies a block of an operand to scratch, with whatever conversions and masks it has.

    The copy has the type in which the term multiplies, unless a narrower `dtype` is known to hold the factor.
    """

    needs_phases = False

    def __init__(self, original: InPlace, own: Span, depth: Steps, layout: Layout, dtype: DType | None = None) -> None:
        self.b, self.own, self.depth, self.layout = original.b, own, depth, layout
        self.dtype = dtype or original.term.dtype
        self.base = new_buffer(self.b, own.limit * depth.elements.limit * self.dtype.size)
        # The strides count elements.
        self.own_stride = 1 if layout == "panel" else depth.elements.limit
        self.phase_stride = {"panel": own.limit, "rows": 1, "phases": depth.steps.limit}[layout]
        self.step_stride = 1 if layout == "phases" else self.phase_stride * depth.period
        if original.needs_phases or layout == "phases":  # these stores will share a nest, and so their loads
            for phase in range(depth.period):
                self._store(self._pointers(own, depth.steps, phase), original.phase(own, depth.steps, phase))
        else:
            self._store(self._whole_pointers(own), original.whole(own, depth))

    def whole(self, own: Span, depth: Steps) -> Value:
        return self.b.load(self._whole_pointers(own), self.dtype)

    def phase(self, own: Span, steps: Span, phase: int) -> Value:
        return self.b.load(self._pointers(own, steps, phase), self.dtype)

    def _store(self, pointers: Value, tile: Value) -> None:
        """The axis that is contiguous in the copy comes last, where the scheduler expects it."""
        if self.layout == "panel":
            pointers, tile = self.b.permute(pointers, (1, 0)), self.b.permute(tile, (1, 0))
        self.b.store(pointers, self.b.resize(tile, self.dtype))

    def _whole_pointers(self, own: Span) -> Value:
        assert self.layout != "phases"
        return self._strided(own, self.depth.elements, first=self.b.i64(0), depth_stride=self.phase_stride)

    def _pointers(self, own: Span, steps: Span, phase: int) -> Value:
        first = (steps.start - self.depth.steps.start) * self.step_stride + phase * self.phase_stride
        return self._strided(own, steps, first.value, self.step_stride)

    def _strided(self, own: Span, depth: Span, first: Value, depth_stride: int) -> Value:
        b, size = self.b, self.dtype.size
        offset = (own.start - self.own.start) * self.own_stride + b.number(first)
        start = b.apply("addptr", self.base, offset.value, size=size)
        return strided_pointers(b, start, (own.length, depth.length), (self.own_stride * size, depth_stride * size))
