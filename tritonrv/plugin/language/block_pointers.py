"""Block pointers, which Triton 3.9 dropped.

A block pointer is a bundle of scalars: a base, and a length, a stride and an offset for each axis. So loops, `if`s
and calls carry it as they would a tuple. An access spells out its addresses and masks in i64.
"""

from dataclasses import dataclass
from typing import Any

from triton.language import core
from triton.language.core import _unwrap_if_constexpr as unwrap

_SCALARS_PER_AXIS = 3


@dataclass(frozen=True)
class BlockPointerType(core.base_type):  # type: ignore[misc]
    pointer: Any
    block_shape: tuple[int, ...]

    @property
    def element_ty(self) -> Any:
        return self.pointer.element_ty

    def _parts(self) -> list[Any]:
        """Return the types of the flat form: the base, and then a length, a stride and an offset for each axis."""
        return [self.pointer] + [core.int64] * (_SCALARS_PER_AXIS * len(self.block_shape))

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        out += [part.to_ir(builder) for part in self._parts()]

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple["BlockPointer", int]:
        base, *scalars = (core.tensor(handles[cursor + index], part) for index, part in enumerate(self._parts()))
        lengths, strides, offsets = (scalars[first::_SCALARS_PER_AXIS] for first in range(_SCALARS_PER_AXIS))
        return BlockPointer(self, base, lengths, strides, offsets), cursor + 1 + len(scalars)

    def mangle(self) -> str:
        return f"B{self.pointer.mangle()}S{'_'.join(map(str, self.block_shape))}S"


@dataclass(eq=False)
class BlockPointer(core.base_value):  # type: ignore[misc]
    type: BlockPointerType
    base: Any
    lengths: list[Any]
    strides: list[Any]
    offsets: list[Any]

    @property
    def dtype(self) -> BlockPointerType:
        return self.type

    def _flatten_ir(self, handles: list[Any]) -> None:
        handles.append(self.base.handle)
        for axis in zip(self.lengths, self.strides, self.offsets, strict=True):
            handles += [number.handle for number in axis]

    def _set_name(self, builder: Any, name: str) -> None:
        """The parts keep their own names: the base may be a kernel's parameter."""

    def advance(self, offsets: Any, _semantic: Any = None) -> "BlockPointer":
        steps = _scalars(offsets, "offsets", len(self.offsets), _semantic)
        moved = [
            _semantic.add(offset, step, sanitize_overflow=False)
            for offset, step in zip(self.offsets, steps, strict=True)
        ]
        return BlockPointer(self.type, self.base, self.lengths, self.strides, moved)

    def store(self, *args: Any, _semantic: Any = None, **keywords: Any) -> Any:
        return _store(self, *args, **keywords | {"_semantic": _semantic})

    def elements(self, boundary_check: Any, semantic: Any) -> tuple[Any, Any]:
        """Return a pointer to each element of the block, and their mask. The mask is None if no axis is checked."""
        rank = len(self.type.block_shape)
        checked = _items(boundary_check)
        if not set(checked) <= set(range(rank)):
            raise ValueError(f"boundary_check is {checked}, but the block has {rank} axes")
        pointers, mask = self.base, None
        for axis in range(rank):
            index = self._indices(axis, semantic)
            distance = semantic.mul(index, self.strides[axis], sanitize_overflow=False)
            pointers = semantic.add(pointers, distance, sanitize_overflow=False)
            if axis in checked:
                non_negative = semantic.greater_equal(index, semantic.scalar_constant(0, core.int64))
                inside = semantic.and_(non_negative, semantic.less_than(index, self.lengths[axis]))
                mask = inside if mask is None else semantic.and_(mask, inside)
        return pointers, mask

    def _indices(self, axis: int, semantic: Any) -> Any:
        """Return the indices that the block covers on one axis, as a tile whose other axes have a length of 1."""
        shape = self.type.block_shape
        within_block = semantic.cast(semantic.arange(0, shape[axis]), core.int64)
        index = semantic.add(self.offsets[axis], within_block, sanitize_overflow=False)
        for other in range(len(shape)):
            if other != axis:
                index = semantic.expand_dims(index, other)
        return index


