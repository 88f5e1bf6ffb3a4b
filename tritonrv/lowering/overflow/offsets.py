"""Keeps an access contiguous when part of its 32-bit offset has no bound, as a loaded row number has none.

    addptr(x, rows[:, None] * width + columns[None, :])
    ->  addptr(addptr(x, rows[:, None] * width), columns[None, :])

The terms that have no bound are added just as written, and wrap as they would have. The others come to at most 2**30.
So the two forms differ only where the whole offset overflows, and the written offset is then at least 2**30 elements
long. The language leaves such an access undefined: see "What a kernel means" in docs/architecture.md.
"""

from collections.abc import Callable
from typing import Any

from tritonrv.ir.builder import Builder
from tritonrv.ir.nodes import Op, Value
from tritonrv.ir.ops import VIEWS
from tritonrv.ir.types import I32
from tritonrv.lowering.overflow.assumptions import Assumption, AssumptionFinder, label_of
from tritonrv.lowering.overflow.bounds import Bound

LARGEST_BOUNDED_PART = 2**30


class OffsetSplitter:
    """`is_exact` says whether an op is going to be marked `no_wrap`."""

    def __init__(self, finder: AssumptionFinder, is_exact: Callable[[Op], bool]) -> None:
        self.finder, self.is_exact = finder, is_exact
        self._bounds: dict[Value, tuple[Bound | None, bool]] = {}

    def assumption(self, op: Op) -> Assumption | None:
        """What must hold for an `addptr` to be split, if it is worth splitting."""
        offset = op.operands[1]
        if offset.dtype is not I32 or not self._is_sum(offset) or label_of(op) in self.finder.refused:
            return None
        bound, has_unbounded_terms = self._survey(offset)
        if bound is None or not has_unbounded_terms or bound.optimistic > LARGEST_BOUNDED_PART:
            return None
        return Assumption(op, bound, LARGEST_BOUNDED_PART)

    def _is_sum(self, value: Value) -> bool:
        """Whether the value is a view of something, or a sum of tiles that the analysis would not look into."""
        op = value.made_by("add", "sub", *VIEWS)
        return bool(op and value.shape and op.operands[0].shape + op.operands[-1].shape and not self.is_exact(op))

    def _survey(self, value: Value) -> tuple[Bound | None, bool]:
        """The bound on the sum of the bounded terms, if there are any, and whether there are others."""
        if value not in self._bounds:
            if value.op and self._is_sum(value):
                parts = [self._survey(operand) for operand in value.op.operands]
                bounds = [bound for bound, _ in parts if bound]
                total = sum(bounds[1:], bounds[0]) if bounds else None
                self._bounds[value] = total, any(unbounded for _, unbounded in parts)
            else:
                bound = self.finder.by_arguments.of(value)
                may_wrap = value.op is not None and label_of(value.op) in self.finder.refused
                # Scalars are left with the unbounded terms, where they cost nothing.
                is_bounded = value.shape and not may_wrap and bound.optimistic <= LARGEST_BOUNDED_PART
                self._bounds[value] = (bound, False) if is_bounded else (None, True)
        return self._bounds[value]

    def split(self, b: Builder, addptr: Op) -> None:
        """Changes the op in place. What it then needs is appended to `b`, and must come before it."""
        parts: dict[tuple[Value, bool], Value | None] = {}

        def part(value: Value, bounded: bool) -> Value | None:
            bound, has_unbounded_terms = self._survey(value)
            if (bound is None) if bounded else not has_unbounded_terms:
                return None
            if not value.op or not self._is_sum(value):
                return value
            if (value, bounded) not in parts:
                operands = [part(operand, bounded) for operand in value.op.operands]
                parts[value, bounded] = _rebuilt(b, value.op, operands, bounded)
            return parts[value, bounded]

        pointer, offset = addptr.operands
        unbounded, bounded = part(offset, False), part(offset, True)
        assert unbounded and bounded
        addptr.operands = [b.apply("addptr", pointer, unbounded, **addptr.attrs), bounded]


def _rebuilt(b: Builder, op: Op, operands: list[Value | None], no_wrap: bool) -> Value | None:
    """A sum, a difference or a view, of what is left of its operands. A missing one is zero."""
    first, last = operands[0], operands[-1]
    if op.name in VIEWS:
        return b.view(op.name, first, op.result.shape, **op.attrs) if first and first.shape else first
    if last is None or (first is None and op.name == "add"):
        return first or last
    marks: dict[str, Any] = {"no_wrap": True} if no_wrap else {}
    return b.apply(op.name, first or b.const(0, I32), last, **marks)
