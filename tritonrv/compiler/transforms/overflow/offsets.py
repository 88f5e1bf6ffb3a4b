"""Keeps an access contiguous when part of its 32-bit offset has no bound, as a loaded row number has none.

    addptr(x, rows[:, None] * width + columns[None, :])
    ->  addptr(addptr(x, rows[:, None] * width), columns[None, :])

The terms that have no bound are added just as written, and wrap as they would have. The others come to at most 2**30.
So the two forms differ only where the whole offset overflows, and the written offset is then at least 2**30 elements
long. The language leaves such a pointer undefined: see "What a kernel means" in docs/architecture.md.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tritonrv.compiler.analysis.ranges.bounds import Bound
from tritonrv.compiler.analysis.ranges.magnitudes import Magnitudes
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import VIEWS
from tritonrv.compiler.ir.types import I32
from tritonrv.compiler.transforms.overflow.assumptions import Assumption, label_of

LARGEST_BOUNDED_PART = 2**30


@dataclass(frozen=True)
class _Terms:
    """What a sum is made of."""

    bound: Bound | None  # on the sum of its bounded terms, if it has any
    has_unbounded: bool


_UNBOUNDED = _Terms(None, True)


class OffsetSplitter:
    """`marked` has the ops that are, or will be, marked `no_wrap`. `refused` is `Options.may_wrap`.

    Without `may_check`, only a term whose bound is a constant counts as bounded.
    """

    def __init__(
        self, magnitudes: Magnitudes, marked: Collection[Op], refused: Collection[str], may_check: bool
    ) -> None:
        self.magnitudes, self.marked, self.refused, self.may_check = magnitudes, marked, refused, may_check
        self._terms: dict[Value, _Terms] = {}

    def assumptions(self, kernel: Kernel) -> list[Assumption]:
        """For each `addptr` that is worth splitting, what must hold for that."""
        found = []
        for op in kernel.body.walk():
            offset = _narrow_offset(op) if op.name == "addptr" else None
            terms = self._survey(offset) if offset and self._distributing_op(offset) else _UNBOUNDED
            if terms.bound and terms.has_unbounded and terms.bound.optimistic <= LARGEST_BOUNDED_PART:
                found.append(Assumption(op, terms.bound, LARGEST_BOUNDED_PART))
        return [each for each in found if not (each.needs_check and label_of(each.op) in self.refused)]

    def split(self, kernel: Kernel, chosen: Collection[Op]) -> None:
        """Changes the kernel in place. `chosen` has the `addptr` ops whose assumptions are known to hold."""
        for block in kernel.body.blocks():
            b = Builder(Block(), kernel.loc)
            for op in block.ops:
                if op in chosen and (offset := _narrow_offset(op)):
                    b.loc = op.loc
                    unbounded, bounded = (self._part(b, offset, is_bounded, {}) for is_bounded in (False, True))
                    assert unbounded and bounded
                    op.operands = [b.apply("addptr", op.operands[0], unbounded, **op.attrs), bounded]
                b.block.ops.append(op)
            block.ops = b.block.ops

    def _is_bounded(self, value: Value) -> bool:
        bound = self.magnitudes.of(value)
        may_wrap = value.op is not None and label_of(value.op) in self.refused
        can_hold = bound.optimistic <= LARGEST_BOUNDED_PART and not bound.of_any_value and not may_wrap
        return can_hold and (self.may_check or bound.is_constant)

    def _distributing_op(self, value: Value) -> Op | None:
        """The unmarked op that makes a tile, if it can be applied to each term apart. That is exact modulo 2**32."""
        op = value.made_by("add", "sub", "mul", *VIEWS)
        if not op or op in self.marked or not value.shape or not any(operand.shape for operand in op.operands):
            return None
        is_scaled = not op.operands[-1].shape and self._is_bounded(op.operands[-1])
        return op if op.name != "mul" or is_scaled else None

    def _survey(self, value: Value) -> _Terms:
        if value not in self._terms:
            op = self._distributing_op(value)
            if op is None:  # scalars are left with the unbounded terms, where they cost nothing
                is_bounded = value.shape and self._is_bounded(value)
                terms = _Terms(self.magnitudes.of(value), False) if is_bounded else _UNBOUNDED
            elif op.name == "mul":
                tile, factor = self._survey(op.operands[0]), self.magnitudes.of(op.operands[1])
                terms = _Terms(tile.bound and tile.bound * factor.at_least(1), tile.has_unbounded)
            else:
                parts = [self._survey(operand) for operand in op.operands]
                bounds = [part.bound for part in parts if part.bound]
                terms = _Terms(
                    sum(bounds[1:], bounds[0]) if bounds else None, any(part.has_unbounded for part in parts)
                )
            self._terms[value] = terms
        return self._terms[value]

    def _part(self, b: Builder, value: Value, bounded: bool, made: dict[Value, Value | None]) -> Value | None:
        """The sum of the value's bounded terms, or of its others. None stands for zero."""
        terms, op = self._survey(value), self._distributing_op(value)
        if not (terms.bound if bounded else terms.has_unbounded):
            return None
        if op is None:
            return value
        if value not in made:
            first = self._part(b, op.operands[0], bounded, made)
            last = op.operands[1] if op.name == "mul" else self._part(b, op.operands[-1], bounded, made)
            made[value] = _rebuilt(b, op, first, last, no_wrap=bounded)
        return made[value]


def _narrow_offset(addptr: Op) -> Value | None:
    """The offset as an i32. Widening it explicitly changes nothing, since `addptr` would do the same."""
    offset = addptr.operands[1]
    offset = widening.operands[0] if (widening := offset.made_by("sext")) else offset
    return offset if offset.dtype is I32 else None


def _rebuilt(b: Builder, op: Op, first: Value | None, last: Value | None, no_wrap: bool) -> Value | None:
    """The op, on what is left of its operands."""
    if op.name in VIEWS:
        return b.view(op.name, first, op.result.shape, **op.attrs) if first and first.shape else first
    if last is None or (first is None and op.name == "add"):
        return first or last
    marks: dict[str, Any] = {"no_wrap": True} if no_wrap else {}
    return b.apply(op.name, first or b.const(0, I32), last, **marks)
