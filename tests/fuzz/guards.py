"""Asserts that stop a kernel in the interpreter if a right compiler could give another answer for it."""

import ml_dtypes

from tritonrv.ir.interpreter import numpy_type
from tritonrv.ir.rewrite import rewrite
from tritonrv.ir.types import F64

# Past one of these, the compiler may assume nothing about whether a result has wrapped.
_HIDE_WRAPPING = {"load", "zext", "trunc", "srem", "urem", "and", "icmp", "fcmp", "atomic_rmw", "atomic_cas"}


def guarded(kernel):
    must_not_wrap = _feeding_addresses_and_comparisons(kernel)

    def rule(b, op, operands):
        if op.name in ("add", "sub", "mul") and op.result.dtype.bits >= 32 and op.result in must_not_wrap:
            exact = b.apply("f" + op.name, *(b.apply("sitofp", x, dtype=F64) for x in operands))
            _assert_below(b, exact, 2 ** (op.result.dtype.bits - 1), "a signed index wraps")
        elif op.name in ("fadd", "fsub", "fmul"):
            _assert_exact(b, b.copy(op, operands).result)
        elif op.name in ("reduce", "scan", "dot") and _sums_floats(op):
            # No order of the sum is larger than that of its terms' sizes.
            for total in b.copy(op, [b.apply("fabs", x) if x.dtype.is_float else x for x in operands]).results:
                if total.dtype.is_float:
                    _assert_exact(b, total)

    return rewrite(kernel, rule)


def _sums_floats(op):
    return any(inner.name in ("fadd", "dot") and inner.result.dtype.is_float for inner in op.walk())


def _assert_below(b, value, limit, message):
    small = b.apply("fcmp", b.apply("fabs", value), b.const(limit, value.dtype), predicate="olt")
    b.emit("assert", [small], message=message)


def _assert_exact(b, value):
    _assert_below(b, value, 2 ** ml_dtypes.finfo(numpy_type(value.dtype)).nmant, "a float is too large to be exact")


def _feeding_addresses_and_comparisons(kernel):
    """More than those that really do: whatever enters a region is taken to reach all that leaves it."""
    sources, pending = {}, []
    for op in kernel.body.walk():
        inputs = op.operands + [value for region in op.regions for value in region.yields]
        if op.name not in _HIDE_WRAPPING:
            sources |= dict.fromkeys(op.results + [arg for region in op.regions for arg in region.args], inputs)
        if op.name in ("addptr", "for") or (op.name == "icmp" and op.attrs["predicate"][0] == "s"):
            pending += op.operands[:3]
    reached = set()
    while pending:
        value = pending.pop()
        if value not in reached and not value.dtype.is_float:
            reached.add(value)
            pending += sources.get(value, [])
    return reached
