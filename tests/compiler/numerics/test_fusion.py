"""Which multiplies and adds become one `fma`."""

import numpy as np
import pytest
from measure_accuracy import HERE, TILE

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.interpreter import evaluate
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import F32, Type
from tritonrv.compiler.numerics import fuse_multiply_adds
from tritonrv.compiler.numerics.number import Num


def fused(formula, factor_shape=TILE):
    block = Block([Value(Type(F32, factor_shape)), Value(Type(F32, TILE))])
    builder = Builder(block, HERE)
    builder.emit("print", [formula(*(Num(builder, arg) for arg in block.args)).value])
    body = simplify(fuse_multiply_adds(Kernel("sample", block, HERE))).body
    body.yields = body.ops.pop().operands
    return body


@pytest.mark.parametrize("formula", [lambda a, c: a * a + -c, lambda a, c: a * a - c, lambda a, c: c - a * a])
def test_the_product_is_not_rounded(formula):
    a, c = 1 + 2.0**-20, 1 + 2.0**-19
    assert evaluate(fused(formula), [np.float32([a]), np.float32([c])])[0] == formula(a, c) != 0


def test_a_product_with_another_use_is_kept():
    def formula(a, c):
        product = a * c
        return (product + c).max(product)

    assert [op.name for op in fused(formula).ops] == ["fmul", "fadd", "fmax"]


def test_a_scalar_product_is_not_repeated_for_each_element():
    assert [op.name for op in fused(lambda a, c: a * a + c, factor_shape=()).ops] == ["fmul", "fadd"]
