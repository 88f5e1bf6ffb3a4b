"""Finds the operands that hold several neighbouring elements in one word, as they do with 4-bit weights.

    words = load(packed + k // 8 * n + j);  weights = words >> (k % 8 * 4) & 15

This operand has the *period* 8 along K. With `k = 8 * step + phase`, the division and the remainder go away. Any period
would be sound, since it only says in which order the elements are taken.
"""

from tritonrv.compiler.analysis.expressions import Atom, Opaque, Quotient, Var
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.strides import constant_divisor
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.ir import ops
from tritonrv.machine.product_costs import MAX_PERIOD


def period_along(var: Var, factor: Element, indexer: Indexer) -> int:
    """The least power of two by which an address of the factor divides `var`, if that is small. Otherwise 1."""
    addresses = [indexer.address(load, index) for load, index in indexer.lazy_ops([factor], ops.Load)]
    divisors = [_divisor(atom) for address in addresses for atom in address.atoms() if atom.variables == {var}]
    periods = [divisor for divisor in divisors if 1 < divisor <= MAX_PERIOD and divisor.bit_count() == 1]
    return min((period for period in periods if var.extent % period == 0), default=1)


def _divisor(atom: Atom) -> int:
    if isinstance(atom, Quotient):
        return atom.divisor
    division = atom.value.defined_by(ops.SDiv, ops.UDiv, ops.AShr, ops.LShr) if isinstance(atom, Opaque) else None
    return (constant_divisor(division) if division else None) or 1
