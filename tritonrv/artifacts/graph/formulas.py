"""Integers that depend on a model's run-time sizes, such as a grid's length. Python and C both work them out."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Size:
    """A number that the caller gives, from `least` to `most`."""

    name: str  # of its parameter in C
    least: int
    most: int
    meaning: str  # such as "axis 0 of `x`"


@dataclass(frozen=True)
class Operation:
    operator: str  # a key of `_OPERATORS`
    left: "Formula"
    right: "Formula"


Formula = int | Size | Operation


class _Operator(NamedTuple):
    in_python: Callable[[int, int], int]
    in_c: str


# Division rounds down, as Python's does. A comparison gives 0 or 1, so "min" and "max" serve as "and" and "or".
_OPERATORS = {
    "+": _Operator(operator.add, "({} + {})"),
    "*": _Operator(operator.mul, "({} * {})"),
    "//": _Operator(lambda left, right: left // right if right else 0, "floor_divide({}, {})"),
    "min": _Operator(min, "least({}, {})"),
    "max": _Operator(max, "greatest({}, {})"),
    "==": _Operator(operator.eq, "(i64)({} == {})"),
    "<": _Operator(operator.lt, "(i64)({} < {})"),
}


def apply(name: str, left: Formula, right: Formula) -> Formula:
    """Return the operation, or its result if both operands are constants."""
    if isinstance(left, int) and isinstance(right, int):
        return int(_OPERATORS[name].in_python(left, right))
    return Operation(name, left, right)


def evaluate(formula: Formula, sizes: Mapping[Size, int]) -> int:
    if isinstance(formula, Operation):
        left, right = evaluate(formula.left, sizes), evaluate(formula.right, sizes)
        return int(_OPERATORS[formula.operator].in_python(left, right))
    return sizes[formula] if isinstance(formula, Size) else formula


def bounds(formula: Formula) -> tuple[int, int]:
    """Return two numbers between which the formula lies for all sizes. It need not reach them."""
    if isinstance(formula, Size):
        return formula.least, formula.most
    if isinstance(formula, int):
        return formula, formula
    if formula.operator in ("==", "<"):
        return 0, 1
    lefts, rights = bounds(formula.left), bounds(formula.right)
    if formula.operator == "//" and rights[0] <= 0 <= rights[1]:
        largest = max(map(abs, lefts))
        return -largest, largest
    # Every other operator is monotonic in each operand, so its extremes lie at the corners.
    corners = [_OPERATORS[formula.operator].in_python(left, right) for left in lefts for right in rights]
    return min(corners), max(corners)


def in_c(formula: Formula, sizes: list[Size]) -> str:
    """Return a C expression of type i64. It reads the sizes from an array `sizes`, which has this order."""
    if isinstance(formula, Operation):
        return _OPERATORS[formula.operator].in_c.format(in_c(formula.left, sizes), in_c(formula.right, sizes))
    return f"sizes[{sizes.index(formula)}]" if isinstance(formula, Size) else f"{formula}ll"
