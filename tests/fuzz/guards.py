"""Asserts that stop a kernel in the interpreter if a right compiler could give another answer for it."""

import ml_dtypes

from tritonrv.compiler.ir.interpreter import numpy_type
from tritonrv.compiler.ir.rewrite import rewrite


def guarded(kernel):
    def rule(b, op, operands):
        if op.name in ("fadd", "fsub", "fmul"):
            _assert_exact(b, b.copy(op, operands).result)
        elif op.name in ("reduce", "scan", "dot") and _sums_floats(op):
            # No order of the sum is larger than that of its terms' sizes.
            for total in b.copy(op, [b.apply("fabs", x) if x.dtype.is_float else x for x in operands]).results:
                if total.dtype.is_float:
                    _assert_exact(b, total)

    return rewrite(kernel, rule)


def _sums_floats(op):
    return any(inner.name in ("fadd", "dot") and inner.result.dtype.is_float for inner in op.walk())


def _assert_exact(b, value):
    limit = b.const(2 ** ml_dtypes.finfo(numpy_type(value.dtype)).nmant, value.dtype)
    small = b.apply("fcmp", b.apply("fabs", value), limit, predicate="olt")
    b.emit("assert", [small], message="a float is too large to be exact")
