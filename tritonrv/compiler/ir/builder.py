"""Appending ops to a block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tritonrv.compiler.ir.nodes import OPS_BY_NAME, Block, Op, Value
from tritonrv.compiler.ir.ops import COMPARISONS
from tritonrv.compiler.ir.types import I1, I32, DType, Shape, Type
from tritonrv.errors import Location


class Builder:
    """Appends to `block`. New ops take the source position `loc`."""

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
        """Append any op, with a result of each of `types`."""
        op = OPS_BY_NAME[name](operands, self.loc, regions, **attrs)
        op.results = [Value(type_, op) for type_ in types]
        self.block.ops.append(op)
        return op

    @contextmanager
    def region(self, *arg_types: Type) -> Iterator[Block]:
        """Build into a new block for a while. The caller sets its `yields` and hands it to `emit`."""
        outer, self.block = self.block, Block([Value(type_) for type_ in arg_types])
        try:
            yield self.block
        finally:
            self.block = outer

    def const(self, number: float, dtype: DType) -> Value:
        value = float(number) if dtype.is_float else dtype.wrap(int(number))
        return self.emit("const", (), [Type(dtype)], value=value).result

    def apply(self, name: str, *operands: Value, dtype: DType | None = None, **attrs: Any) -> Value:
        """Append an elementwise op. Only a cast, a lookup or a `math` that changes type needs `dtype`."""
        if dtype is None:
            dtype = I1 if name in COMPARISONS else operands[name == "select"].dtype
        shape = max(operand.shape for operand in operands)
        return self.emit(name, operands, [Type(dtype, shape)], **attrs).result

    def resize(self, value: Value, dtype: DType) -> Value:
        """A signed integer at another width, or at the same. An i1 becomes 0 or 1."""
        if value.dtype is dtype:
            return value
        widen = "zext" if value.dtype is I1 else "sext"
        return self.apply(widen if value.dtype.bits < dtype.bits else "trunc", value, dtype=dtype)

    def iota(self, length: int) -> Value:
        return self.emit("iota", (), [Type(I32, (length,))]).result

    def view(self, name: str, value: Value, shape: Shape, **attrs: Any) -> Value:
        return self.emit(name, [value], [Type(value.dtype, shape)], **attrs).result

    def broadcast(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.view("broadcast", value, shape)

    def reshape(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.view("reshape", value, shape)

    def permute(self, value: Value, order: Sequence[int]) -> Value:
        return self.view("permute", value, tuple(value.shape[axis] for axis in order), order=tuple(order))

    def any_element(self, mask: Value) -> Value:
        """A scalar that says whether any element of a tile of i1 is set."""
        if not mask.shape:
            return mask
        with self.region(Type(I1), Type(I1)) as combine:
            combine.yields = [self.apply("or", *combine.args)]
        return self.emit("reduce", [self.reshape(mask, (mask.type.elements,))], [Type(I1)], [combine], axis=0).result

    def load(self, pointer: Value, dtype: DType, mask: Value | None = None, other: Value | None = None) -> Value:
        operands = [pointer, mask or self.const(1, I1), other or self.const(0, dtype)]
        return self.emit("load", operands, [Type(dtype, pointer.shape)]).result

    def store(self, pointer: Value, value: Value, mask: Value | None = None) -> Op:
        return self.emit("store", [pointer, value, mask or self.const(1, I1)])
