"""The least and the greatest value of an integer that is data, from the types and constants that it is made of.

(word >> shift & 15) - 8    is from -8 to 7
"""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import DType
from tritonrv.compiler.recursion import Recursive, solve

Interval = tuple[int, int]  # read as signed, with both ends included


class Intervals:
    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}

    def of(self, value: Value) -> Interval:
        return solve(value, _interval, self._known)

    def fits(self, value: Value, dtype: DType) -> bool:
        return _is_within(self.of(value), _whole(dtype))


def _whole(dtype: DType) -> Interval:
    return -(1 << (dtype.bits - 1)), (1 << (dtype.bits - 1)) - 1


def _is_within(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _interval(value: Value) -> Recursive[Value, Interval]:
    op, whole = value.op, _whole(value.dtype)
    if value.constant is not None and value.dtype.bits > 1:
        return value.constant, value.constant
    if isinstance(op, ops.Select):
        sides = yield [op.if_true, op.if_false]
        return min(low for low, _ in sides), max(high for _, high in sides)
    if not isinstance(op, (ops.View, ops.SExt, ops.ZExt, ops.Trunc, ops.IntegerBinary)):
        return whole
    found = _of_op(op, (yield op.operands))
    return found if found and _is_within(found, whole) else whole  # otherwise it may wrap


def _of_op(op: ops.View | ops.Cast | ops.IntegerBinary, operands: list[Interval]) -> Interval | None:
    (low, high), (right_low, right_high) = operands[0], operands[-1]
    unsigned = (low, high) if low >= 0 else (0, (1 << op.operands[0].dtype.bits) - 1)
    match op:
        case ops.View() | ops.SExt() | ops.Trunc():
            return low, high
        case ops.ZExt():
            return unsigned
        case ops.Add():
            return low + right_low, high + right_high
        case ops.Sub():
            return low - right_high, high - right_low
        case ops.Mul():
            corners = [first * second for first in (low, high) for second in (right_low, right_high)]
            return min(corners), max(corners)
        case ops.And() if max(low, right_low) >= 0:
            return 0, min(most for least, most in operands if least >= 0)
        case ops.AShr() | ops.LShr():
            low, high = (low, high) if isinstance(op, ops.AShr) else unsigned
            shift = right_low if right_low >= 0 and right_high < op.result.dtype.bits else 0
            return min(low >> shift, 0), max(high >> shift, 0)
    return None
