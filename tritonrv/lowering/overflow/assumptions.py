"""Finds the ops that the index analysis would like to read as exact, and the check that each of them needs."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from tritonrv.ir.builder import Builder
from tritonrv.ir.liveness import flows
from tritonrv.ir.nodes import Kernel, Op, Value
from tritonrv.ir.ops import VIEWS
from tritonrv.ir.positions import Positions
from tritonrv.ir.types import I32
from tritonrv.lowering.overflow.bounds import Bound, BoundWriter, limit_of
from tritonrv.lowering.overflow.magnitudes import Magnitudes

MAY_WRAP = frozenset({"add", "sub", "mul", "shl", "trunc"})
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
        return not self.bound.is_constant or (self.positive is not None and self.positive.constant is None)


def label_of(op: Op) -> str:
    """Names an op by its place in the source, which is the same from one compilation to the next."""
    return f"{op.name} at {op.loc}:{op.loc.column}"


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
    """`refused` has the labels of the ops whose checks have failed for the launch at hand."""

    def __init__(self, kernel: Kernel, positions: Positions, refused: Collection[str]) -> None:
        self.kernel, self.refused = kernel, refused
        self.by_arguments = Magnitudes(kernel, positions, use_data=False)
        self.by_data = Magnitudes(kernel, positions, use_data=True)
        self._magnitudes = self.by_arguments, self.by_data
        self._sources: dict[Value, list[Value]] = {}
        for op in kernel.body.walk():
            for target, source in flows(op):
                self._sources.setdefault(target, []).append(source)

    def find(self) -> dict[Op, Assumption]:
        """An assumption for each op that could do with one, unless it has no hope of holding."""
        found = {op: self._about_loop(op) for op in self.kernel.body.walk() if op.name == "for"}
        found |= {op: self._about_step(op) for op in self.kernel.body.walk() if op.attrs.get("checks_step")}
        for op, in_tile, is_addend in self._index_arithmetic():
            worth_a_fallback = bool(op.result.shape) and not is_addend
            coarse, exact = (known.of(op.result) for known in self._magnitudes)
            assumption = self._choose(op, coarse, exact, worth_a_fallback)
            # A loaded scalar is as good when computed as written, and may well be a sentinel that fails the check.
            if assumption and (in_tile or assumption.known_after < 0) and (worth_a_fallback or op not in found):
                found[op] = assumption
        return {op: assumption for op, assumption in found.items() if assumption}

    def _choose(self, op: Op, coarse: Bound, exact: Bound, worth_a_fallback: bool) -> Assumption | None:
        """The host can check the coarse bound, so that is preferred to one that reads data, if it is likely to fit."""
        limit = limit_of((op.operands[0] if op.name == "for" else op.result).dtype)
        is_refused = label_of(op) in self.refused
        if coarse.is_constant and coarse.optimistic <= limit:
            bound = coarse
        elif exact.known_after < 0:
            bound = exact
        else:
            bound = coarse if coarse.typical <= limit and not is_refused else exact
        if bound.optimistic > limit or (is_refused and bound.known_after < 0 and not bound.is_constant):
            return None
        return Assumption(op, bound, limit, None, bound.known_after, worth_a_fallback)

    def _about_loop(self, loop: Op) -> Assumption | None:
        """A loop may keep its counter if that counts upwards, and can't wrap on its last step past `stop`."""
        start, stop, step = loop.operands[:3]
        if loop.attrs.get("natural") or (step.constant == 1 and step.dtype is I32):
            return Assumption(loop, Bound.of(0), 0)
        if step.dtype.bits < 32:
            return None  # unrolling would multiply its step
        coarse, exact = (known.of(start).at_least(known.of(stop)) + known.of(step) for known in self._magnitudes)
        fits = self._choose(loop, coarse, exact, worth_a_fallback=False)
        if fits is None or step not in self.by_data.fixed or (step.constant is not None and step.constant <= 0):
            return None
        known_after = max(fits.known_after, self.by_data.fixed[step])
        if step.constant is None and known_after < 0 and label_of(loop) in self.refused:
            return None
        return Assumption(loop, fits.bound, fits.limit, step, known_after)

    def _about_step(self, check: Op) -> Assumption | None:
        """The front end checks that a loop's step is not zero, which is needless where the step is positive."""
        step = check.operands[0]
        if step not in self.by_arguments.fixed or label_of(check) in self.refused:
            return None
        return Assumption(check, Bound.of(0), 0, step)

    def _index_arithmetic(self) -> Iterator[tuple[Op, bool, bool]]:
        """Each op that may wrap on the way to an address or a comparison of tiles. It may come more than once.

        With it come two flags: whether it is a tile or feeds one of these ops that is, and whether it is just one of
        the additions that make up an offset. 64-bit ops on the way to an address are passed over, since the machine's
        addresses wrap exactly as they do.
        """
        # Each entry has the value, whether it is compared, and the two flags.
        pending: list[tuple[Value, bool, bool, bool]] = []
        for op in self.kernel.body.walk():
            if op.name == "addptr":
                pending.append((op.operands[1], False, False, op.operands[1].dtype is I32))
            elif op.name == "icmp" and op.result.shape and op.attrs["predicate"] not in ("eq", "ne"):
                pending += [(side, True, False, False) for side in op.operands]
        seen = set(pending)
        while pending:
            value, compared, in_tile, is_addend = pending.pop()
            if value.dtype.kind != "int" or value.dtype.bits < 32:
                continue
            maker = value.made_by(*_HANDS_ON_INDICES)
            if maker and maker.attrs.get("exact"):
                continue
            is_addend = is_addend and bool(value.made_by("add", "sub", *VIEWS))
            if maker and maker.name in MAY_WRAP and (compared or value.dtype is I32):
                in_tile = in_tile or bool(value.shape)
                yield maker, in_tile, is_addend
                compared = compared or maker.name == "trunc"  # the wider operand must then be exact too
            sources = maker.operands if maker else self._sources.get(value, [])
            further = [(source, compared, in_tile, is_addend) for source in sources]
            pending += [each for each in further if each not in seen]
            seen.update(further)
