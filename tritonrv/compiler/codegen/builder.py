"""Builds loop IR: scalars, vectors and i64 addresses. `ir/ops/vectors.py` declares the ops that only it has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import result_dtype
from tritonrv.compiler.ir.control_builder import Body, ControlBuilder
from tritonrv.compiler.ir.folding import fold, in_canonical_order
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.types import I1, I64, INTEGERS, PTR, DType, Lanes, Type
from tritonrv.errors import Location


@dataclass(frozen=True)
class Strip:
    """The vectors that are being worked on, and how many of their lanes are in use."""

    lanes: Lanes
    vl: Value


def lowered_dtype(dtype: DType) -> DType:
    return I64 if dtype is PTR else dtype


class LoopBuilder(ControlBuilder):
    def __init__(self, block: Block, loc: Location) -> None:
        super().__init__(block, loc)
        self._strips: list[Strip] = []

    @property
    def strip(self) -> Strip:
        return self._strips[-1]

    @contextmanager
    def over(self, lanes: Lanes, vl: Value) -> Iterator[None]:
        """Makes vector ops work on `vl` lanes for a while."""
        self._strips.append(Strip(lanes, vl))
        yield
        self._strips.pop()

    def vector(self, name: str, operands: Sequence[Value], dtype: DType, **attrs: Any) -> Value:
        """Appends an op that gives a vector of the current strip. Its last operand, `vl`, is added here."""
        return self.emit(name, [*operands, self.strip.vl], [Type(dtype, lanes=self.strip.lanes)], **attrs).result

    def scalar(self, name: str, operands: Sequence[Value], dtype: DType, **attrs: Any) -> Value:
        return self.emit(name, operands, [Type(dtype)], **attrs).result

    def undefined(self, dtype: DType, lanes: Lanes | None) -> Value:
        return self.emit("undefined", (), [Type(dtype, lanes=lanes)]).result

    def splat(self, value: Value, needed: bool = True) -> Value:
        """The value as a vector, if it is a scalar and a vector is `needed`."""
        return self.vector("splat", [value], value.dtype) if needed and not value.is_vector else value

    def lane_index(self, dtype: DType) -> Value:
        return self.vector("lane_index", [], dtype)

    def keep_tail(self, new: Value, old: Value) -> Value:
        return self.vector("keep_tail", [new, old], old.dtype)

    def apply(self, name: str, *given: Value, dtype: DType | None = None, **attrs: Any) -> Value:
        """An elementwise op on scalars and vectors in any mix."""
        operands = in_canonical_order(name, given)
        dtype = dtype or result_dtype(name, operands)
        folded = fold(name, operands, dtype, attrs)
        if folded is not None:
            return folded if isinstance(folded, Value) else self.const(folded, dtype)
        if not any(operand.is_vector for operand in operands):
            return self.scalar(name, operands, dtype, **attrs)
        if name == "add" and (regrouped := self._add_scalars_last(*operands)):
            return regrouped
        return self.vector(name, operands, dtype, **attrs)

    def split_sum(self, value: Value) -> tuple[Value | None, Value | None]:
        """The vector and the scalar that the value is the sum of. None stands for zero."""
        if not value.is_vector:
            return None, value
        total = value.defined_by(ops.Add)
        return (total.left, total.right) if total and not total.right.is_vector else (value, None)

    def _add_scalars_last(self, left: Value, right: Value) -> Value | None:
        """(u + a) + (v + b) becomes (u + v) + (a + b), so the scalars are added once and may become a base address."""
        (left_vector, left_scalar), (right_vector, right_scalar) = self.split_sum(left), self.split_sum(right)
        vectors = [term for term in (left_vector, right_vector) if term]
        scalars = [term for term in (left_scalar, right_scalar) if term]
        if len(vectors) + len(scalars) <= 2:
            return None
        sums = [self.apply("add", *terms) if len(terms) == 2 else terms[0] for terms in (vectors, scalars)]
        return self.apply("add", *sums)

    def bits(self, value: Value) -> Value:
        return self.apply("bitcast", value, dtype=INTEGERS[value.dtype.bits])

    def any_lane(self, mask: Value) -> Value:
        return self.scalar("any_lane", [mask, self.strip.vl], I1) if mask.is_vector else mask

    def lower(self, op: Op, operands: Sequence[Value]) -> Value:
        """A constant or an elementwise op of the tile IR, applied to these scalars and vectors."""
        dtype = lowered_dtype(op.result.dtype)
        if isinstance(op, ops.Const):
            return self.const(op.value, dtype)
        if isinstance(op, ops.AddPtr):
            pointer, offset = operands
            in_bytes = self.apply("mul", self.apply("sext", offset, dtype=I64), self.i64(op.size))
            return self.apply("add", pointer, in_bytes)
        if isinstance(op, ops.Lookup):
            return self._look_up(op.table, operands[0], dtype)
        attrs = {} if isinstance(op, ops.Select) else op.attrs  # a rare select has become a branch by now, if at all
        return self.apply(op.name, *operands, dtype=dtype, **attrs)

    def _look_up(self, values: tuple[float, ...], index: Value, dtype: DType) -> Value:
        table = self.scalar("table", (), I64, values=values, element=dtype)
        offset = self.apply("mul", index, self.const(dtype.size, index.dtype))
        if offset.is_vector:
            return self.vector("vload", [table, offset, self.true(), self.undefined(dtype, self.strip.lanes)], dtype)
        return self.scalar("scalar_load", [self.apply("add", table, self.resize(offset, I64))], dtype)

    def unrolled(
        self, start: Value, stop: Value, step: int, times: int, inits: Sequence[Value], body: Body
    ) -> list[Value]:
        """A loop that takes `times` steps in each iteration, then one for the steps that are left over."""
        dtype = start.dtype

        def several_steps(first: Value, carried: list[Value]) -> Sequence[Value]:
            for number in range(times):
                carried = list(body(self.apply("add", first, self.const(number * step, dtype)), carried))
            return carried

        middle = self.end_of_whole_steps(start, stop, times * step)
        carried = self.loop(start, middle, self.const(times * step, dtype), inits, several_steps)
        return self.loop(middle, stop, self.const(step, dtype), carried, body)

    def end_of_whole_steps(self, start: Value, stop: Value, step: int) -> Value:
        """Where the last whole step from `start` towards `stop` ends."""
        length = self.apply("smax", self.apply("sub", self.resize(stop, I64), self.resize(start, I64)), self.i64(0))
        covered = self.apply("sub", length, self.apply("urem", length, self.i64(step)))
        return self.apply("add", start, self.resize(covered, start.dtype))

    def strips(
        self, lanes: Lanes, start: Value, stop: Value, inits: Sequence[Value], body: Body, runs: bool
    ) -> list[Value]:
        """A strip-mined loop. `body` gives its strip's length, then the carried values."""
        return self._counted_loop("strips", [start, stop], inits, body, lanes=lanes, runs=runs)
