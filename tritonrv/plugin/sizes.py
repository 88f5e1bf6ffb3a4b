"""Tiles of any size. Triton wants powers of two and at most 2 ** 20 elements, which only a GPU's layouts need."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic

from tritonrv.plugin.compiler import Unverified

MAX_TILE_ELEMENTS = 2**26

_irregular: ContextVar[list[list[int]] | None] = ContextVar("irregular", default=None)


@contextmanager
def watch() -> Iterator[list[list[int]]]:
    """Allow any size in this thread, and list the shapes that Triton would have refused."""
    shapes: list[list[int]] = []
    token = _irregular.set(shapes)
    try:
        yield shapes
    finally:
        _irregular.reset(token)


def allowing_any_size(original: Callable[[Sequence[int]], int]) -> Callable[[Sequence[int]], int]:
    def validate_block_shape(shape: Sequence[int]) -> int:
        irregular = _irregular.get()
        if irregular is None or not all(isinstance(length, int) for length in shape):
            return original(shape)
        if any(length < 1 for length in shape):
            raise ValueError(f"a tile's lengths must be positive, but its shape is {list(shape)}")
        elements = math.prod(shape)
        if elements > MAX_TILE_ELEMENTS:
            raise ValueError(f"a tile of shape {list(shape)} is over the limit of {MAX_TILE_ELEMENTS:,} elements")
        if elements > tl.TRITON_MAX_TENSOR_NUMEL or elements.bit_count() > 1:
            irregular.append(list(shape))
        return elements

    return validate_block_shape


def _create(create: Callable[..., Any], *args: Any) -> Any:
    return Unverified(create(*args)) if _irregular.get() else create(*args)


class Semantic(TritonSemantic):  # type: ignore[misc]
    def __init__(self, builder: Any) -> None:
        super().__init__(builder)
        for name in ("create_reduce", "create_scan", "create_map_elementwise"):  # Triton verifies these at once
            setattr(builder, name, functools.partial(_create, getattr(builder, name)))

    def arange(self, start: Any, end: Any, **options: Any) -> Any:
        if isinstance(start, int) and isinstance(end, int) and 0 <= start < end < 2**31:
            type_ = tl.block_type(tl.int32, [end - start])
            return tl.tensor(self.builder.create_make_range(type_.to_ir(self.builder), start, end), type_)
        return super().arange(start, end, **options)
