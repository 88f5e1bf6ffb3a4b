"""Common subexpression elimination and loop-invariant code motion, done as ops are built."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import OPS_BY_NAME, Block, Op, Value
from tritonrv.compiler.ir.types import DType, Type
from tritonrv.errors import Location

# These can't trap and depend on nothing but their operands, so they may be computed earlier or only once.
_PURE_KINDS = (
    ops.Elementwise, ops.View, ops.Const, ops.Iota, ops.ProgramId, ops.NumPrograms, ops.GridSize, ops.ProgramRange,
    ops.Undefined, ops.LaneIndex, ops.Table, ops.AnyLane,
)  # fmt: skip
_PURE_NAMES = frozenset(name for name, kind in OPS_BY_NAME.items() if issubclass(kind, _PURE_KINDS))


@dataclass
class _OpenBlock:
    block: Block
    conditional: bool  # It may not run at all, so its work is not hoisted out of it.
    pure_ops: dict[Hashable, Op] = field(default_factory=dict)


class CseBuilder(Builder):
    """A pure op is looked up before it is built, and lands in the outermost block where its operands are known.

    That works because an op with regions joins its block only once they are finished. Until then, whatever is appended
    to an outer block comes before it.
    """

    def __init__(self, block: Block, loc: Location) -> None:
        super().__init__(block, loc)
        self._open = [_OpenBlock(block, conditional=True)]
        self._depth: dict[Value, int] = {}
        self._integers: dict[tuple[float, DType], Value] = {}

    @contextmanager
    def region(self, *arg_types: Type, conditional: bool = False) -> Iterator[Block]:
        with super().region(*arg_types) as block:
            self._depth.update(dict.fromkeys(block.args, len(self._open)))
            self._open.append(_OpenBlock(block, conditional))
            try:
                yield block
            finally:
                self._open.pop()

    def const(self, number: float, dtype: DType) -> Value:
        if dtype.is_float:
            return super().const(number, dtype)
        # Most of what is asked for is integer constants, so they have a faster look-up of their own.
        if (number, dtype) not in self._integers:
            self._integers[number, dtype] = super().const(number, dtype)
        return self._integers[number, dtype]

    def depth(self, value: Value) -> int:
        """How many regions enclose the value's definition."""
        return self._depth.get(value, 0)

    def emit(
        self,
        name: str,
        operands: Sequence[Value] = (),
        types: Sequence[Type] = (),
        regions: Sequence[Block] = (),
        **attrs: Any,
    ) -> Op:
        depth = len(self._open) - 1
        if regions or name not in _PURE_NAMES:
            op = super().emit(name, operands, types, regions, **attrs)
        else:
            key = (name, *operands, *types, *((attr, _as_key(value)) for attr, value in attrs.items()))
            for enclosing in self._open:
                if key in enclosing.pure_ops:
                    return enclosing.pure_ops[key]
            depth_of_operands = max(map(self.depth, operands), default=0)
            while depth > depth_of_operands and (name == "const" or not self._open[depth].conditional):
                depth -= 1
            current, self.block = self.block, self._open[depth].block
            op = self._open[depth].pure_ops[key] = super().emit(name, operands, types, **attrs)
            self.block = current
        for result in op.results:
            self._depth[result] = depth
        return op


def _as_key(attribute: Any) -> Hashable:
    """Floats need care, since 0.0 equals -0.0 and a NaN equals nothing."""
    return (repr(attribute), math.copysign(1, attribute)) if isinstance(attribute, float) else attribute
