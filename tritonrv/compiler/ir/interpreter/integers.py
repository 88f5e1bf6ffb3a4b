"""Integer arithmetic, with RISC-V's answers where C has none."""

from collections.abc import Callable

import numpy as np

from tritonrv.compiler.ir.interpreter.arrays import Array, bits, signed, wrap
from tritonrv.compiler.ir.types import DType


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, a, np.fmod(a, b))


def _quotient(a: Array, b: Array) -> Array:
    # numpy rounds down; without its remainder, the dividend divides exactly.
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _high_product(a: Array, b: Array, width: int) -> Array:
    """Works for both signs, since the high halves keep the operands' type and the low halves are never negative."""
    if width < 64:
        wide = np.dtype(f"{a.dtype.kind}8")
        return np.asarray((a.astype(wide) * b.astype(wide)) >> width)
    low = 0xFFFFFFFF
    lowest = (bits(a & low) * bits(b & low) >> 32).astype(a.dtype)
    first = (a >> 32) * (b & low) + lowest
    second = (a & low) * (b >> 32) + (first & low)
    return np.asarray((a >> 32) * (b >> 32) + (first >> 32) + (second >> 32))


# Each op says how to read its operands, and what to do with them and their width.
_OPERATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array, Array, int], Array]]] = {
    "add": (signed, lambda a, b, _: a + b),
    "sub": (signed, lambda a, b, _: a - b),
    "mul": (signed, lambda a, b, _: a * b),
    "and": (np.asarray, lambda a, b, _: a & b),
    "or": (np.asarray, lambda a, b, _: a | b),
    "xor": (np.asarray, lambda a, b, _: a ^ b),
    "smin": (signed, lambda a, b, _: np.minimum(a, b)),
    "smax": (signed, lambda a, b, _: np.maximum(a, b)),
    "umin": (bits, lambda a, b, _: np.minimum(a, b)),
    "umax": (bits, lambda a, b, _: np.maximum(a, b)),
    "smulhi": (signed, _high_product),
    "umulhi": (bits, _high_product),
    "sdiv": (signed, lambda a, b, _: _quotient(a, b)),
    "udiv": (bits, lambda a, b, _: _quotient(a, b)),
    "srem": (signed, lambda a, b, _: _remainder(a, b)),
    "urem": (bits, lambda a, b, _: _remainder(a, b)),
    "shl": (bits, lambda a, b, width: a << (b & (width - 1))),
    "lshr": (bits, lambda a, b, width: a >> (b & (width - 1))),
    "ashr": (signed, lambda a, b, width: a >> (b & (width - 1))),
}


def integer_binary(name: str, a: Array, b: Array, dtype: DType) -> Array:
    read, operation = _OPERATIONS[name]
    result = operation(read(a), read(b), dtype.bits)
    return result if result.dtype == np.bool_ else wrap(result, dtype)
