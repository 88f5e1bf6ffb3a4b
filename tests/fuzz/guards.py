"""Adds asserts that stop a kernel in the interpreter if a correct compiler could give another answer for it.

A compiler may fuse and reorder float arithmetic. That changes nothing while every value is small enough to be exact.
"""

import math

import ml_dtypes

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter import numpy_type
from tritonrv.compiler.ir.rewrite import rewrite


def guarded(kernel, has_non_finite=False):
    """If the kernel's data have infinities and NaNs, those count as exact: every order of a sum agrees on them."""

    def rule(b, op, operands):
        if isinstance(op, ops.FAdd | ops.FSub | ops.FMul):
            _assert_exact(b, b.copy(op, operands).result, has_non_finite)
        elif isinstance(op, ops.Combining | ops.Dot) and _sums_floats(op):
            # In whatever order the terms are added, no partial sum exceeds the sum of their magnitudes.
            magnitudes = [b.apply("fabs", x) if x.dtype.is_float else x for x in operands]
            for total in b.copy(op, magnitudes).results:
                if total.dtype.is_float:
                    _assert_exact(b, total, has_non_finite)

    return rewrite(kernel, rule)


def _sums_floats(op):
    return any(isinstance(inner, ops.FAdd | ops.Dot) and inner.result.dtype.is_float for inner in op.walk())


def _assert_exact(b, value, has_non_finite):
    limit = b.const(2 ** ml_dtypes.finfo(numpy_type(value.dtype)).nmant, value.dtype)
    magnitude = b.apply("fabs", value)
    small = b.apply("fcmp", magnitude, limit, predicate="olt")
    if has_non_finite:
        small = b.apply("or", small, b.apply("fcmp", magnitude, b.const(math.inf, value.dtype), predicate="ueq"))
    b.emit("assert", [small], message="a float is too large to be exact")
