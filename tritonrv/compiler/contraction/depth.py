"""Finds how many steps a term takes along K.

The kernel takes whole blocks, and masks off what lies past the end. Those steps are left out if they only add zeros,
so that a ragged K needs no masks, and a long block costs nothing.
"""

from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import Expr, Opaque
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product, Term
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter import apply_to_numbers
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I64, Type
from tritonrv.compiler.numerics.number import Num
from tritonrv.compiler.recursion import Recursive, solve


class Depth(NamedTuple):
    steps: Num  # of `Term.period` elements each
    known: list[Condition]  # These hold at every element of those steps.


def find_depth(b: ProductBuilder, product: Product, term: Term) -> Depth:
    elements = _iterations(b, term) * term.depth.extent
    ends = _ends_of_k(product, term, b)
    for end in ends.values():
        elements = elements.min(Num(b, Reindexer(b, product, {}).integer(end)))
    steps = (elements.max(0) + (term.period - 1)) >> (term.period.bit_length() - 1)
    return Depth(steps, list(ends) if term.period == 1 else [])


def _iterations(b: ProductBuilder, term: Term) -> Num:
    if not term.loop:
        return b.number(1)
    start, stop, step = (b.number(b.resize(bound, I64)) for bound in term.loop.op.bounds)
    return ((stop - start).max(0) + step - 1).apply("udiv", step)


def _ends_of_k(product: Product, term: Term, b: ProductBuilder) -> dict[Condition, Expr]:
    """Each condition of the form `k < end` beyond which the products are zero, with its end."""
    indexer, axes = product.indexer, {axis.var for axis in product.axes}
    position = Computed(Value(Type(I64)), 0, 1 << 60).expr
    reindexer = Reindexer(b.apart(), product, {}, term, position)
    ends = {}
    for guard in indexer.guards_under(term.factors):
        if guard.expr.variables & axes:
            continue
        end = reindexer.substitute(guard.expr) + position + 1
        are_zero = [_value_outside(guard, term.factors[axis], indexer) == 0 for axis in (ROWS, COLUMNS)]
        adds_zeros = all(are_zero) if term.dtype.is_float else any(are_zero)  # zero times infinity is not zero
        if adds_zeros and all(isinstance(atom, Opaque) for atom in end.atoms()):
            ends[guard] = end
    return ends


def _value_outside(guard: Condition, factor: Element, indexer: Indexer) -> float | None:
    """The constant that the factor is wherever the guard fails, if it is one."""

    def number_of(element: Element) -> Recursive[Element, float | None]:
        op, number = element.value.op, element.value.constant
        if number is not None or not op or not element.value.shape:
            return number if number is None else float(number) if element.value.dtype.is_float else int(number)
        if isinstance(op, (ops.Load, ops.Select)) and guard in indexer.guards(op, element.at):
            (number,) = yield [element_of(op.other if isinstance(op, ops.Load) else op.if_false, element.at)]
            return number
        if not isinstance(op, (ops.View, ops.Elementwise)) or op.regions or isinstance(op, ops.AddPtr):
            return None
        operands = yield indexer.inputs(op, element.at)
        numbers = [operand for operand in operands if operand is not None]
        if len(numbers) < len(operands):
            return None
        return numbers[0] if isinstance(op, ops.View) else apply_to_numbers(op, numbers)

    return solve(factor, number_of, {})
