"""The most arithmetic, and the most bytes, that a core can get through in a cycle."""

from typing import Any

import numpy as np

from tritonrv.machine.target import Target

FLOPS_A_MULTIPLY_ADD = 2
_LARGEST_LMUL = 8


def peak_flops_per_cycle(target: Target, dtype: np.dtype[Any]) -> float:
    """Return the rate of a loop of nothing but multiply-adds, by the cost table."""
    bits, is_integer = min(8 * dtype.itemsize, 64), dtype.kind in "iub"
    is_native_half = dtype == np.float16 and target.has("zvfh")
    if not is_integer and bits < 32 and not is_native_half:
        bits = 32  # other narrow floats are computed in fp32
    elements = _LARGEST_LMUL * target.vlen / bits
    cycles = target.costs.cost("vmacc.vv" if is_integer else "vfmacc.vv", f"e{bits}m{_LARGEST_LMUL}")
    return FLOPS_A_MULTIPLY_ADD * elements / cycles


def peak_bytes_per_cycle(target: Target) -> float:
    """Return the rate of a loop of nothing but loads or nothing but stores, whichever the cost table makes faster."""
    group_bytes = _LARGEST_LMUL * target.vlen / 8
    cycles = min(target.costs.cost(mnemonic, f"e32m{_LARGEST_LMUL}") for mnemonic in ("vle32.v", "vse32.v"))
    return group_bytes / cycles
