"""Finds where a program's tile lies in the whole result, along each axis.

The *origin* is the part of an index that moves with the program. In `64 * pid_m + i` it is `64 * pid_m`, however the
kernel computes `pid_m`. That is why grouped and persistent orders need no patterns of their own.

Any choice of origin is sound, since `reindexing.py` subtracts what is added here. A poor one only fails to cancel the
program's scalars, and then keeps tiles from being joined.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Monomial, Opaque, Var
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Axis, Product
from tritonrv.compiler.contraction.trial import Trial
from tritonrv.compiler.ir.nodes import Value


def with_origins(product: Product, per_program: Collection[Value]) -> list[Axis]:
    """The product's axes. Raises `Refusal` if some part of it can't be reindexed."""
    trial = Trial(product)
    left, right = (
        [expr for term in product.terms for reindexer, _ in trial.factor(term, axis) for expr in reindexer.substituted]
        for axis in (ROWS, COLUMNS)
    )
    everywhere = left + right + [expr for reindexer in trial.outside_terms() for expr in reindexer.substituted]
    per_iteration = {value for loop in product.loops for value in loop.inside}
    moves = partial(_moves, per_program=per_program, per_iteration=per_iteration)
    return [
        Axis(axis.var, _origin(axis.var, everywhere, moves) if axis.var.extent > 1 else _row(left, right, moves))
        for axis in product.axes
    ]


def _origin(var: Var, exprs: Sequence[Expr], moves: Callable[[Monomial], bool]) -> Expr:
    """The terms that go with `var` in each of the kernel's index expressions that moves with the program at all."""
    common: set[tuple[Monomial, int]] | None = None
    for expr in exprs:
        stride = expr.derivative(var)
        if stride is None or len(stride.terms) != 1:
            continue
        _, fixed = expr.split(expr.variables)
        moving = {term for term in _divided_by(fixed, stride).items() if moves(term[0])}
        if moving:
            common = moving if common is None else common & moving
    return Expr(dict(sorted(common))) if common else ZERO


def _row(left: Sequence[Expr], right: Sequence[Expr], moves: Callable[[Monomial], bool]) -> Expr:
    """For programs that each multiply one row by a matrix: a scalar that picks the row, and not the matrix.

    `left` and `right` are the index expressions of the two operands.
    """
    in_right = {atom for expr in right for atom in expr.atoms()}
    for atom in (atom for expr in left for atom in expr.atoms()):
        if moves((atom,)) and atom.low >= 0 and atom not in in_right:
            return atom.expr
    return ZERO


def _divided_by(expr: Expr, stride: Expr) -> dict[Monomial, int]:
    """The quotients of those terms that are multiples of the stride, which is a single term."""
    ((factors, scale),) = stride.terms.items()
    quotients = {}
    for monomial, number in expr.terms.items():
        rest = list(monomial)
        for factor in factors:
            if factor in rest:
                rest.remove(factor)
        if len(rest) + len(factors) == len(monomial) and number % scale == 0:
            quotients[tuple(rest)] = number // scale
    return quotients


def _moves(monomial: Monomial, per_program: Collection[Value], per_iteration: Collection[Value]) -> bool:
    """Whether it is a product of integer scalars of which at least one is the program's own.

    None may come from inside the product's loops, since an origin is computed ahead of them.
    """
    scalars = [atom.value for atom in monomial if isinstance(atom, Opaque) and not atom.value.shape]
    are_integers = len(scalars) == len(monomial) and all(scalar.dtype.kind == "int" for scalar in scalars)
    is_known_ahead = not any(scalar in per_iteration for scalar in scalars)
    return are_integers and is_known_ahead and any(scalar in per_program for scalar in scalars)
