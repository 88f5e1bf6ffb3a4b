"""Tiles of any size. Triton wants powers of two and at most 2 ** 20 elements, which only a GPU's layouts need."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic

from tritonrv.plugin.compiler import Unverified
from tritonrv.plugin.patching import require

require(TritonSemantic, "reduction", "associative_scan", "map_elementwise", "arange")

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
        is_power_of_two = elements.bit_count() == 1
        if elements > tl.TRITON_MAX_TENSOR_NUMEL or not is_power_of_two:
            irregular.append(list(shape))
        return elements

    return validate_block_shape


def _unverified(method: Callable[..., Any], create: str) -> Callable[..., Any]:
    """Wrap a method of the semantic that verifies its op as soon as the builder's method `create` has made it.

    Once the kernel has an irregular shape, the wrapped method sees an op that always passes.
    """

    def build(semantic: Any, *args: Any, **keywords: Any) -> Any:
        if not _irregular.get():
            return method(semantic, *args, **keywords)
        original = getattr(semantic.builder, create)
        setattr(semantic.builder, create, lambda *operands: Unverified(original(*operands)))
        try:
            return method(semantic, *args, **keywords)
        finally:
            delattr(semantic.builder, create)

    return build


class Semantic(TritonSemantic):  # type: ignore[misc]
    reduction = _unverified(TritonSemantic.reduction, "create_reduce")
    associative_scan = _unverified(TritonSemantic.associative_scan, "create_scan")
    map_elementwise = _unverified(TritonSemantic.map_elementwise, "create_map_elementwise")

    def arange(self, start: Any, end: Any, **options: Any) -> Any:
        if isinstance(start, int) and isinstance(end, int) and 0 <= start < end < 2**31:
            type_ = tl.block_type(tl.int32, [end - start])
            return tl.tensor(self.builder.create_make_range(type_.to_ir(self.builder), start, end), type_)
        return super().arange(start, end, **options)
