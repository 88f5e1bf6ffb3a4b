"""The most arithmetic, and the most bytes, that a core can get through in a cycle."""

import math
from typing import Any, NamedTuple

import numpy as np

from tritonrv.machine.extensions import XSMTVDOT, dot_extensions
from tritonrv.machine.target import Target

FLOPS_A_MULTIPLY_ADD = 2
_LARGEST_LMUL = 8


class MultiplyAdd(NamedTuple):
    mnemonic: str
    vtype: str
    products: int  # how many it adds up each time that it runs

    def rate(self, target: Target) -> float:
        return self.products / target.costs.cost(self.mnemonic, self.vtype)


def peak_instruction(target: Target, dtype: np.dtype[Any]) -> MultiplyAdd:
    """Return the instruction that multiplies and adds elements of this type fastest, by the cost table."""
    bits, is_integer = min(8 * dtype.itemsize, 64), dtype.kind in "iub"
    is_native_half = dtype == np.float16 and target.has("zvfh")
    if not is_integer and bits < 32 and not is_native_half:
        bits = 32  # other narrow floats are computed in fp32
    elements = _LARGEST_LMUL * target.vlen // bits
    choices = [MultiplyAdd("vmacc.vv" if is_integer else "vfmacc.vv", f"e{bits}m{_LARGEST_LMUL}", elements)]
    for extension in dot_extensions(target.extensions) if bits == 8 else ():
        if extension is XSMTVDOT:
            # The square tile of 32-bit sums fills two registers, and each byte of A meets each of its columns.
            columns = math.isqrt(2 * target.vlen // 32)
            choices.append(MultiplyAdd(extension.mnemonics[0], "e8m1", target.vlen // 8 * columns))
        else:
            choices.append(MultiplyAdd(extension.mnemonics[0], f"e32m{_LARGEST_LMUL}", elements))
    return max(choices, key=lambda choice: choice.rate(target))


def peak_flops_per_cycle(target: Target, dtype: np.dtype[Any]) -> float:
    """Return the rate of a loop of nothing but multiply-adds, by the cost table."""
    return FLOPS_A_MULTIPLY_ADD * peak_instruction(target, dtype).rate(target)


def peak_bytes_per_cycle(target: Target) -> float:
    """Return the rate of a loop of nothing but loads or nothing but stores, whichever the cost table makes faster."""
    group_bytes = _LARGEST_LMUL * target.vlen / 8
    cycles = min(target.costs.cost(mnemonic, f"e32m{_LARGEST_LMUL}") for mnemonic in ("vle32.v", "vse32.v"))
    return group_bytes / cycles
