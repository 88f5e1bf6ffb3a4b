"""A value-range analysis: it bounds the magnitude of every integer in a kernel.

A bound is that of the op's result before it wraps. Wrapping never makes an integer larger in magnitude, so the bound
also holds for the wrapped value, whatever happened to its operands. If the bound fits the type, the op did not wrap.
"""

import math

from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.ranges.bounds import BEFORE_LAUNCH, Bound, Reading
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.types import I1, DType

# Scalar ops that have no effect and can't trap, so that a check may compute them again at an earlier point.
_REPEATABLE = (ops.IntegerBinary, ops.Const, ops.GridSize, ops.SExt, ops.ZExt, ops.Trunc, ops.ICmp, ops.Select)
# A magnitude tells nothing of these: most read a negative operand as huge, and a high half has no rule here.
_BETTER_READ_THAN_BOUNDED = (ops.UDiv, ops.URem, ops.LShr, ops.ZExt, ops.UMin, ops.UMax, ops.UMulHi, ops.SMulHi)


class Magnitudes:
    """The bounds of one kernel, once its grid is a loop.

    A scalar is *readable* if a check can get at its very value: it is an argument, or is computed from arguments alone.
    With `use_data`, any scalar that has no better bound is readable too, from the point where the kernel obtains it.
    """

    def __init__(self, kernel: Kernel, positions: Positions, use_data: bool) -> None:
        self.positions, self.use_data = positions, use_data
        self.readable_after = {param: BEFORE_LAUNCH for param in kernel.params if param.dtype.kind == "int"}
        self._bounds = {param: self._reading("signed", param) for param in self.readable_after}
        self._grid = {size.axis: size.result for size in kernel.body.find(ops.GridSize)}
        for op in kernel.body.walk():
            self._visit(op)

    def of(self, value: Value) -> Bound:
        """The bound on any integer, scalar or tile."""
        return self._bounds.get(value) or Bound.of_type(value.dtype)

    def _reading(self, kind: Reading, scalar: Value) -> Bound:
        if scalar.constant is None:
            return Bound.reading(kind, scalar, self.readable_after[scalar])
        if kind == "unsigned":
            return Bound.of(scalar.constant % 2**scalar.dtype.bits)
        return Bound.of(math.inf if kind == "modulus" and scalar.constant == 0 else abs(scalar.constant))

    def _visit(self, op: Op) -> None:
        if isinstance(op, ops.For):
            self._bound_induction_variables(op)
        elif isinstance(op, ops.While):
            self._bound_while_counter(op)
        elif self._is_repeatable(op):
            positions = [self.readable_after[operand] for operand in op.operands]
            self.readable_after[op.result] = max(positions, default=BEFORE_LAUNCH)
        for value in [*op.results, *(arg for region in op.regions for arg in region.args)]:
            if value.dtype.kind != "int" or value in self._bounds:
                continue
            bound = None if op.regions else self._from_operands(op)
            if bound and _is_useful(bound, value.dtype):
                self._bounds[value] = bound
            elif not value.shape and not value.defined_by(ops.MayWrap):  # reading one would hide that it has wrapped
                if self.use_data:
                    self.readable_after.setdefault(value, self.positions.of[value])
                if value in self.readable_after:
                    self._bounds[value] = self._reading("signed", value)

    def _is_repeatable(self, op: Op) -> bool:
        if not isinstance(op, _REPEATABLE) or op.result.dtype.kind != "int":
            return False
        if isinstance(op, ops.Trunc) and op.grid_axis is not None:
            return False  # one bound for all programs is better than a check in each
        return all(operand in self.readable_after for operand in op.operands)

    def _from_operands(self, op: Op) -> Bound | None:
        """The bound on the result of an op without regions, if its operands tell more than its own value would."""
        result = op.result
        if result.dtype is I1:
            return Bound.of(1)
        if isinstance(op, ops.Trunc) and op.grid_axis is not None:
            return self.of(self._grid[op.grid_axis])
        if isinstance(op, ops.Iota):
            return Bound.of(result.static_shape[0] - 1)
        if isinstance(op, (ops.View, ops.SExt, ops.Trunc)):
            return self.of(op.source)
        if result in self.readable_after and not isinstance(op, ops.MayWrap):
            return None
        if isinstance(op, _BETTER_READ_THAN_BOUNDED) and self.use_data and not result.shape:
            return None
        if isinstance(op, ops.IntegerBinary):
            return self._binary(op)
        if isinstance(op, ops.ZExt):
            return Bound.of_type(op.source.dtype) * 2
        if isinstance(op, ops.Select):
            return self.of(op.if_true).at_least(self.of(op.if_false))
        return None

    def _binary(self, op: ops.IntegerBinary) -> Bound | None:
        left, right, dtype = self.of(op.left), self.of(op.right), op.result.dtype
        number, is_readable = op.right.constant, op.right in self.readable_after
        power_of_two: int | None = None if number is None else 1 << (number % dtype.bits)  # for a shift
        match op:
            case ops.Add() | ops.Sub():
                return left + right
            case ops.Mul():
                return left * right
            case ops.SMin() | ops.SMax():
                return left.at_least(right)
            case ops.Shl() if power_of_two:
                return left * power_of_two
            case ops.AShr():  # it rounds away from zero if the operand is negative
                return left * (1 / power_of_two) + 1 if power_of_two else left
            case ops.LShr() if power_of_two:
                return Bound.of_type(dtype) * (2 / power_of_two)
            case ops.SDiv():  # dividing by zero gives -1
                return (left / self._reading("signed", op.right).at_least(1) if is_readable else left) + 1
            case ops.SRem():  # the remainder by zero is the dividend
                return left.at_most(self._reading("modulus", op.right)) if is_readable else left
            case ops.URem() if (number or 0) > 0:
                return right
            case ops.UDiv() if (number or 0) > 0:
                return Bound.of_type(dtype) * (2 / int(number))
            case ops.And() | ops.UMin() if is_readable and (number is None or number >= 0):
                return self._reading("unsigned", op.right).at_most(left.at_least(right) * 2)
            case ops.And() | ops.Or() | ops.Xor():  # the result has no more significant bits than the longer operand
                return left.at_least(right) * 2
        return None

    def _bound_induction_variables(self, loop: ops.For) -> None:
        """Bounds the counter, and each carried scalar that changes by a bounded amount in every iteration."""
        bounds = {loop.counter: self.of(loop.start).at_least(self.of(loop.stop))}
        handed_on = zip(loop.inits, loop.carried, loop.body.yields, loop.results, strict=True)
        for init, carried, yielded, result in handed_on:
            is_integer_scalar = not carried.shape and carried.dtype.kind == "int"
            if is_integer_scalar and (increment := self._distance(carried, yielded, loop)):
                bounds[carried] = bounds[result] = self.of(init) + self._trip_count(loop) * increment
        self._bounds.update(bounds)

    def _trip_count(self, loop: ops.For) -> Bound:
        distance = self.of(loop.start) + self.of(loop.stop)
        if loop.step in self.readable_after:
            return distance / self._reading("signed", loop.step).at_least(1) + 1
        return distance + 1

    def _is_before(self, value: Value, loop: Op) -> bool:
        return self.positions.of[value] < self.positions.of[loop]

    def _distance(self, old: Value, new: Value, loop: Op) -> Bound | None:
        """How far `new` can be from `old`, if all that lies between them adds amounts that are known before `loop`."""
        distance = Bound.of(0)
        while new is not old:
            op = new.op
            if isinstance(op, ops.For):
                position = op.results.index(new)
                increment = self._distance(op.carried[position], op.body.yields[position], loop)
                if increment is None or not all(self._is_before(bound, loop) for bound in op.bounds):
                    return None
                new, amount = op.inits[position], self._trip_count(op) * increment
            elif isinstance(op, (ops.Add, ops.Sub)):
                new, addend = op.left, op.right
                if isinstance(op, ops.Add) and self._is_before(new, loop):
                    new, addend = addend, new
                if not self._is_before(addend, loop):
                    return None
                amount = self.of(addend)
            else:
                return None
            distance += amount
        return distance

    def _bound_while_counter(self, loop: ops.While) -> None:
        """Recognises `while i < stop: ...; i += step`, and its mirror image that counts down.

        A step in the wrong direction is read as a huge unsigned one, so it fails every check.
        """
        comparison = loop.test.yields[0].defined_by(ops.ICmp)
        if not comparison or not comparison.predicate.startswith("s") or not loop.passes_on_unchanged:
            return
        counter, stop = comparison.left, comparison.right
        if counter not in loop.test.args or not self._is_before(stop, loop):
            return
        position, counts_up = loop.test.args.index(counter), comparison.predicate in ("slt", "sle")
        update = loop.body.yields[position].op
        if not isinstance(update, ops.Binary) or not isinstance(update, ops.Add if counts_up else ops.Sub):
            return
        step = update.right
        if update.left is loop.body.args[position] and step in self.readable_after and self._is_before(step, loop):
            bound = self.of(loop.inits[position]).at_least(self.of(stop) + self._reading("unsigned", step))
            self._bounds.update(dict.fromkeys([counter, loop.body.args[position], loop.results[position]], bound))


def _is_useful(bound: Bound, dtype: DType) -> bool:
    """Whether there is a fair hope that a bound is tighter than the type's.

    For a loaded i32, `row // 16 * stride` has a bound that fits if the stride is 1, but a real stride would fail it.
    """
    largest = Bound.of_type(dtype).optimistic
    if bound.of_any_value and not bound.is_constant:
        return dtype.bits == 64 and bound.typical < largest
    return bound.optimistic < largest or dtype is I1
