"""Builds accesses to scratch memory. A tile that lives there is written and read by ordinary stores and loads."""

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import PTR, Type


def new_buffer(b: Builder, size: int) -> Value:
    return b.emit("buffer", (), [Type(PTR)], size=size).result


def pointers_into(b: Builder, base: Value, tile: Type) -> Value:
    """Pointers to the elements of a row-major tile that starts at `base`."""
    if not tile.shape:
        return base
    positions = b.reshape(b.iota(tile.elements), tile.shape)
    return b.apply("addptr", base, positions, size=tile.dtype.size)


def scratch_tile(b: Builder, tile: Type) -> Value:
    """Pointers to the elements of a new buffer that holds a tile of this type."""
    return pointers_into(b, new_buffer(b, tile.elements * tile.dtype.size), tile)
