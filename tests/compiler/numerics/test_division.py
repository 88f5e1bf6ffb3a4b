"""Each form that `/` takes, and what the hot functions cost."""

import math

import numpy as np
import pytest
from compiler.numerics.contract import TARGETS
from measure_accuracy import TILE, expand, expand_function, run, samples, ulp_errors

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import F32, F64, Type

TARGET = TARGETS["c908x"]


def divide(builder, x, d):
    return builder.apply("math", x, d, function="div")


def usual_ops(block):
    """The names of the ops on tiles that run when no rare condition holds."""
    needed, names = set(block.yields), []
    for op in reversed(block.ops):
        if needed.intersection(op.results):
            is_rare = isinstance(op, ops.Select) and op.rare
            needed.update([op.condition, op.if_false] if is_rare else op.operands)
            is_free = isinstance(op, ops.Bitcast | ops.FNeg | ops.Broadcast)
            if op.result.shape == block.yields[0].shape and not is_free:
                names.append(op.name)
    return sorted(names)


@pytest.mark.parametrize("shape", [(), (4, 1)], ids=["scalar", "column"])
def test_a_shared_divisor_costs_one_multiply(shape):
    block = expand(lambda b, x, d: divide(b, x, b.broadcast(d, (4, 8))), [Type(F32, (4, 8)), Type(F32, shape)], TARGET)
    arrays = samples([F32, F32], 20_000)
    assert ulp_errors("div", arrays, run(block, arrays, F32), F32).max() <= 1.6
    assert usual_ops(block) == ["fmul", "select"]


@pytest.mark.parametrize("divisor", [3.0, -0.125, 0.0, -0.0, math.inf, math.nan, 2.0**127 * 1.875, 2.0**-140])
def test_a_constant_divisor(divisor):
    block = expand(lambda b, x: divide(b, x, b.const(divisor, F32)), [Type(F32, TILE)], TARGET)
    (x,) = samples([F32], 2000)
    assert ulp_errors("div", [x, np.full_like(x, divisor)], run(block, [x], F32), F32).max() <= 1.5


def test_f64_multiplies_only_by_an_exact_reciprocal():
    def by(divisor):
        return usual_ops(expand(lambda b, x: divide(b, x, b.const(divisor, F64)), [Type(F64, TILE)], TARGET))

    assert (by(8), by(3)) == (["fmul"], ["fdiv"])


def test_a_reciprocal_has_no_branch():
    block = expand(lambda b, d: divide(b, b.const(1, F32), d), [Type(F32, TILE)], TARGET)
    (d,) = samples([F32], 20_000)
    assert ulp_errors("div", [np.ones_like(d), d], run(block, [d], F32), F32).max() <= 0.6
    assert "select" not in usual_ops(block)


@pytest.mark.parametrize("shape", [(), TILE], ids=["scalar", "tile"])
def test_a_quotient_that_is_then_rounded_down_is_exact(shape):
    types = [Type(F32, TILE), Type(F32, shape)]
    block = expand(lambda b, x, d: b.apply("math", divide(b, x, d), function="floor"), types, TARGET)
    q, d = (grid.ravel() for grid in np.meshgrid(*[np.arange(1, 300, dtype=np.float32)] * 2))
    np.testing.assert_array_equal(run(block, [q * d, d], F32), q)


@pytest.mark.parametrize(("name", "limit"), [("exp", 17), ("exp2", 15), ("tanh", 25), ("div", 10), ("rsqrt", 9)])
def test_hot_functions_stay_short(name, limit):
    assert len(usual_ops(expand_function(name, F32, TARGET))) <= limit
