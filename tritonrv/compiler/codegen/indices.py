"""Computes index expressions and conditions as scalar arithmetic, for the first lane of the current strip."""

import itertools
import math
from collections.abc import Iterable

from tritonrv.compiler.analysis.expressions import Atom, Clamped, Expr, Opaque, Quotient, Var
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen.position import Part
from tritonrv.compiler.codegen.scope import Request, Scope
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I64


def index_value(scope: Scope, expr: Expr, row: int = 0) -> Value:
    """The expression's value as an i64.

    Terms are added from the outermost loop inwards, so that the partial sums leave the loops that they don't depend on.
    The strip's position is the last variable. Then comes the constant, where it can become an access's offset.
    """
    b, lane = scope.b, scope.position.lane
    coefficients: dict[tuple[Value, ...], int] = {}  # of each product of values, whose innermost factor comes last
    for monomial, coefficient in expr.terms.items():
        for factors in itertools.product(*(_addends(scope, atom, row) for atom in monomial)):
            product = tuple(sorted((factor for factor in factors if factor.constant is None), key=b.depth))
            scale = math.prod(factor.constant for factor in factors if factor.constant is not None)
            coefficients[product] = coefficients.get(product, 0) + coefficient * scale
    strip_position = scope.position.counters[lane] if lane and lane in expr.variables else None

    def lateness(product: tuple[Value, ...]) -> tuple[float, bool]:
        return b.depth(product[-1]) if product else math.inf, strip_position in product

    total = b.i64(0)
    for product in sorted(coefficients, key=lateness):
        term = b.i64(abs(coefficients[product]))
        for factor in product:
            term = b.apply("mul", term, factor)
        total = b.apply("add" if coefficients[product] > 0 else "sub", total, term)
    return total


def all_hold(scope: Scope, conditions: Iterable[Condition], row: int = 0) -> Value:
    """Each is tested by its expression, from which a counter may have cancelled out that its `source` still needs."""
    b = scope.b
    result = b.true()
    for condition in conditions:
        result = b.apply("and", result, b.compare("sge", index_value(scope, condition.expr, row), b.i64(0)))
    return result


def opaque_inputs(scope: Scope, expr: Expr, row: int) -> list[Request]:
    """The elements that `index_value` will ask for."""
    opaque = [atom for atom in expr.atoms() if isinstance(atom, Opaque)]
    return [scope.request(Element(atom.value, atom.index), Part(row, is_scalar=True)) for atom in opaque]


def _addends(scope: Scope, atom: Atom, row: int) -> list[Value]:
    """Values whose sum is the atom. A constant is kept apart, so that unrolled steps and rows share the rest."""
    b = scope.b
    if isinstance(atom, Opaque):
        value = b.resize(scope.value(Element(atom.value, atom.index), Part(row, is_scalar=True)), I64)
        if isinstance(atom, Clamped):
            value = b.apply("smax", b.apply("smin", value, b.i64(atom.high)), b.i64(atom.low))
        return [value]
    if isinstance(atom, Quotient):
        return [b.apply("udiv", index_value(scope, atom.dividend, row), b.i64(atom.divisor))]
    assert isinstance(atom, Var)
    counter = scope.position.counters[atom]
    offset = counter.defined_by(ops.Add)
    addends = [offset.left, offset.right] if offset and offset.right.constant is not None else [counter]
    if atom is scope.position.lane and scope.position.strip_origin:
        addends.append(scope.position.strip_origin)
    if atom is scope.position.row_variable:
        addends.append(b.i64(row))
    return addends
