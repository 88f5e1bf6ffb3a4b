"""Builds accesses to scratch memory. A tile that lives there is written and read by ordinary stores and loads."""

import math
from collections.abc import Sequence

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import PTR, Shape, Type, max_length


def new_buffer(b: Builder, size: int) -> Value:
    return b.emit("buffer", (), [Type(PTR)], size=size).result


def pointers_into(b: Builder, base: Value, tile: Type) -> Value:
    """Pointers to the elements of a row-major tile that starts at `base`. A symbolic axis has room for its limit."""
    if not tile.shape:
        return base
    if tile.is_static:
        positions = b.reshape(b.iota(tile.elements), tile.shape)
        return b.apply("addptr", base, positions, size=tile.dtype.size)
    room = [max_length(length) for length in tile.shape]
    strides = [math.prod(room[axis + 1 :]) * tile.dtype.size for axis in range(len(room))]
    return strided_pointers(b, base, tile.shape, strides)


def strided_pointers(b: Builder, base: Value, shape: Shape, strides: Sequence[int]) -> Value:
    """Pointers to the elements of a tile that starts at `base`, and whose axes have these strides in bytes."""
    pointers = b.broadcast(base, shape)
    for axis, stride in enumerate(strides):
        pointers = b.apply("addptr", pointers, b.broadcast(b.positions(shape, axis), shape), size=stride)
    return pointers


def scratch_tile(b: Builder, tile: Type) -> Value:
    """Pointers to the elements of a new buffer that holds a tile of this type."""
    return pointers_into(b, new_buffer(b, math.prod(map(max_length, tile.shape)) * tile.dtype.size), tile)
