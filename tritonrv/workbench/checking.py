"""Whether a result is near enough to what was expected."""

from typing import Any

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir.interpreter import Array

# The default relative tolerance is a type's epsilon to this power, so the first 60% of the bits have to agree.
_TOLERANCE_EXPONENT = 0.6


def as_array(value: Any) -> Array:
    """Return a numpy array over the memory of an array or a CPU torch tensor."""
    if not hasattr(value, "untyped_storage"):
        return np.asarray(value)
    import torch

    name = str(value.dtype).removeprefix("torch.")
    if hasattr(ml_dtypes, name):  # torch can't convert bf16 or fp8 to numpy, so the bits go as integers
        bits = value.detach().view(getattr(torch, f"int{8 * value.element_size()}"))
        return np.asarray(bits.numpy().view(getattr(ml_dtypes, name)))
    return np.asarray(value.detach().numpy())


def mismatch(name: str, got: Array, want: Array, rtol: float | None = None, atol: float | None = None) -> str | None:
    """Describe the first wrong element of `got`, or return None if all are right. Integers must match exactly."""
    if got.shape != want.shape:
        return f"{name} has the shape {got.shape}, not {want.shape}"
    is_integer = got.dtype.kind in "iub"
    wrong = got != want if is_integer else ~_are_close(got, want, rtol, atol)
    if not wrong.any():
        return None
    at = np.unravel_index(wrong.argmax(), got.shape)
    where = f"{name}[{', '.join(map(str, at))}]"
    return f"wrong result: {where} is {got[at]!s}, not {want[at]!s} ({wrong.sum():,} of {got.size:,} differ)"


def _are_close(got: Array, want: Array, rtol: float | None, atol: float | None) -> Array:
    """Compare floats element by element. The default tolerances leave room for a sum in another order."""
    with np.errstate(all="ignore"):
        wide = want.astype(np.float64)
        if rtol is None:
            rtol = float(ml_dtypes.finfo(got.dtype).eps) ** _TOLERANCE_EXPONENT
        if atol is None:
            largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
            atol = rtol * largest
        return np.isclose(got.astype(np.float64), wide, rtol, atol, equal_nan=True)
