"""The run-time sizes of a model, and torch's symbolic expressions as formulas in them."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from tritonrv.artifacts.export.names import parameter_names
from tritonrv.artifacts.graph.formulas import Formula, Size, apply, evaluate
from tritonrv.artifacts.graph.graph import Condition
from tritonrv.errors import Error


def _negated(formula: Formula) -> Formula:
    return apply("*", formula, -1)


def _remainder(dividend: Formula, divisor: Formula) -> Formula:
    return apply("+", dividend, _negated(apply("*", apply("//", dividend, divisor), divisor)))


def _power(base: Formula, power: Formula) -> Formula | None:
    return reduce(partial(apply, "*"), [base] * power) if isinstance(power, int) and power > 0 else None


# These two go by the name of sympy's class. The first has the operations that take any number of operands.
_CHAINED = {"Add": "+", "Mul": "*", "Min": "min", "Max": "max", "And": "min", "Or": "max"}
_OTHERS: dict[str, Callable[..., Formula | None]] = {
    "FloorDiv": partial(apply, "//"),
    "CleanDiv": partial(apply, "//"),
    "Mod": _remainder,
    "PythonMod": _remainder,
    "Pow": _power,
    "PowByNatural": _power,
    "Identity": lambda operand: operand,
    "Not": lambda operand: apply("==", operand, 0),
    "Equality": partial(apply, "=="),
    "Unequality": lambda left, right: apply("==", apply("==", left, right), 0),
    "StrictLessThan": partial(apply, "<"),
    "StrictGreaterThan": lambda more, less: apply("<", less, more),
    "LessThan": lambda less, more: apply("<", less, apply("+", more, 1)),
    "GreaterThan": lambda more, less: apply("<", less, apply("+", more, 1)),
}
_MOST_SAMPLES = 4096
_FINEST_FRACTION = 1024


class _Printer(StrPrinter):  # type: ignore[misc]
    """Writes an expression as Python would."""

    def _print_Relational(self, expr: Any) -> str:
        return f"{self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)}"

    def _print_Mod(self, expr: Any) -> str:
        return " % ".join(self.parenthesize(each, PRECEDENCE["Mul"]) for each in expr.args)

    _print_PythonMod = _print_Mod


class Sizes:
    def __init__(self, ranges: dict[Any, Any]) -> None:
        """`ranges` are an exported program's `range_constraints`."""
        self._ranges = ranges
        self._symbols: dict[Any, Formula] = {}
        self._in_names: dict[Any, Any] = {}  # each symbol as an expression in the name of its size
        self.all: list[Size] = []
        self.conditions: list[Condition] = []

    def declare(self, length: Any, name: str, meaning: str, is_length: bool) -> Size | None:
        """If the length has a symbol that is not known yet, make it a size, and return that. A length is never 0."""
        expr = _expression(length)
        unknown = [symbol for symbol in expr.free_symbols if symbol not in self._symbols]
        if not unknown:
            return None
        symbol, limits = unknown[0], self._ranges.get(expr)
        if limits is None or not limits.upper.is_Integer:
            raise Error(f"{meaning} has no upper bound, so its memory can't be planned. Give its Dim a `max`.")
        step, rest = int(expr.coeff(symbol)), int(expr.subs(symbol, 0))  # a derived Dim is linear in its root
        (name,) = parameter_names([name], [each.name for each in self.all])
        size = Size(name, int(max(limits.lower, 1 if is_length else 0)), int(limits.upper), meaning)
        self.all.append(size)
        self._symbols[symbol] = size if expr is symbol else apply("//", apply("+", size, -rest), step)
        self._in_names[symbol] = (sympy.Symbol(name, integer=True) - rest) / step
        if step != 1:
            self.conditions.append(
                Condition(apply("==", self.formula(expr), size), f"{name} % {step} == {rest % step}")
            )
        return size

    def require(self, relation: Any) -> None:
        """Have the caller's sizes checked against one of the program's own rules."""
        expr = _expression(relation)
        condition = Condition(self.formula(expr), self.text(expr))
        if condition not in self.conditions and not self._holds_throughout(condition.holds, exhaustively=True):
            self.conditions.append(condition)

    def seems_to_hold(self, relation: Any) -> bool:
        """Whether it holds for all legal sizes, or for a sample of them if they are many."""
        return self._holds_throughout(self.formula(relation), exhaustively=False)

    def formula(self, value: Any) -> Formula:
        expr = _expression(value)
        if expr.is_Integer or expr in (sympy.true, sympy.false):
            return int(expr) if expr.is_Integer else int(bool(expr))
        if expr in self._symbols:
            return self._symbols[expr]
        kind = type(expr).__name__
        if expr.is_Relational:
            expr = _with_whole_coefficients(expr)
        if kind in ("floor", "ceiling", "FloorToInt", "CeilToInt", "TruncToInt"):  # No size is negative.
            return self._rounded(expr.args[0], up=kind.lower().startswith("ceil"))
        operands = [self.formula(each) for each in expr.args]
        if kind in _CHAINED:
            return reduce(partial(apply, _CHAINED[kind]), operands)
        if kind in _OTHERS and (formula := _OTHERS[kind](*operands)) is not None:
            return formula
        raise Error(f"the model has a size of {self.text(expr)}, which can't be worked out with integers in C")

    def text(self, value: Any) -> str:
        """The expression, with the names that the sizes have in C."""
        return str(_Printer().doprint(_expression(value).xreplace(self._in_names)))

    def _rounded(self, quotient: Any, up: bool) -> Formula:
        quotient = _without_floats(quotient)
        is_division = type(quotient).__name__ == "IntTrueDiv"
        dividend, divisor = map(
            self.formula, quotient.args if is_division else sympy.together(quotient).as_numer_denom()
        )
        return _negated(apply("//", _negated(dividend), divisor)) if up else apply("//", dividend, divisor)

    def _holds_throughout(self, holds: Formula, exhaustively: bool) -> bool:
        """Whether it holds for all legal sizes. If there are too many, the answer is from a sample, or else is no."""
        if isinstance(holds, int):
            return bool(holds)
        if exhaustively and math.prod(size.most - size.least + 1 for size in self.all) > _MOST_SAMPLES:
            return False
        legal = (sizes for sizes in self._samples() if all(evaluate(each.holds, sizes) for each in self.conditions))
        return all(evaluate(holds, sizes) for sizes in legal)

    def _samples(self) -> Iterator[dict[Size, int]]:
        """Evenly spread, and with each end of each range. They are all the sizes if those are few."""
        are_few = math.prod(size.most - size.least + 1 for size in self.all) <= _MOST_SAMPLES
        count = _MOST_SAMPLES if are_few else max(int(_MOST_SAMPLES ** (1 / len(self.all))), 2)
        axes = [np.unique(np.linspace(size.least, size.most, count).round().astype(int)).tolist() for size in self.all]
        return (dict(zip(self.all, values, strict=True)) for values in itertools.product(*axes))


def _without_floats(expr: Any) -> Any:
    """A float such as 1.5 becomes a fraction. Products with any other may be rounded, so it is left to be refused."""
    expr = expr.replace(lambda each: type(each).__name__ == "ToFloat", lambda each: each.args[0])
    fractions = {each: sympy.Rational(each) for each in expr.atoms(sympy.Float)}
    return expr.xreplace({each: exact for each, exact in fractions.items() if exact.q <= _FINEST_FRACTION})


def _with_whole_coefficients(relation: Any) -> Any:
    """Multiply both sides by one factor, so that `0.5 * a < b` becomes `a < 2 * b`."""
    sides = [_without_floats(side) for side in relation.args]
    terms = [term for side in sides for term in sympy.Add.make_args(side)]
    factor = math.lcm(*(term.as_coeff_Mul(rational=True)[0].q for term in terms))
    return relation.func(*(side * factor for side in sides), evaluate=False)


def _expression(value: Any) -> Any:
    """A number, one of torch's symbolic numbers or an expression, as sympy has it."""
    return value.node.expr if hasattr(value, "node") else sympy.sympify(value)
