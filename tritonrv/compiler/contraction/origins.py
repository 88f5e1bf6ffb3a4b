"""Finds where a program's tile lies in the whole result, along each axis.

The *origin* is the part of an index that moves with the program. In `64 * pid_m + i` it is `64 * pid_m`, however the
kernel computes `pid_m`. That is why grouped and persistent orders need no patterns of their own.

Any choice of origin is sound, since `reindexing.py` subtracts what is added here. A poor one only fails to cancel the
program's scalars, and then keeps tiles from being joined.
"""

from collections.abc import Collection, Sequence

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Monomial, Opaque, Var
from tritonrv.compiler.ir.nodes import Value


def find_origin(var: Var, exprs: Sequence[Expr], per_program: Collection[Value]) -> Expr:
    """The terms that go with `var` in each of the kernel's index expressions that moves with the program at all."""
    common: set[tuple[Monomial, int]] | None = None
    for expr in exprs:
        stride = expr.derivative(var)
        if stride is None or len(stride.terms) != 1:
            continue
        terms = _divided_by(expr.split(expr.variables)[1], stride)
        moving = {(monomial, number) for monomial, number in terms.items() if _moves(monomial, per_program)}
        if moving:
            common = moving if common is None else common & moving
    return Expr(dict(sorted(common))) if common else ZERO


def find_row_counter(left: Sequence[Expr], right: Sequence[Expr], per_program: Collection[Value]) -> Expr:
    """For programs that each multiply one row by a matrix: a scalar that picks the row, and not the matrix.

    `left` and `right` are the index expressions of the two operands.
    """
    in_right = {atom for expr in right for atom in expr.atoms()}
    for atom in (atom for expr in left for atom in expr.atoms()):
        if _moves((atom,), per_program) and atom.low >= 0 and atom not in in_right:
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


def _moves(monomial: Monomial, per_program: Collection[Value]) -> bool:
    """Whether it is a product of scalars that are known before the loop along K, and one of them is the program's."""
    scalars = [atom.value for atom in monomial if isinstance(atom, Opaque) and not atom.value.shape]
    return len(scalars) == len(monomial) and any(scalar in per_program for scalar in scalars)
