import itertools
import math

import numpy as np
import pytest

from tritonrv.compiler.analysis.dependence import is_one_to_one
from tritonrv.compiler.analysis.expressions import Quotient, Var
from tritonrv.compiler.analysis.tile_graph import TileGraph
from tritonrv.compiler.ir.nodes import Block, Kernel
from tritonrv.errors import Location

SHAPES = [(24,), (2, 12), (6, 4), (2, 3, 4), (4, 1, 6), (1, 8, 3, 1)]


def evaluate(form, values):
    def atom(each):
        return evaluate(each.dividend, values) // each.divisor if isinstance(each, Quotient) else values[each]

    return sum(factor * math.prod(map(atom, monomial)) for monomial, factor in form.terms.items())


@pytest.fixture
def views():
    return TileGraph(Kernel("empty", Block(), Location("none.py", 1)))


@pytest.mark.parametrize(("shape", "new_shape"), list(itertools.product(SHAPES, repeat=2)))
def test_a_reshape_finds_the_same_element_as_numpy(views, shape, new_shape):
    index = views.identity(shape)
    moved = views.reshape(index, shape, new_shape)
    for flat, point in enumerate(np.ndindex(shape)):
        values = {position.variable: at for position, at in zip(index, point, strict=True)}
        assert tuple(evaluate(form, values) for form in moved) == np.unravel_index(flat, new_shape)


def test_flattening_again_cancels_the_quotients(views):
    flat = views.identity((24,))
    assert views.reshape(views.reshape(flat, (24,), (2, 3, 4)), (2, 3, 4), (24,)) == flat


def test_forms_are_polynomials_with_bounds_and_slopes():
    i, j = Var(8), Var(4)
    form = i.expr * 16 - j.expr + 5
    assert (form.bounds, form.coefficient(i), form.coefficient(j)) == ((2, 117), 16, -1)
    assert form + j.expr is i.expr * 16 + 5
    assert (form * j.expr).coefficient(i) is None


@pytest.mark.parametrize(("row", "expected"), [(16, True), (-16, True), (12, False), (0, False)])
def test_rows_that_overlap_are_not_one_to_one(row, expected):
    i, j = Var(8), Var(4)
    assert is_one_to_one(i.expr * row + j.expr * 4, frozenset([i, j]), 4) is expected
