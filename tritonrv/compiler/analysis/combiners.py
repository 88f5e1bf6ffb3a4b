"""What the region of a reduction does. A combiner is *plain* if it is one op that RVV can reduce with."""

import math

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import DType

PLAIN_COMBINERS = (
    ops.Add, ops.FAdd, ops.SMin, ops.SMax, ops.UMin, ops.UMax, ops.FMin, ops.FMax, ops.And, ops.Or, ops.Xor,
)  # fmt: skip


def plain_combiner(reduction: ops.Combining | ops.AtomicRmw) -> str | None:
    """The name of the op that the region is, if that is plain."""
    region = reduction.combiner
    only = region.yields[0].defined_by(*PLAIN_COMBINERS)
    if (
        len(region.yields) == 1
        and only
        and set(only.operands) == set(region.args)
        and not any(op.has_own_effect for op in region.walk())
    ):
        return only.name
    return None


def identity_of(combiner: str, dtype: DType) -> float:
    """The value that changes nothing when it is combined with any other."""
    largest_signed = (1 << (dtype.bits - 1)) - 1
    identities = {
        "fadd": -0.0,
        "fmin": math.nan,
        "fmax": math.nan,
        "smin": largest_signed,
        "smax": -largest_signed - 1,
        "umin": -1,
        "and": -1,
    }
    return identities.get(combiner, 0)


def may_regroup(combiner: str, dtype: DType) -> bool:
    """Whether the terms of a loop's running totals may be grouped in another way than the kernel grouped them.

    A 16-bit sum may not. It has so few digits, and overflows so soon, that the author's grouping matters.
    """
    return not (combiner == "fadd" and dtype.bits < 32)
