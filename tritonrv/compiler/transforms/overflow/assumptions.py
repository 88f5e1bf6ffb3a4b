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

_INDEX_CARRYING_OPS = (ops.View, ops.MayWrap, ops.SExt, ops.ZExt, ops.Select, ops.SMin)


@dataclass(frozen=True, eq=False)
class Assumption:
    """That `bound` is at most `limit`, and that the scalar `positive_step`, if there is one, is above zero."""

    op: Op  # what may be compiled faster if it holds
    bound: Bound
    limit: int
    positive_step: Value | None = None
    worth_a_fallback: bool = False  # Without it, a mask or an address would be computed lane by lane.

    @staticmethod
    def without_bound(op: Op, positive_step: Value | None = None) -> "Assumption":
        """One that assumes nothing of any magnitude. With no `positive_step` either, it always holds."""
        return Assumption(op, Bound.of(0), 0, positive_step)

    @property
    def needs_check(self) -> bool:
        return not self.bound.is_constant or self.positive_step is not None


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
    can_be_split_off: bool = False  # Only additions and views lie between it and an `addptr`: see `splitting.py`.


class AssumptionFinder:
    def __init__(self, kernel: Kernel, positions: Positions, options: Options) -> None:
        self.kernel, self.options = kernel, options
        self.by_arguments = Magnitudes(kernel, positions, use_data=False)
        self.with_loads = Magnitudes(kernel, positions, use_data=True)
        self._failed_checks = frozenset(options.failed_checks)

    def find(self) -> list[Assumption]:
        """An assumption for each op that could do with one, unless it has no hope of holding."""
        found: dict[Op, Assumption | None] = {loop: self._about_loop(loop) for loop in self.kernel.body.find(ops.For)}
        found.update((test, self._about_step(test)) for test in self.kernel.body.find(ops.ICmp) if test.checks_step)
        for op, use in self._index_arithmetic():
            result = op.result
            assumption = self._that_fits(op, result.dtype, self.by_arguments.of(result), self.with_loads.of(result))
            # Arithmetic on a loaded scalar alone gains nothing by a mark, and a sentinel would force the fallback.
            if not assumption or not (use.in_tile or assumption.bound.is_known_to_host):
                continue
            worth_a_fallback = bool(result.shape) and not use.can_be_split_off
            if worth_a_fallback or op not in found:  # an op comes once for each use, and the use that gains most counts
                found[op] = replace(assumption, worth_a_fallback=worth_a_fallback)
        return [assumption for assumption in found.values() if assumption]

    def _that_fits(self, op: Op, dtype: DType, by_arguments: Bound, with_loads: Bound) -> Assumption | None:
        """Chooses between a bound in the arguments alone, and one that may also use loaded scalars."""
        limit, has_failed = limit_of(dtype), self._has_failed(op)
        if by_arguments.is_constant and by_arguments.optimistic <= limit:
            return Assumption(op, by_arguments, limit)  # it needs no check
        bound = with_loads  # the tighter of the two
        if not bound.is_known_to_host and by_arguments.typical <= limit and not has_failed:
            bound = by_arguments  # it is likely to fit, and the host checks it for free
        if bound.optimistic > limit:
            return None  # it could not hold for any arguments
        if has_failed and bound.is_known_to_host and not bound.is_constant:
            return None  # it would fail again
        return Assumption(op, bound, limit)

    def _about_loop(self, loop: ops.For) -> Assumption | None:
        """A loop escapes `loops.py` if it counts upwards, and its counter can't wrap on its last step past `stop`."""
        step = loop.step
        # A step of 1 ends at `stop` exactly. An i64 needs a bound all the same, to leave room for later passes.
        if loop.non_negative or (step.constant == 1 and step.dtype is I32):
            return Assumption.without_bound(loop)
        if step.dtype.bits < MIN_INDEX_BITS:
            return None  # a narrow counter could wrap once unrolling has multiplied its step
        by_arguments, with_loads = (
            magnitudes.of(loop.start).at_least(magnitudes.of(loop.stop)) + magnitudes.of(step)
            for magnitudes in (self.by_arguments, self.with_loads)
        )
        counter_fits = self._that_fits(loop, step.dtype, by_arguments, with_loads)
        if step.constant is not None:
            return counter_fits if step.constant > 0 else None
        if counter_fits and counter_fits.bound.is_known_to_host and self._host_can_check_sign(step, loop):
            return replace(counter_fits, positive_step=step)
        return None

    def _about_step(self, test: ops.ICmp) -> Assumption | None:
        """The front end tests that a loop's step is not zero, which is needless where the step is positive."""
        step = test.left
        return Assumption.without_bound(test, step) if self._host_can_check_sign(step, test) else None

    def _host_can_check_sign(self, step: Value, op: Op) -> bool:
        """Without a host, a step's sign is not assumed: counting the iterations costs far less than a fallback."""
        return self.options.host_checks and step in self.by_arguments.readable_after and not self._has_failed(op)

    def _has_failed(self, op: Op) -> bool:
        """Whether the host has found that the op's check fails for this launch."""
        return bool(self._failed_checks) and label_of(op) in self._failed_checks

    def _index_arithmetic(self) -> Iterator[tuple[Op, _IndexUse]]:
        """Walks back from each offset and each comparison of tiles, and gives the ops on the way that must not wrap.

        An op comes once for each way in which it is used.
        """
        incoming = incoming_values(self.kernel)
        pending: list[_IndexUse] = []
        for op in self.kernel.body.walk():
            if isinstance(op, ops.AddPtr):
                pending.append(_IndexUse(op.offset, must_not_wrap=False, can_be_split_off=True))
            elif isinstance(op, ops.ICmp) and op.result.shape and op.is_ordering:
                pending += [_IndexUse(side, must_not_wrap=True) for side in op.operands]
        seen = set(pending)
        while pending:
            use = pending.pop()
            value, carrier = use.value, use.value.defined_by(*_INDEX_CARRYING_OPS)
            is_safe_already = isinstance(carrier, ops.Trunc) and carrier.lossless
            if value.dtype.kind != "int" or value.dtype.bits < MIN_INDEX_BITS or is_safe_already:
                continue
            use = _through_own_op(use)
            if use.must_not_wrap and isinstance(carrier, ops.MayWrap):
                yield carrier, use
            sources = carrier.operands if carrier else incoming.get(value, [])
            further = [replace(use, value=source) for source in sources]
            pending += [each for each in further if each not in seen]
            seen.update(further)


def _through_own_op(use: _IndexUse) -> _IndexUse:
    """What holds for the op that defines the value, and so for that op's operands.

    In `addptr(p, sext(rows * width + columns))` the sum must not wrap, as it is sign-extended, and it can be split into
    its two terms. The product must not wrap either, but is one term.
    """
    value = use.value
    must_not_wrap = use.must_not_wrap or value.dtype is I32
    in_tile = use.in_tile or bool(must_not_wrap and value.shape and value.defined_by(ops.MayWrap))
    # `splitting.py` takes apart an i32 sum, which it finds either directly or behind a widening to i64.
    on_its_path = (ops.View, ops.Add, ops.Sub) if value.dtype is I32 else (ops.View, ops.SExt)
    return _IndexUse(value, must_not_wrap, in_tile, use.can_be_split_off and isinstance(value.op, on_its_path))
