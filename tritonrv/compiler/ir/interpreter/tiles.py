"""The ops on whole tiles that need nothing but their operands."""

from collections.abc import Callable, Sequence

import numpy as np

from tritonrv.compiler.ir.interpreter.arrays import Array, signed, wrap
from tritonrv.compiler.ir.interpreter.floats import round_to
from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import F64, DType
from tritonrv.errors import KernelFault

Combine = Callable[[list[Array]], list[Array]]  # a region of `reduce` or `scan`, applied to whole arrays


def _widened(x: Array, dtype: DType) -> Array:
    """In enough precision that the order of a sum of `dtype` hardly matters."""
    return x.astype(np.float64).astype(np.longdouble if dtype is F64 else np.float64, copy=False)


def _is_float_sum(op: Op) -> bool:
    (region,) = op.regions
    add = region.yields[0].made_by("fadd")
    return add is not None and region.ops == [add] and set(add.operands) == set(region.args)


def reduce(op: Op, tiles: Sequence[Array], combine: Combine) -> list[Array]:
    """Combines neighbours until one is left."""
    axis, dtype = op.attrs["axis"], op.results[0].dtype
    if _is_float_sum(op):
        return [round_to(np.add.reduce(_widened(tiles[0], dtype), axis, initial=-0.0), dtype)]
    parts = [np.moveaxis(tile, axis, 0) for tile in tiles]
    while (length := len(parts[0])) > 1:
        paired = length // 2 * 2
        combined = combine([part[first:paired:2] for first in (0, 1) for part in parts])
        parts = [np.concatenate([new, part[paired:]]) for new, part in zip(combined, parts, strict=True)]
    return [part[0, ...] for part in parts]


def scan(op: Op, tiles: Sequence[Array], combine: Combine) -> list[Array]:
    """Each step doubles the length of the run that an element sums up (Hillis and Steele)."""
    axis, dtype = op.attrs["axis"], op.results[0].dtype
    if _is_float_sum(op):
        return [round_to(np.cumsum(_widened(tiles[0], dtype), axis), dtype)]
    parts = [np.moveaxis(tile, axis, 0) for tile in tiles]
    distance = 1
    while distance < len(parts[0]):
        combined = combine([part[:-distance] for part in parts] + [part[distance:] for part in parts])
        parts = [np.concatenate([part[:distance], new]) for new, part in zip(combined, parts, strict=True)]
        distance *= 2
    return [np.moveaxis(part, 0, axis) for part in parts]


def _dot(op: Op, a: Array, b: Array, c: Array) -> Array:
    dtype = op.result.dtype
    if dtype.is_float:
        return round_to(_widened(c, dtype) + _widened(a, dtype) @ _widened(b, dtype), dtype)
    # Sums of narrow products are exact in float64, where numpy's matmul is far quicker.
    wide = np.float64 if max(a.itemsize, b.itemsize) <= 2 else np.int64
    return wrap(c + (signed(a).astype(wide) @ signed(b).astype(wide)).astype(np.int64), dtype)


def _slice(op: Op, x: Array) -> Array:
    axis = op.attrs["axis"]
    return np.asarray(x.take(op.attrs["start"] + op.attrs["step"] * np.arange(op.result.shape[axis]), axis))


def _gather(op: Op, x: Array, indices: Array) -> Array:
    axis = op.attrs["axis"]
    if (bits := op.operands[1].dtype.bits) < 32:
        indices = indices.astype(np.int32) % (1 << bits)
    outside = (indices < 0) | (indices >= x.shape[axis])
    if outside.any():
        raise KernelFault(op.loc.explain(f"gather reads index {indices[outside][0]} of an axis of {x.shape[axis]}"))
    return np.take_along_axis(x, indices, axis)


def _histogram(op: Op, x: Array, mask: Array) -> Array:
    (bins,) = op.result.static_shape
    return np.bincount(x[mask & (x >= 0) & (x < bins)], minlength=bins).astype(np.int32)


TILE_RULES: dict[str, Callable[..., Array]] = {
    "iota": lambda op: np.arange(op.result.shape[0], dtype=np.int32),
    "broadcast": lambda op, x: np.broadcast_to(x, op.result.shape),
    "reshape": lambda op, x: x.reshape(op.result.shape),
    "permute": lambda op, x: x.transpose(op.attrs["order"]),
    "slice": _slice,
    "concat": lambda op, *parts: np.concatenate(parts, op.attrs["axis"]),
    "gather": _gather,
    "dot": _dot,
    "histogram": _histogram,
}
