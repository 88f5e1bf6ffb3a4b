"""Finds the ops that the index analysis would like to look into, and what must be assumed for each of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tritonrv.compiler.analysis.indexing import MIN_INDEX_BITS
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.ranges.bounds import Bound, limit_of
from tritonrv.compiler.analysis.ranges.magnitudes import Magnitudes
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.dead_code import incoming_values
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.types import I32, DType
from tritonrv.compiler.options import Options
from tritonrv.errors import Location

_PASSES_ON_INDICES = (ops.View, ops.MayWrap, ops.SExt, ops.ZExt, ops.Select, ops.SMin)
_NO_MAGNITUDE = Bound.of(0)


@dataclass(frozen=True, eq=False)
class Assumption:
    """That `bound` is at most `limit`, and that the scalar `positive`, if there is one, is above zero."""

    op: Op  # what may be compiled faster if it holds
    bound: Bound = _NO_MAGNITUDE
    limit: int = 0
    positive: Value | None = None
    worth_a_fallback: bool = False  # Without it, a mask or an address would be computed lane by lane.

    @property
    def needs_check(self) -> bool:
        return not self.bound.is_constant or self.positive is not None


def label_of(op: Op) -> str:
    """Names an op by its place in the source, which is the same from one compilation to the next."""
    label = op.name
    loc: Location | None = op.loc
    while loc:
        label += f" at {loc}:{loc.column}"
        loc = loc.caller
    return label


@dataclass(frozen=True)
class _IndexUse:
    """An integer on its way to an address, or to a comparison of tiles."""

    value: Value
    must_not_wrap: bool  # Otherwise it is part of an address, which wraps at 64 bits just as an i64 does.
    in_tile: bool = False  # It is a tile, or feeds an op on tiles that may wrap.
    is_addend: bool = False  # Only additions and views lie between it and an `addptr`, so `offsets.py` can split it.


class AssumptionFinder:
    def __init__(self, kernel: Kernel, positions: Positions, options: Options) -> None:
        self.kernel, self.options = kernel, options
        self.by_arguments = Magnitudes(kernel, positions, use_data=False)
        self.by_data = Magnitudes(kernel, positions, use_data=True)
        self._failed_labels = frozenset(options.may_wrap)

    def find(self) -> list[Assumption]:
        """An assumption for each op that could do with one, unless it has no hope of holding."""
        found: dict[Op, Assumption | None] = {loop: self._about_loop(loop) for loop in self.kernel.body.find(ops.For)}
        found.update((test, self._about_step(test)) for test in self.kernel.body.find(ops.ICmp) if test.checks_step)
        for op, use in self._index_arithmetic():
            result = op.result
            assumption = self._that_fits(op, result.dtype, self.by_arguments.of(result), self.by_data.of(result))
            # A loaded scalar is as good when computed as written, and may well be a sentinel that fails the check.
            if not assumption or not (use.in_tile or assumption.bound.is_known_to_host):
                continue
            worth_a_fallback = bool(result.shape) and not use.is_addend
            if worth_a_fallback or op not in found:
                found[op] = replace(assumption, worth_a_fallback=worth_a_fallback)
        return [assumption for assumption in found.values() if assumption]

    def _that_fits(self, op: Op, dtype: DType, by_arguments: Bound, by_data: Bound) -> Assumption | None:
        """Chooses between two bounds. A check by the host is free, so the first is preferred if it is likely to fit."""
        limit, has_failed = limit_of(dtype), self._has_failed(op)
        if by_arguments.is_constant and by_arguments.optimistic <= limit:
            return Assumption(op, by_arguments, limit)
        is_likely_to_fit = by_arguments.typical <= limit and not has_failed
        bound = by_arguments if is_likely_to_fit and not by_data.is_known_to_host else by_data
        would_fail_again = has_failed and bound.is_known_to_host and not bound.is_constant
        return None if bound.optimistic > limit or would_fail_again else Assumption(op, bound, limit)

    def _about_loop(self, loop: ops.For) -> Assumption | None:
        """A loop may keep its counter if that counts upwards, and can't wrap on its last step past `stop`."""
        step = loop.step
        if loop.non_negative or (step.constant == 1 and step.dtype is I32):
            return Assumption(loop)
        if step.dtype.bits < MIN_INDEX_BITS:
            return None  # unrolling would multiply its step
        by_arguments, by_data = (
            magnitudes.of(loop.start).at_least(magnitudes.of(loop.stop)) + magnitudes.of(step)
            for magnitudes in (self.by_arguments, self.by_data)
        )
        counter_fits = self._that_fits(loop, step.dtype, by_arguments, by_data)
        if step.constant is not None:
            return counter_fits if step.constant > 0 else None
        if counter_fits and counter_fits.bound.is_known_to_host and self._host_can_check_sign(step, loop):
            return replace(counter_fits, positive=step)
        return None

    def _about_step(self, test: ops.ICmp) -> Assumption | None:
        """The front end tests that a loop's step is not zero, which is needless where the step is positive."""
        return Assumption(test, positive=test.left) if self._host_can_check_sign(test.left, test) else None

    def _host_can_check_sign(self, step: Value, op: Op) -> bool:
        """Without a host, a step's sign is not assumed: counting the iterations costs far less than a fallback."""
        return self.options.host_checks and step in self.by_arguments.readable_after and not self._has_failed(op)

    def _has_failed(self, op: Op) -> bool:
        """Whether the host has found that the op's check fails for this launch."""
        return bool(self._failed_labels) and label_of(op) in self._failed_labels

    def _index_arithmetic(self) -> Iterator[tuple[Op, _IndexUse]]:
        """Walks back from each offset and each comparison of tiles, and gives the ops on the way that must not wrap.

        An op comes once for each way in which it is used.
        """
        incoming = incoming_values(self.kernel)
        pending: list[_IndexUse] = []
        for op in self.kernel.body.walk():
            if isinstance(op, ops.AddPtr):
                pending.append(_IndexUse(op.offset, must_not_wrap=False, is_addend=True))
            elif isinstance(op, ops.ICmp) and op.result.shape and op.is_ordering:
                pending += [_IndexUse(side, must_not_wrap=True) for side in op.operands]
        seen = set(pending)
        while pending:
            use = pending.pop()
            value, source_op = use.value, use.value.defined_by(*_PASSES_ON_INDICES)
            is_safe_already = isinstance(source_op, ops.Trunc) and source_op.lossless
            if value.dtype.kind != "int" or value.dtype.bits < MIN_INDEX_BITS or is_safe_already:
                continue
            will_be_sign_extended = value.dtype is I32
            must_not_wrap = use.must_not_wrap or will_be_sign_extended
            splittable = (ops.View, ops.Add, ops.Sub) if value.dtype is I32 else (ops.View, ops.SExt)
            is_addend = use.is_addend and isinstance(source_op, splittable)
            needs_mark = must_not_wrap and isinstance(source_op, ops.MayWrap)
            in_tile = use.in_tile or (needs_mark and bool(value.shape))
            if source_op and needs_mark:
                yield source_op, _IndexUse(value, must_not_wrap, in_tile, is_addend)
            sources = source_op.operands if source_op else incoming.get(value, [])
            further = [_IndexUse(source, must_not_wrap, in_tile, is_addend) for source in sources]
            pending += [each for each in further if each not in seen]
            seen.update(further)
