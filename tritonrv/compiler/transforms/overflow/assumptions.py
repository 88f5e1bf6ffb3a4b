"""Finds the ops that the index analysis would like to read as exact, and the check that each of them needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import cast

from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.ranges.bounds import Bound, BoundWriter, limit_of
from tritonrv.compiler.analysis.ranges.magnitudes import MAY_WRAP, Magnitudes
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.dead_code import incoming_values
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.ops import VIEWS
from tritonrv.compiler.ir.types import I32
from tritonrv.compiler.options import Options
from tritonrv.errors import Location

_HANDS_ON_INDICES = VIEWS | MAY_WRAP | {"sext", "zext", "select", "smin"}


@dataclass(frozen=True, eq=False)
class Assumption:
    """That `bound` is at most `limit`, and that the scalar `positive`, if there is one, is above zero."""

    op: Op  # what may be compiled faster if it holds
    bound: Bound
    limit: int
    positive: Value | None = None
    known_after: int = -1  # as for a `Bound`
    worth_a_fallback: bool = False  # without it, a mask or an address would be computed lane by lane

    @property
    def needs_check(self) -> bool:
        return not self.bound.is_constant or self.positive is not None


def label_of(op: Op) -> str:
    """Names an op by its place in the source, which is the same from one compilation to the next."""
    label, loc = op.name, cast(Location | None, op.loc)
    while loc:
        label, loc = f"{label} at {loc}:{loc.column}", loc.caller
    return label


@dataclass(frozen=True)
class _Index:
    """An integer on its way to an address, or to a comparison of tiles."""

    value: Value
    must_be_exact: bool  # else it is part of an address, which wraps at 64 bits just as an i64 does
    in_tile: bool = False  # it is a tile, or feeds an op on tiles that may wrap
    is_addend: bool = False  # only additions and views lie between it and an `addptr`, so `offsets.py` can split it


class CheckWriter:
    """Appends the scalar ops that check assumptions. Scalars that `existing` does not give are computed again."""

    def __init__(self, builder: Builder, existing: Callable[[Value], Value | None]) -> None:
        self.builder, self.existing = builder, existing
        self._bounds = BoundWriter(builder, self._fetch)
        self._copies: dict[Value, Value] = {}

    def holds(self, assumption: Assumption) -> Value:
        b = self.builder
        result = self._bounds.is_within(assumption.bound, assumption.limit)
        if assumption.positive:
            scalar = self._fetch(assumption.positive)
            result = b.apply("and", result, b.apply("icmp", scalar, b.const(0, scalar.dtype), predicate="sgt"))
        return result

    def _fetch(self, scalar: Value) -> Value:
        if found := self.existing(scalar) or self._copies.get(scalar):
            return found
        op = scalar.op
        assert op, "a fixed scalar is either at hand or repeatable"
        attrs = {key: value for key, value in op.attrs.items() if key != "no_wrap"}
        operands = [self._fetch(operand) for operand in op.operands]
        self._copies[scalar] = self.builder.emit(op.name, operands, [scalar.type], **attrs).result
        return self._copies[scalar]


class AssumptionFinder:
    def __init__(self, kernel: Kernel, positions: Positions, options: Options) -> None:
        self.kernel, self.options = kernel, options
        self.refused = frozenset(options.may_wrap)
        self.by_arguments = Magnitudes(kernel, positions, use_data=False)
        self.by_data = Magnitudes(kernel, positions, use_data=True)
        self._sources = incoming_values(kernel)

    def find(self) -> dict[Op, Assumption]:
        """An assumption for each op that could do with one, unless it has no hope of holding."""
        found = {op: self._about_loop(op) for op in self.kernel.body.walk() if op.name == "for"}
        found |= {op: self._about_step(op) for op in self.kernel.body.walk() if op.attrs.get("checks_step")}
        for op, index in self._index_arithmetic():
            worth_a_fallback = bool(op.result.shape) and not index.is_addend
            assumption = self._choose(op, self.by_arguments.of(op.result), self.by_data.of(op.result))
            # A loaded scalar is as good when computed as written, and may well be a sentinel that fails the check.
            if assumption and (index.in_tile or assumption.known_after < 0) and (worth_a_fallback or op not in found):
                found[op] = replace(assumption, worth_a_fallback=worth_a_fallback)
        return {op: assumption for op, assumption in found.items() if assumption}

    def _choose(self, op: Op, by_arguments: Bound, by_data: Bound) -> Assumption | None:
        """A check by the host costs nothing, so a bound by the arguments is preferred if it is likely to fit."""
        limit = limit_of((op.operands[0] if op.name == "for" else op.result).dtype)
        is_refused = label_of(op) in self.refused
        if by_arguments.is_constant and by_arguments.optimistic <= limit:
            return Assumption(op, by_arguments, limit)
        is_likely = by_arguments.typical <= limit and not is_refused
        bound = by_arguments if is_likely and by_data.known_after >= 0 else by_data
        if bound.optimistic > limit or (is_refused and bound.known_after < 0 and not bound.is_constant):
            return None
        return Assumption(op, bound, limit, known_after=bound.known_after)

    def _about_loop(self, loop: Op) -> Assumption | None:
        """A loop may keep its counter if that counts upwards, and can't wrap on its last step past `stop`."""
        start, stop, step = loop.operands[:3]
        if loop.attrs.get("non_negative") or (step.constant == 1 and step.dtype is I32):
            return Assumption(loop, Bound.of(0), 0)
        if step.dtype.bits < 32:
            return None  # unrolling would multiply its step
        bounds = (
            known.of(start).at_least(known.of(stop)) + known.of(step) for known in (self.by_arguments, self.by_data)
        )
        fits = self._choose(loop, *bounds)
        if step.constant is not None:
            return fits if step.constant > 0 else None
        return replace(fits, positive=step) if fits and fits.known_after < 0 and self._host_knows(step, loop) else None

    def _about_step(self, check: Op) -> Assumption | None:
        """The front end checks that a loop's step is not zero, which is needless where the step is positive."""
        step = check.operands[0]
        return Assumption(check, Bound.of(0), 0, positive=step) if self._host_knows(step, check) else None

    def _host_knows(self, step: Value, op: Op) -> bool:
        """Without a host, a step's sign is not assumed: counting the iterations costs far less than a fallback."""
        return self.options.host_checks and step in self.by_arguments.fixed and label_of(op) not in self.refused

    def _index_arithmetic(self) -> Iterator[tuple[Op, _Index]]:
        """Each op that may wrap where an index must be exact. It comes once for each way in which it is used."""
        pending: list[_Index] = []
        for op in self.kernel.body.walk():
            if op.name == "addptr":
                pending.append(_Index(op.operands[1], must_be_exact=False, is_addend=True))
            elif op.name == "icmp" and op.result.shape and op.attrs["predicate"] not in ("eq", "ne"):
                pending += [_Index(side, must_be_exact=True) for side in op.operands]
        seen = set(pending)
        while pending:
            index = pending.pop()
            value, maker = index.value, index.value.made_by(*_HANDS_ON_INDICES)
            if value.dtype.kind != "int" or value.dtype.bits < 32 or (maker and maker.attrs.get("lossless")):
                continue
            if value.dtype is I32:  # it will be sign-extended
                index = replace(index, must_be_exact=True)
            if not value.made_by(*VIEWS, *(("add", "sub") if value.dtype is I32 else ("sext",))):
                index = replace(index, is_addend=False)
            if maker and maker.name in MAY_WRAP and index.must_be_exact:
                index = replace(index, in_tile=index.in_tile or bool(value.shape))
                yield maker, index
            sources = maker.operands if maker else self._sources.get(value, [])
            further = [replace(index, value=source) for source in sources]
            pending += [each for each in further if each not in seen]
            seen.update(further)
