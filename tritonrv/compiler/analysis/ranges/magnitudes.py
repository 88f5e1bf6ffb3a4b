"""A value-range analysis: bounds the magnitude of every integer in a kernel.

A bound is that of the op's result before it wraps. Wrapping never makes an integer larger in magnitude, so the bound
also holds for the wrapped value, whatever happened to its operands. If it fits the type, the op did not wrap.
"""

from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.ranges.bounds import Bound
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.ops import INTEGER_BINARY, VIEWS
from tritonrv.compiler.ir.types import I1, DType

# Scalar ops that have no effect and can't trap, so that a check may compute them again at an earlier point.
REPEATABLE = INTEGER_BINARY | {"const", "grid_size", "sext", "zext", "trunc", "icmp", "select"}
MAY_WRAP = frozenset({"add", "sub", "mul", "shl", "trunc"})
# A negative operand makes the results of these huge, and a magnitude can't rule one out.
_READS_UNSIGNED = frozenset({"udiv", "urem", "lshr", "zext", "umin", "umax", "umulhi", "smulhi"})


class Magnitudes:
    """The bounds of one kernel, once its grid is a loop.

    A scalar is *fixed* if a check can read its very value: it is an argument, or is computed from arguments alone.
    With `use_data`, any scalar that has no better bound is fixed too, from the point where the kernel obtains it.
    """

    def __init__(self, kernel: Kernel, positions: Positions, use_data: bool) -> None:
        self.positions, self.use_data = positions, use_data
        self.fixed: dict[Value, int] = {param: -1 for param in kernel.params if param.dtype.kind == "int"}
        self._bounds = {param: self._reading("signed", param) for param in self.fixed}
        self._grid = {op.attrs["axis"]: op.result for op in kernel.body.walk() if op.name == "grid_size"}
        for op in kernel.body.walk():
            self._visit(op)

    def of(self, value: Value) -> Bound:
        """The bound on any integer, scalar or tile."""
        return self._bounds.get(value) or Bound.of_type(value.dtype)

    def _reading(self, kind: str, scalar: Value) -> Bound:
        if scalar.constant is None:
            return Bound.reading(kind, scalar, self.fixed[scalar])
        magnitude = scalar.constant % 2**scalar.dtype.bits if kind == "unsigned" else abs(scalar.constant)
        return Bound.of(float("inf") if kind == "modulus" and not magnitude else magnitude)

    def _visit(self, op: Op) -> None:
        if op.name in ("for", "while"):
            self._bounds.update(self._counters(op))
        if op.name in REPEATABLE and self._is_repeatable(op):
            self.fixed[op.result] = max((self.fixed[operand] for operand in op.operands), default=-1)
        for value in [*op.results, *(arg for region in op.regions for arg in region.args)]:
            if value.dtype.kind != "int" or value in self._bounds:
                continue
            bound = self._bound(op) if value.op and not op.regions else None
            if bound and _is_useful(bound, value.dtype):
                self._bounds[value] = bound
            elif not value.shape and not value.made_by(*MAY_WRAP):  # reading one of those would hide that it wrapped
                if self.use_data:
                    self.fixed.setdefault(value, self.positions.of[value])
                if value in self.fixed:
                    self._bounds[value] = self._reading("signed", value)

    def _is_repeatable(self, op: Op) -> bool:
        if "grid_axis" in op.attrs:
            return False  # one bound for all programs is better than a check in each
        return op.result.dtype.kind == "int" and all(operand in self.fixed for operand in op.operands)

    def _bound(self, op: Op) -> Bound | None:
        """The bound on the result of an op without regions, if its operands tell more than its own value would."""
        result = op.result
        if result.dtype is I1:
            return Bound.of(1)
        if "grid_axis" in op.attrs:
            return self.of(self._grid[op.attrs["grid_axis"]])
        if op.name == "iota":
            return Bound.of(result.static_shape[0] - 1)
        if op.name in VIEWS:
            return self.of(op.operands[0])
        if result in self.fixed and op.name not in {*MAY_WRAP, "sext"}:
            return None
        if op.name in _READS_UNSIGNED and self.use_data and not result.shape:
            return None
        if op.name in INTEGER_BINARY:
            return self._binary(op.name, *op.operands)
        if op.name in ("sext", "trunc"):
            return self.of(op.operands[0])
        if op.name == "zext":
            return Bound.of_type(op.operands[0].dtype) * 2
        if op.name == "select":
            return self.of(op.operands[1]).at_least(self.of(op.operands[2]))
        return None

    def _binary(self, name: str, left: Value, right: Value) -> Bound | None:
        first, second, bits = self.of(left), self.of(right), left.dtype.bits
        shift: int | None = None if right.constant is None else 2 ** (right.constant % bits)
        is_fixed = right in self.fixed
        match name:
            case "add" | "sub":
                return first + second
            case "mul":
                return first * second
            case "smin" | "smax":
                return first.at_least(second)
            case "shl" if shift:
                return first * shift
            case "ashr":
                return first * (1 / shift) + 1 if shift else first
            case "lshr" if shift:
                return Bound.of_type(left.dtype) * (2 / shift)
            case "sdiv":  # dividing by zero gives -1
                return (first / self._reading("signed", right).at_least(1) if is_fixed else first) + 1
            case "srem":  # the remainder by zero is the dividend
                return first.at_most(self._reading("modulus", right)) if is_fixed else first
            case "urem" if (right.constant or 0) > 0:
                return second
            case "udiv" if (right.constant or 0) > 0:
                return Bound.of_type(left.dtype) * (2 / int(right.constant))
            case "and" | "umin" if is_fixed and (right.constant or 0) >= 0:
                return self._reading("unsigned", right).at_most(first.at_least(second) * 2)
            case "and" | "or" | "xor":  # the result has no more significant bits than the longer operand
                return first.at_least(second) * 2
        return None

    def _counters(self, loop: Op) -> dict[Value, Bound]:
        """The bounds on a loop's counter, and on each scalar that it moves by the same amount in every iteration."""
        if loop.name == "while":
            return self._while_counter(loop)
        (body,), (start, stop, _, *inits) = loop.regions, loop.operands
        bounds = {body.args[0]: self.of(start).at_least(self.of(stop))}
        for init, arg, new, result in zip(inits, body.args[1:], body.yields, loop.results, strict=True):
            if not arg.shape and arg.dtype.kind == "int" and (move := self._move(arg, new, loop)):
                bounds[arg] = bounds[result] = self.of(init) + self._iterations(loop) * move
        return bounds

    def _iterations(self, loop: Op) -> Bound:
        start, stop, step = loop.operands[:3]
        distance = self.of(start) + self.of(stop)
        return (distance / self._reading("signed", step).at_least(1) if step in self.fixed else distance) + 1

    def _is_before(self, value: Value, loop: Op) -> bool:
        return self.positions.of[value] < self.positions.of[loop]

    def _move(self, old: Value, new: Value, loop: Op) -> Bound | None:
        """How far `new` can be from `old`, if all that lies between them adds amounts that are known before `loop`."""
        distance = Bound.of(0)
        while new is not old:
            op = new.made_by("add", "sub", "for")
            if op is None:
                return None
            if op.name == "for":
                position, (body,) = op.results.index(new), op.regions
                each = self._move(body.args[1 + position], body.yields[position], loop)
                if each is None or not all(self._is_before(bound, loop) for bound in op.operands[:3]):
                    return None
                new, amount = op.operands[3 + position], self._iterations(op) * each
            else:
                new, step = op.operands
                if op.name == "add" and self._is_before(new, loop):
                    new, step = step, new
                if not self._is_before(step, loop):
                    return None
                amount = self.of(step)
            distance += amount
        return distance

    def _while_counter(self, loop: Op) -> dict[Value, Bound]:
        """Recognises `while i < stop: ...; i += step`, and its mirror image.

        A step in the wrong direction is read as a huge one, so it fails every check.
        """
        head, body = loop.regions
        comparison = head.yields[0].made_by("icmp")
        if not comparison or comparison.attrs["predicate"][0] != "s" or head.yields[1:] != head.args:
            return {}
        counter, stop = comparison.operands
        if counter not in head.args or not self._is_before(stop, loop):
            return {}
        position = head.args.index(counter)
        update = body.yields[position].made_by("add" if comparison.attrs["predicate"][1] == "l" else "sub")
        if not update or update.operands[0] is not body.args[position]:
            return {}
        step = update.operands[1]
        if step not in self.fixed or not self._is_before(step, loop):
            return {}
        bound = self.of(loop.operands[position]).at_least(self.of(stop) + self._reading("unsigned", step))
        return dict.fromkeys([counter, body.args[position], loop.results[position]], bound)


def _is_useful(bound: Bound, dtype: DType) -> bool:
    """Whether there is a fair hope that a bound is tighter than the type's.

    For a loaded i32, `row // 16 * stride` has a bound that fits if the stride is 1, but a real stride would fail it.
    """
    largest = Bound.of_type(dtype).optimistic
    if bound.of_any_value and not bound.is_constant:
        return dtype.bits == 64 and bound.typical < largest
    return bound.optimistic < largest or dtype is I1
