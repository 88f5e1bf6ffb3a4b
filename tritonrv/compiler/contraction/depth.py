"""Finds how many steps a term takes along K.

The kernel takes whole blocks, and masks off what lies past the end. Those steps are left out if they only add zeros,
so that a ragged K needs no masks, and a long block costs nothing.
"""

from dataclasses import replace
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import Expr, Opaque
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder
from tritonrv.compiler.contraction.product import Loop, Product, Term
from tritonrv.compiler.contraction.reindexing import Coordinates, Reindexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter import apply_to_numbers
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I64, Type
from tritonrv.compiler.numerics.number import Num
from tritonrv.compiler.recursion import Recursive, solve


class Depth(NamedTuple):
    steps: Num  # of `Term.period` elements each
    known: tuple[Condition, ...]  # These hold at every element of those steps.
    skips_zeros: Num  # whether any were left out


def find_depth(b: ProductBuilder, product: Product, term: Term, outside: Coordinates) -> Depth:
    """`outside` has the iterations of the recurrences round the term."""
    iterations = iterations_of(b, product, term.loop, outside) if term.loop else b.number(1)
    elements = as_written = iterations * term.depth.extent
    ends = _ends_of_k(b, product, term, outside)
    for end in ends.values():
        elements = elements.min(b.number(b.integer(end)))
    steps = (elements.max(0) + (term.period - 1)) >> (term.period.bit_length() - 1)
    known = tuple(ends) if term.period == 1 else ()  # a longer step may reach past the end
    return Depth(steps, known, elements < as_written)


def iterations_of(b: ProductBuilder, product: Product, loop: Loop, outside: Coordinates) -> Num:
    reindexer = Reindexer(b, product, outside)
    start, stop, step = (b.number(b.resize(reindexer.value(Element(bound)), I64)) for bound in loop.op.bounds)
    return ((stop - start).max(0) + step - 1).apply("udiv", step)


def _ends_of_k(b: ProductBuilder, product: Product, term: Term, outside: Coordinates) -> dict[Condition, Expr]:
    """Each condition of the form `k < end` beyond which the products are zero, with its end."""
    indexer, axes = product.indexer, {axis.var for axis in product.axes}
    k = Computed(Value(Type(I64)), 0, LARGEST_I64_INDEX).expr
    reindexer = Reindexer(b.apart(), product, replace(outside, term=term, depth=k))
    iterations = {atom for iteration in outside.iterations.values() for atom in iteration.atoms()}
    ends = {}
    for guard in indexer.guards_under(term.factors):
        are_zero = [_value_outside(guard, factor, indexer) == 0 for factor in term.factors]
        adds_zeros = all(are_zero) if term.dtype.is_float else any(are_zero)  # zero times infinity is not zero
        if adds_zeros and not guard.expr.variables & axes:
            end = reindexer.substitute(guard.expr) + k + 1
            if all(isinstance(atom, Opaque) or atom in iterations for atom in end.atoms()):
                ends[guard] = end
    return ends


def _value_outside(guard: Condition, factor: Element, indexer: Indexer) -> float | None:
    """The constant that the factor is wherever the guard fails, if it is one."""

    def number_of(element: Element) -> Recursive[Element, float | None]:
        op = element.value.op
        if element.value.constant is not None or not op or not element.value.shape:
            constant: float | None = element.value.constant
            return constant
        if isinstance(op, (ops.Load, ops.Select)) and guard in indexer.guards(op, element.at):
            (masked_off,) = yield [element_of(op.other if isinstance(op, ops.Load) else op.if_false, element.at)]
            return masked_off
        if not isinstance(op, (ops.View, ops.Elementwise)) or op.regions or isinstance(op, (ops.AddPtr, ops.Lookup)):
            return None
        operands = yield indexer.inputs(op, element.at)
        numbers = [operand for operand in operands if operand is not None]
        if len(numbers) < len(operands):
            return None
        return numbers[0] if isinstance(op, ops.View) else apply_to_numbers(op, numbers)

    return solve(factor, number_of, {})
