"""Block pointers, which Triton 3.9 dropped.

A block pointer is a bundle of scalars: a base, and a length, a stride and an offset for each axis. So loops, `if`s
and calls carry it as they would a tuple. An access spells out its addresses and masks in i64.
"""

from dataclasses import dataclass
from typing import Any

from triton.language import core
from triton.language.core import _unwrap_if_constexpr as unwrap


@dataclass(frozen=True)
class BlockPointerType(core.base_type):  # type: ignore[misc]
    pointer: Any
    block_shape: tuple[int, ...]

    @property
    def element_ty(self) -> Any:
        return self.pointer.element_ty

    def _parts(self) -> list[Any]:
        return [self.pointer] + [core.int64] * (3 * len(self.block_shape))

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        out += [part.to_ir(builder) for part in self._parts()]

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple["BlockPointer", int]:
        base, *numbers = (core.tensor(handles[cursor + index], part) for index, part in enumerate(self._parts()))
        pointer = BlockPointer(self, base, numbers[0::3], numbers[1::3], numbers[2::3])
        return pointer, cursor + 1 + len(numbers)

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
        moved = [_semantic.add(offset, step, False) for offset, step in zip(self.offsets, steps, strict=True)]
        return BlockPointer(self.type, self.base, self.lengths, self.strides, moved)

    def store(self, *args: Any, _semantic: Any = None, **keywords: Any) -> Any:
        return _store(self, *args, **keywords | {"_semantic": _semantic})

    def elements(self, boundary_check: Any, s: Any) -> tuple[Any, Any]:
        """A pointer to each element, and their mask or None."""
        shape = self.type.block_shape
        checked = _items(boundary_check)
        if not set(checked) <= set(range(len(shape))):
            raise ValueError(f"boundary_check is {checked}, but the block has {len(shape)} axes")
        pointers, mask = self.base, None
        for axis, length in enumerate(shape):
            index = s.add(self.offsets[axis], s.cast(s.arange(0, length), core.int64), False)
            for other in range(len(shape)):
                if other != axis:
                    index = s.expand_dims(index, other)
            pointers = s.add(pointers, s.mul(index, self.strides[axis], False), False)
            if axis in checked:
                zero = s.scalar_constant(0, core.int64)
                inside = s.and_(s.greater_equal(index, zero), s.less_than(index, self.lengths[axis]))
                mask = inside if mask is None else s.and_(mask, inside)
        return pointers, mask


def _items(value: Any) -> list[Any]:
    """The entries of a tuple or a list, or a lone value as one entry."""
    value = unwrap(value)
    if value is None:
        return []
    return [unwrap(item) for item in value] if isinstance(value, tuple | list | core.tuple) else [value]


def _scalars(values: Any, name: str, rank: int, s: Any) -> list[Any]:
    scalars = [s.to_tensor(value) for value in _items(values)]
    if len(scalars) != rank or not all(scalar.type.is_int() for scalar in scalars):
        raise ValueError(f"`{name}` must hold one scalar integer for each of the block's {rank} axes")
    return [s.cast(scalar, core.int64) for scalar in scalars]


def _make_block_ptr(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any, _semantic: Any = None
) -> BlockPointer:
    if not (isinstance(base, core.tensor) and base.type.is_ptr()):
        raise ValueError("a block pointer's `base` must be a single pointer")
    block = tuple(_items(block_shape))
    if not block or not all(isinstance(length, int) and length > 0 for length in block):
        raise ValueError("`block_shape` must hold positive constexpr integers")
    if sorted(_items(order)) != list(range(len(block))):  # otherwise it is only a hint for a GPU's layout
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
    """Our version of one of Triton's functions, or None."""
    return _REPLACEMENTS.get(id(function))