def _items(value: Any) -> list[Any]:
    """Return the entries of a tuple or a list. A lone value counts as one entry, and None as none."""
    value = unwrap(value)
    if value is None:
        return []
    return [unwrap(item) for item in value] if isinstance(value, tuple | list | core.tuple) else [value]


def _scalars(values: Any, name: str, rank: int, semantic: Any) -> list[Any]:
    scalars = [semantic.to_tensor(value) for value in _items(values)]
    if len(scalars) != rank or not all(scalar.type.is_int() for scalar in scalars):
        raise ValueError(f"`{name}` must hold one scalar integer for each of the block's {rank} axes")
    return [semantic.cast(scalar, core.int64) for scalar in scalars]


def _make_block_ptr(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any, _semantic: Any = None
) -> BlockPointer:
    if not (isinstance(base, core.tensor) and base.type.is_ptr()):
        raise ValueError("a block pointer's `base` must be a single pointer")
    block = tuple(_items(block_shape))
    if not block or not all(isinstance(length, int) and length > 0 for length in block):
        raise ValueError("`block_shape` must hold positive constexpr integers")
    # `order` is only a hint for a GPU's layout, so it is checked and then ignored.
    if sorted(_items(order)) != list(range(len(block))):
        raise ValueError(f"`order` must be a permutation of the block's {len(block)} axes")
    return BlockPointer(
        BlockPointerType(base.type, block),
        base,
        _scalars(shape, "shape", len(block), _semantic),
        _scalars(strides, "strides", len(block), _semantic),
        _scalars(offsets, "offsets", len(block), _semantic),
    )


def _advance(base: Any, offsets: Any, _semantic: Any = None) -> BlockPointer:
    if not isinstance(base, BlockPointer):
        raise ValueError("`tl.advance` takes a block pointer")
    return base.advance(offsets, _semantic)


def _refuse_mixing(pointer: Any, masking: list[Any], checking: list[Any]) -> None:
    """Refuse the arguments that are only for plain pointers (`masking`), or only for block pointers (`checking`)."""
    if isinstance(pointer, BlockPointer):
        if any(unwrap(value) is not None for value in masking):
            raise ValueError("a block pointer takes `boundary_check` and `padding_option`, not `mask` or `other`")
    elif any(_items(value) not in ([], [""]) for value in checking):
        raise ValueError("`boundary_check` and `padding_option` are for block pointers: use `mask` and `other`")


def _load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: Any = "",
    cache_modifier: Any = "",
    eviction_policy: Any = "",
    volatile: Any = False,
    _semantic: Any = None,
) -> Any:
    _refuse_mixing(pointer, [mask, other], [boundary_check, padding_option])
    if isinstance(pointer, BlockPointer):
        padding = unwrap(padding_option) or "zero"
        if padding != "zero" and not (padding == "nan" and pointer.type.element_ty.is_floating()):
            raise ValueError(f'padding_option is "{padding}", but must be "zero", or "nan" for floats')
        pointer, mask = pointer.elements(boundary_check, _semantic)
        other = float("nan") if padding == "nan" and mask is not None else None
    hints = {"cache_modifier": cache_modifier, "eviction_policy": eviction_policy}
    return core.load(pointer, mask, other, volatile=volatile, **hints, _semantic=_semantic)


def _store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: Any = "",
    eviction_policy: Any = "",
    _semantic: Any = None,
) -> Any:
    _refuse_mixing(pointer, [mask], [boundary_check])
    if isinstance(pointer, BlockPointer):
        pointer, mask = pointer.elements(boundary_check, _semantic)
    hints = {"cache_modifier": cache_modifier, "eviction_policy": eviction_policy}
    return core.store(pointer, value, mask, **hints, _semantic=_semantic)


_REPLACEMENTS = {
    id(core.make_block_ptr): core.builtin(_make_block_ptr),
    id(core.advance): core.must_use_result(core.builtin(_advance), "Assign it: `tl.advance` moves nothing in place."),
    id(core.load): core.builtin(_load),
    id(core.store): core.builtin(_store),
}


def replacement(function: object) -> Any:
    """Return our version of one of Triton's functions, or None if we have none."""
    return _REPLACEMENTS.get(id(function))
