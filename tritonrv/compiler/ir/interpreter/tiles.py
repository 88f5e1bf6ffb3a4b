"""What the ops on whole tiles compute, apart from those that touch memory."""

from collections.abc import Callable, Sequence

import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter.arrays import Array, signed, wrap
from tritonrv.compiler.ir.interpreter.floats import round_to
from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import F64, DType
from tritonrv.errors import KernelFault

Combine = Callable[[list[Array]], list[Array]]  # a region of `reduce` or `scan`, applied to whole arrays


def _widened(x: Array, dtype: DType) -> Array:
    """Converts floats to so much precision that the order of a sum of `dtype` hardly matters."""
    return x.astype(np.float64).astype(np.longdouble if dtype is F64 else np.float64, copy=False)


def _is_float_sum(op: ops.Combining) -> bool:
    combiner = op.combiner
    add = combiner.yields[0].defined_by(ops.FAdd)
    return add is not None and combiner.ops == [add] and {add.left, add.right} == set(combiner.args)


def reduce(op: ops.Reduce, tiles: Sequence[Array], combine: Combine) -> list[Array]:
    """Combines pairs of neighbours until one element is left. A plain float sum is rounded only once instead."""
    if _is_float_sum(op):
        dtype = op.result.dtype
        return [round_to(np.add.reduce(_widened(tiles[0], dtype), op.axis, initial=-0.0), dtype)]
    parts = [np.moveaxis(tile, op.axis, 0) for tile in tiles]
    while (length := len(parts[0])) > 1:
        paired = length // 2 * 2  # An odd element at the end waits for the next step.
        earlier = [part[0:paired:2] for part in parts]
        later = [part[1:paired:2] for part in parts]
        combined = combine(earlier + later)
        parts = [np.concatenate([new, part[paired:]]) for new, part in zip(combined, parts, strict=True)]
    return [part[0, ...] for part in parts]


def scan(op: ops.Scan, tiles: Sequence[Array], combine: Combine) -> list[Array]:
    """Each step doubles the number of elements that each result has combined (Hillis and Steele)."""
    if _is_float_sum(op):
        dtype = op.result.dtype
        return [round_to(np.cumsum(_widened(tiles[0], dtype), op.axis), dtype)]
    parts = [np.moveaxis(tile, op.axis, 0) for tile in tiles]
    distance = 1
    while distance < len(parts[0]):
        earlier = [part[:-distance] for part in parts]
        later = [part[distance:] for part in parts]
        combined = combine(earlier + later)
        parts = [np.concatenate([part[:distance], new]) for new, part in zip(combined, parts, strict=True)]
        distance *= 2
    return [np.moveaxis(part, 0, op.axis) for part in parts]


def _dot(op: ops.Dot, a: Array, b: Array, c: Array) -> Array:
    dtype = op.result.dtype
    if dtype.is_float:
        return round_to(_widened(c, dtype) + _widened(a, dtype) @ _widened(b, dtype), dtype)
    # Sums of narrow products are exact in float64, where numpy's matmul is far quicker.
    wide = np.float64 if max(a.itemsize, b.itemsize) <= 2 else np.int64
    product = signed(a).astype(wide) @ signed(b).astype(wide)
    return wrap(c + product.astype(np.int64), dtype)


def _packed_dot(op: ops.PackedDot, left: Array, right: Array, addend: Array) -> Array:
    left_bytes, right_bytes = (
        np.ascontiguousarray(words).view(np.int8 if is_signed else np.uint8).astype(np.int64)
        for words, is_signed in zip((left, right), op.signed, strict=True)
    )
    rows = left_bytes.reshape(len(left), op.instruction.rows, op.instruction.depth)
    columns = right_bytes.reshape(-1, op.instruction.depth)
    products = np.einsum("nrk,ck->ncr", rows, columns)
    return wrap(addend + products.reshape(addend.shape), op.result.dtype)


def _slice(op: ops.Slice, x: Array) -> Array:
    positions = op.start + op.step * np.arange(op.result.static_shape[op.axis])
    return np.asarray(x.take(positions, op.axis))


def _gather(op: ops.Gather, x: Array, indices: Array) -> Array:
    index_bits, length = op.indices.dtype.bits, x.shape[op.axis]
    if index_bits < 32:  # Such indices are unsigned.
        indices = indices.astype(np.int32) % (1 << index_bits)
    outside = (indices < 0) | (indices >= length)
    if outside.any():
        raise KernelFault(op.loc.explain(f"gather reads index {indices[outside][0]} of an axis of {length}"))
    return np.take_along_axis(x, indices, op.axis)


def _histogram(op: ops.Histogram, x: Array, mask: Array) -> Array:
    (bins,) = op.result.static_shape
    return np.bincount(x[mask & (x >= 0) & (x < bins)], minlength=bins).astype(np.int32)


TILE_RULES: dict[type[Op], Callable[..., Array]] = {
    ops.Iota: lambda op: np.arange(op.result.shape[0], dtype=np.int32),
    ops.Broadcast: lambda op, x: np.broadcast_to(x, op.result.shape),
    ops.Reshape: lambda op, x: x.reshape(op.result.shape),
    ops.Permute: lambda op, x: x.transpose(op.order),
    ops.Slice: _slice,
    ops.Concat: lambda op, *parts: np.concatenate(parts, op.axis),
    ops.Gather: _gather,
    ops.Dot: _dot,
    ops.PackedDot: _packed_dot,
    ops.Histogram: _histogram,
}
