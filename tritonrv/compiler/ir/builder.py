"""Appending ops to a block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import OPS_BY_NAME, Block, Op, Value
from tritonrv.compiler.ir.types import I1, I32, DType, Shape, Symbol, Type
from tritonrv.errors import Location


def result_dtype(name: str, operands: Sequence[Value]) -> DType:
    """The element type that an elementwise op gives, unless it is a cast, a lookup or a `math` that changes type."""
    kind = OPS_BY_NAME[name]
    if issubclass(kind, ops.Comparison):
        return I1
    return operands[-1].dtype if kind is ops.Select else operands[0].dtype


class Builder:
    """Appends to `block`. New ops take the source position `loc`. An op is asked for by the name that it prints as."""

    def __init__(self, block: Block, loc: Location) -> None:
        self.block = block
        self.loc = loc

    def emit(
        self,
        name: str,
        operands: Sequence[Value] = (),
        types: Sequence[Type] = (),
        regions: Sequence[Block] = (),
        **attrs: Any,
    ) -> Op:
        """Appends any op, with a result of each of `types`."""
        op = OPS_BY_NAME[name](operands, self.loc, regions, **attrs)
        op.results = [Value(type_, op) for type_ in types]
        self.block.ops.append(op)
        return op

    @contextmanager
    def region(self, *arg_types: Type) -> Iterator[Block]:
        """Builds into a new block for a while. The caller sets its `yields` and hands it to `emit`."""
        outer, self.block = self.block, Block([Value(type_) for type_ in arg_types])
        try:
            yield self.block
        finally:
            self.block = outer

    def const(self, number: float, dtype: DType) -> Value:
        value = float(number) if dtype.is_float else dtype.wrap(int(number))
        return self.emit("const", (), [Type(dtype)], value=value).result

    def apply(self, name: str, *operands: Value, dtype: DType | None = None, **attrs: Any) -> Value:
        """Appends an elementwise op. `result_dtype` says which ops need a `dtype`."""
        shape = next((operand.shape for operand in operands if operand.shape), ())
        return self.emit(name, operands, [Type(dtype or result_dtype(name, operands), shape)], **attrs).result

    def resize(self, value: Value, dtype: DType) -> Value:
        """A signed integer at another width, or at the same. An i1 becomes 0 or 1."""
        if value.dtype is dtype:
            return value
        widen = "zext" if value.dtype is I1 else "sext"
        return self.apply(widen if value.dtype.bits < dtype.bits else "trunc", value, dtype=dtype)

    def iota(self, length: int | Symbol) -> Value:
        return self.emit("iota", (), [Type(I32, (length,))]).result

    def positions(self, shape: Shape, axis: int) -> Value:
        """The positions along one axis, as a tile that can be broadcast to `shape`."""
        along_axis = tuple(length if other == axis else 1 for other, length in enumerate(shape))
        return self.reshape(self.iota(shape[axis]), along_axis)

    def view(self, name: str, value: Value, shape: Shape, **attrs: Any) -> Value:
        return self.emit(name, [value], [Type(value.dtype, shape)], **attrs).result

    def broadcast(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.view("broadcast", value, shape)

    def reshape(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.view("reshape", value, shape)

    def permute(self, value: Value, order: Sequence[int]) -> Value:
        return self.view("permute", value, tuple(value.shape[axis] for axis in order), order=tuple(order))

    def combiner(self, name: str, dtype: DType) -> Block:
        """The region of a reduction, a scan or an atomic that applies one binary op."""
        with self.region(Type(dtype), Type(dtype)) as region:
            region.yields = [self.apply(name, *region.args)]
        return region

    def reduce(self, name: str, tile: Value, axis: int) -> Value:
        """Reduces one axis of a tile with a binary op."""
        result = Type(tile.dtype, tile.shape[:axis] + tile.shape[axis + 1 :])
        return self.emit("reduce", [tile], [result], [self.combiner(name, tile.dtype)], axis=axis).result

    def any_element(self, mask: Value) -> Value:
        """A scalar that says whether any element of a tile of i1 is set."""
        return self.reduce("or", self.reshape(mask, (mask.type.elements,)), axis=0) if mask.shape else mask

    def load(self, pointer: Value, dtype: DType, mask: Value | None = None, other: Value | None = None) -> Value:
        operands = [pointer, mask or self.const(1, I1), other or self.const(0, dtype)]
        return self.emit("load", operands, [Type(dtype, pointer.shape)]).result

    def store(self, pointer: Value, value: Value, mask: Value | None = None, **attrs: Any) -> Op:
        return self.emit("store", [pointer, value, mask or self.const(1, I1)], **attrs)
