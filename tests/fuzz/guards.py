"""Adds asserts that stop a kernel in the interpreter if a correct compiler could give another answer for it.

A compiler may fuse and reorder float arithmetic. That changes nothing while every value is small enough to be exact.
"""

import ml_dtypes

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter import numpy_type
from tritonrv.compiler.ir.rewrite import rewrite


def guarded(kernel):
    def rule(b, op, operands):
        if isinstance(op, ops.FAdd | ops.FSub | ops.FMul):
            _assert_exact(b, b.copy(op, operands).result)
        elif isinstance(op, ops.Combining | ops.Dot) and _sums_floats(op):
            # In whatever order the terms are added, no partial sum exceeds the sum of their magnitudes.
            magnitudes = [b.apply("fabs", x) if x.dtype.is_float else x for x in operands]
            for total in b.copy(op, magnitudes).results:
                if total.dtype.is_float:
                    _assert_exact(b, total)

    return rewrite(kernel, rule)


def _sums_floats(op):
    return any(isinstance(inner, ops.FAdd | ops.Dot) and inner.result.dtype.is_float for inner in op.walk())


def _assert_exact(b, value):
    limit = b.const(2 ** ml_dtypes.finfo(numpy_type(value.dtype)).nmant, value.dtype)
    small = b.apply("fcmp", b.apply("fabs", value), limit, predicate="olt")
    b.emit("assert", [small], message="a float is too large to be exact")
