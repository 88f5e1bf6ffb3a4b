"""Keeps an access contiguous when part of its 32-bit offset has no bound, as a loaded row number has none.

    addptr(x, rows[:, None] * width + columns[None, :])
    ->  addptr(addptr(x, rows[:, None] * width), columns[None, :])

The terms that have no bound are added just as written, and wrap as they would have. The others come to at most 2**30.
So the two versions differ only where the whole offset overflows, and the wrapped offset is then at least 2**30 in
magnitude. The language leaves such a pointer undefined: see "What a kernel means" in docs/architecture.md.
"""

from collections.abc import Collection
from dataclasses import dataclass

from tritonrv.compiler.analysis.ranges.bounds import Bound
from tritonrv.compiler.analysis.ranges.magnitudes import Magnitudes
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import I32
from tritonrv.compiler.recursion import Recursive, solve
from tritonrv.compiler.transforms.overflow.assumptions import Assumption, label_of

LARGEST_BOUNDED_PART = 2**30


@dataclass(frozen=True)
class _Terms:
    """What a sum is made of."""

    bound: Bound | None  # on the sum of its bounded terms, if it has any
    has_unbounded: bool


_UNBOUNDED = _Terms(None, has_unbounded=True)


class OffsetSplitter:
    """`marked` has the ops that are, or will be, marked `no_wrap`. `failed_checks` is `Options.failed_checks`.

    Without `may_check`, only a term whose bound is a constant counts as bounded.
    """

    def __init__(
        self, magnitudes: Magnitudes, marked: Collection[Op], failed_checks: Collection[str], may_check: bool
    ) -> None:
        self.magnitudes, self.marked, self.failed_checks, self.may_check = magnitudes, marked, failed_checks, may_check
        self._terms: dict[Value, _Terms] = {}

    def assumptions(self, kernel: Kernel) -> list[Assumption]:
        """For each `addptr` that is worth splitting, what must hold for that."""
        found = []
        for op in kernel.body.find(ops.AddPtr):
            offset = _narrow_offset(op)
            terms = self._terms_of(offset) if offset and self._distributing_op(offset) else _UNBOUNDED
            if terms.bound and terms.has_unbounded and terms.bound.optimistic <= LARGEST_BOUNDED_PART:
                found.append(Assumption(op, terms.bound, LARGEST_BOUNDED_PART))
        return [each for each in found if not (each.needs_check and label_of(each.op) in self.failed_checks)]

    def split(self, kernel: Kernel, chosen: Collection[Op]) -> None:
        """Changes the kernel in place. `chosen` has the `addptr` ops whose assumptions are known to hold."""
        for block in kernel.body.blocks() if chosen else ():
            b = Builder(Block(), kernel.loc)
            for op in block.ops:
                if op in chosen and isinstance(op, ops.AddPtr) and (offset := _narrow_offset(op)):
                    b.loc = op.loc
                    unbounded_part = self._sum_of_terms(b, offset, bounded=False)
                    op.pointer = b.apply("addptr", op.pointer, unbounded_part, size=op.size)
                    op.offset = self._sum_of_terms(b, offset, bounded=True)
                b.block.ops.append(op)
            block.ops = b.block.ops

    def _is_bounded(self, value: Value) -> bool:
        bound = self.magnitudes.of(value)
        has_failed = value.op is not None and label_of(value.op) in self.failed_checks
        can_hold = bound.optimistic <= LARGEST_BOUNDED_PART and not bound.of_any_value and not has_failed
        return can_hold and (self.may_check or bound.is_constant)

    def _distributing_op(self, value: Value) -> Op | None:
        """The unmarked op that makes a tile, if it can be applied to each term apart. That is right modulo 2**32."""
        op = value.defined_by(ops.Add, ops.Sub, ops.Mul, ops.View)
        if not op or op in self.marked or not value.shape or not any(operand.shape for operand in op.operands):
            return None
        if isinstance(op, ops.Mul) and (op.right.shape or not self._is_bounded(op.right)):
            return None
        return op

    def _terms_of(self, value: Value) -> _Terms:
        return solve(value, self._find_terms, self._terms)

    def _find_terms(self, value: Value) -> Recursive[Value, _Terms]:
        op = self._distributing_op(value)
        if op is None:  # scalars are left with the unbounded terms, where they cost nothing
            is_bounded = value.shape and self._is_bounded(value)
            return _Terms(self.magnitudes.of(value), has_unbounded=False) if is_bounded else _UNBOUNDED
        if isinstance(op, ops.Mul):
            (scaled,) = yield [op.left]
            factor = self.magnitudes.of(op.right).at_least(1)
            return _Terms(scaled.bound * factor if scaled.bound else None, scaled.has_unbounded)
        parts = yield op.operands
        bounds = [part.bound for part in parts if part.bound]
        total = sum(bounds[1:], start=bounds[0]) if bounds else None
        return _Terms(total, any(part.has_unbounded for part in parts))

    def _sum_of_terms(self, b: Builder, offset: Value, bounded: bool) -> Value:
        """Appends the sum of the offset's bounded terms, or that of its others."""

        def part_of(value: Value) -> Recursive[Value, Value | None]:
            """None stands for zero."""
            terms, op = self._terms_of(value), self._distributing_op(value)
            if not (terms.bound if bounded else terms.has_unbounded):
                return None
            if op is None:
                return value
            if isinstance(op, ops.View):
                (source,) = yield [op.source]
                return b.view(op.name, source, value.shape, **op.attrs) if source and source.shape else source
            if isinstance(op, ops.Mul):
                (scaled,) = yield [op.left]
                assert scaled
                return b.apply("mul", scaled, op.right, no_wrap=bounded)
            left, right = yield op.operands
            if right is None or (left is None and isinstance(op, ops.Add)):
                return left or right
            return b.apply(op.name, left or b.const(0, I32), right, no_wrap=bounded)

        total = solve(offset, part_of, {})
        assert total, "only an offset with terms of both kinds is split"
        return total


def _narrow_offset(addptr: ops.AddPtr) -> Value | None:
    """The offset as an i32. Widening it explicitly changes nothing, since `addptr` would do the same."""
    widening = addptr.offset.defined_by(ops.SExt)
    offset = widening.source if widening else addptr.offset
    return offset if offset.dtype is I32 else None
