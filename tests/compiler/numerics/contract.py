"""Targets with each level of support for narrow floats, and what the back end may assume after the passes."""

from dataclasses import replace

import numpy as np
from measure_accuracy import HERE

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import BF16, F16, F32, F64, I1, I8, I32, I64, Type
from tritonrv.compiler.ir.verifier import verify
from tritonrv.machine import load_target

TARGETS = {
    "rv64gcv": replace(load_target("rv64gcv"), truncating_conversions=False),
    "rva23": load_target("rva23"),
    "c908x": load_target("c908x"),
}
INTEGER_CONVERSION = ops.SIToFP | ops.UIToFP | ops.FloatToInteger


def check_contract(block, target):
    _verify(block)
    for op in block.walk():
        dtypes = [value.dtype for value in (*op.operands, *op.results)]
        assert not isinstance(op, ops.Math)
        assert not any(dtype.is_float and dtype.bits == 8 for dtype in dtypes)
        assert F16 not in dtypes or target.has("zvfhmin")
        assert BF16 not in dtypes or target.has("zvfbfmin")
        if isinstance(op, ops.FloatArithmetic | ops.FCmp | INTEGER_CONVERSION | ops.Combining):
            assert BF16 not in dtypes and (F16 not in dtypes or target.has("zvfh"))
        if isinstance(op, ops.Estimate):
            assert op.result.dtype is F32 and op.result.shape
        if isinstance(op, ops.SMulHi | ops.UMulHi):
            assert target.fp64_vectors or I64 not in dtypes
        if isinstance(op, ops.Dot):
            _check_dot(op.left.dtype, op.right.dtype, op.addend.dtype, target)
        if isinstance(op, ops.FExt | ops.FTrunc | INTEGER_CONVERSION):
            _check_conversion(op, *dtypes, target)


def _verify(block):
    """A kernel takes scalars only, so the block's tiles are defined as broadcasts for the occasion."""
    body = Block()
    for arg in block.args:
        body.args.append(Value(Type(arg.dtype)) if arg.shape else arg)
        if arg.shape:
            arg.op = ops.Broadcast(body.args[-1:], HERE)
            arg.op.results = [arg]
            body.ops.append(arg.op)
    body.ops += block.ops
    verify(Kernel("checked", body, HERE))


def _check_dot(a, b, total, target):
    widening = {(I8, I32): True, (F16, F32): target.has("zvfh"), (BF16, F32): target.has("zvfbfwma")}
    assert a is b and total is not BF16
    assert widening[a, total] if a is not total else (total is not F16 or target.has("zvfh"))


def _check_conversion(op, source, goal, target):
    assert source is not I1 and goal.bits / source.bits in (0.5, 1, 2)
    if isinstance(op, ops.FTrunc):
        assert goal.bits < source.bits and (op.rounding == "rne" or (op.rounding == "rod" and op.result.shape))
    elif isinstance(op, ops.FloatToInteger) and op.rounding == "rtz":
        assert target.truncating_conversions or (source is F64 and not target.fp64_vectors)
    elif not source.is_float and source.bits < 32:
        assert goal.bits == 2 * source.bits


def assert_same(got, want):
    """The same numbers, with the same signs of zero. Any NaN equals any other."""
    if want.dtype.kind not in "iub":
        with np.errstate(invalid="ignore"):
            got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    np.testing.assert_array_equal(got, want)
