"""Which values are proved never to be positive, and that the proof copes with long chains of ops."""

import pytest
from compiler.numerics.contract import TARGETS
from measure_accuracy import HERE

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import F32, Type
from tritonrv.compiler.numerics import PASSES, fuse_multiply_adds
from tritonrv.compiler.numerics.signs import is_at_most_zero

SHAPE = (4, 4)
LONG = 5000  # well beyond Python's recursion limit


@pytest.fixture
def builder():
    return Builder(Block([Value(Type(F32, SHAPE)), Value(Type(F32, SHAPE))]), HERE)


@pytest.mark.parametrize(
    ("combiner", "kept_shape", "proved"),
    [("fmax", (4, 1), True), ("fmax", (1, 4), False), ("fmin", (4, 1), False)],
    ids=["maximum", "transposed maximum", "minimum"],
)
def test_only_a_row_less_its_own_maximum_is_proved(builder, combiner, kept_shape, proved):
    x, other = builder.block.args
    bound = builder.broadcast(builder.reshape(builder.reduce(combiner, x, axis=1), kept_shape), SHAPE)
    assert is_at_most_zero(builder.apply("fsub", x, bound)) == proved
    assert not is_at_most_zero(builder.apply("fsub", other, bound))


def test_a_chain_of_shared_maxima_is_searched_once(builder):
    x, other = builder.block.args
    bound = x
    for _ in range(LONG):
        bound = builder.apply("fmax", bound, bound)  # Each doubles the number of paths to x.
    assert is_at_most_zero(builder.apply("fsub", x, bound))
    assert not is_at_most_zero(builder.apply("fsub", other, bound))


def test_exp_after_a_long_chain_needs_no_branch(builder):
    x, other = builder.block.args
    value = builder.apply("fsub", x, builder.apply("fmax", x, other))
    for _ in range(LONG):
        value = builder.apply("fmul", value, builder.const(2, F32))
    builder.apply("math", value, function="exp")
    kernel = fuse_multiply_adds(Kernel("chain", builder.block, HERE))
    for step in PASSES:
        kernel = step(kernel, TARGETS["c908x"])
    assert not kernel.body.find(ops.Math, ops.Select)
