"""Whether a result is near enough to what was expected."""

from typing import Any

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir.interpreter import Array


def as_array(value: Any) -> Array:
    """A numpy array over the memory of an array or a CPU torch tensor."""
    if not hasattr(value, "untyped_storage"):
        return np.asarray(value)
    import torch

    name = str(value.dtype).removeprefix("torch.")
    if hasattr(ml_dtypes, name):  # torch hands numpy none of these
        bits = value.detach().view(getattr(torch, f"int{8 * value.element_size()}"))
        return np.asarray(bits.numpy().view(getattr(ml_dtypes, name)))
    return np.asarray(value.detach().numpy())


def mismatch(name: str, got: Array, want: Array, rtol: float | None = None, atol: float | None = None) -> str | None:
    """Where `got` is first wrong. Integers must match. A float's default tolerance leaves room for a reordered sum."""
    if got.shape != want.shape:
        return f"{name} has the shape {got.shape}, not {want.shape}"
    if got.dtype.kind in "iub":
        wrong = got != want
    else:
        with np.errstate(all="ignore"):
            wide = want.astype(np.float64)
            rtol = float(ml_dtypes.finfo(got.dtype).eps) ** 0.6 if rtol is None else rtol
            atol = rtol * np.abs(wide[np.isfinite(wide)]).max(initial=0) if atol is None else atol
            wrong = ~np.isclose(got.astype(np.float64), wide, rtol, atol, equal_nan=True)
    if not wrong.any():
        return None
    at = np.unravel_index(wrong.argmax(), got.shape)
    where = f"{name}[{', '.join(map(str, at))}]"
    return f"wrong result: {where} is {got[at]!s}, not {want[at]!s} ({wrong.sum():,} of {got.size:,} differ)"
