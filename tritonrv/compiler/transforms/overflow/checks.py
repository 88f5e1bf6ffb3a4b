"""Writes the scalar ops that check an assumption, for the kernel or for the host to run."""

import math
from collections.abc import Callable

from tritonrv.compiler.analysis.ranges.bounds import Bound
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import F64
from tritonrv.compiler.recursion import Recursive, solve
from tritonrv.compiler.transforms.overflow.assumptions import Assumption


class CheckWriter:
    """`at_hand` gives the value that stands for one of the kernel's scalars here. Any other is computed again."""

    def __init__(self, b: Builder, at_hand: Callable[[Value], Value | None]) -> None:
        self.b, self.at_hand = b, at_hand
        self._bounds: dict[Bound, Value] = {}
        self._scalars: dict[Value, Value] = {}

    def holds(self, assumption: Assumption) -> Value:
        b = self.b
        bound = solve(assumption.bound, self._write_bound, self._bounds)
        fits = b.apply("fcmp", bound, b.const(assumption.limit, F64), predicate="ole")
        if not assumption.positive_step:
            return fits
        scalar = self._scalar(assumption.positive_step)
        return b.apply("and", fits, b.apply("icmp", scalar, b.const(0, scalar.dtype), predicate="sgt"))

    def _write_bound(self, bound: Bound) -> Recursive[Bound, Value]:
        b = self.b
        if bound.is_constant:
            return b.const(bound.optimistic, F64)
        if not bound.scalar:
            operands = yield bound.operands
            return b.apply(bound.kind, *operands)
        scalar = self._scalar(bound.scalar)
        if bound.kind == "unsigned":
            return b.apply("uitofp", scalar, dtype=F64)
        magnitude = b.apply("fabs", b.apply("sitofp", scalar, dtype=F64))
        if bound.kind == "signed":
            return magnitude
        is_zero = b.apply("icmp", scalar, b.const(0, scalar.dtype), predicate="eq")
        return b.apply("select", is_zero, b.const(math.inf, F64), magnitude)

    def _scalar(self, scalar: Value) -> Value:
        return solve(scalar, self._write_scalar, self._scalars)

    def _write_scalar(self, scalar: Value) -> Recursive[Value, Value]:
        if found := self.at_hand(scalar):
            return found
        op = scalar.op
        assert op, "a readable scalar is either at hand or can be computed again"
        operands = yield op.operands
        unmarked = {name: value for name, value in op.attrs.items() if name != "no_wrap"}  # nothing is checked yet
        return self.b.emit(op.name, operands, [scalar.type], **unmarked).result
