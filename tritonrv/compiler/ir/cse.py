"""A builder that computes each pure value once, and outside every loop that it does not depend on."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.types import DType, Type
from tritonrv.errors import Location


@dataclass
class _Scope:
    block: Block
    sealed: bool  # it may not run at all, so its work must stay inside
    known: dict[Hashable, Op] = field(default_factory=dict)


class CseBuilder(Builder):
    """Ops named in `pure` are looked up before they are built, and land in the outermost block that they can.

    That works because an op with regions joins its block only once they are finished: until then, whatever
    is appended to an outer block comes before it.
    """

    def __init__(self, block: Block, loc: Location, pure: frozenset[str]) -> None:
        super().__init__(block, loc)
        self.pure = pure
        self._scopes = [_Scope(block, sealed=True)]
        self._depth: dict[Value, int] = {}
        self._integers: dict[tuple[float, DType], Value] = {}

    @contextmanager
    def region(self, *arg_types: Type, sealed: bool = False) -> Iterator[Block]:
        with super().region(*arg_types) as block:
            self._depth.update(dict.fromkeys(block.args, len(self._scopes)))
            self._scopes.append(_Scope(block, sealed))
            try:
                yield block
            finally:
                self._scopes.pop()

    def const(self, number: float, dtype: DType) -> Value:
        if dtype.is_float:
            return super().const(number, dtype)
        if (number, dtype) not in self._integers:  # a short cut: most of what is asked for is these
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
        depth = len(self._scopes) - 1
        if regions or name not in self.pure:
            op = super().emit(name, operands, types, regions, **attrs)
        else:
            key = (name, *operands, *types, *((key, _exactly(value)) for key, value in attrs.items()))
            for scope in self._scopes:
                if key in scope.known:
                    return scope.known[key]
            needed = max(map(self.depth, operands), default=0)
            while depth > needed and (name == "const" or not self._scopes[depth].sealed):
                depth -= 1
            inner, self.block = self.block, self._scopes[depth].block
            op = self._scopes[depth].known[key] = super().emit(name, operands, types, **attrs)
            self.block = inner
        for result in op.results:
            self._depth[result] = depth
        return op


def _exactly(attr: Any) -> Hashable:
    """A key that tells 0.0 from -0.0, and finds a NaN again."""
    return (repr(attr), math.copysign(1, attr)) if isinstance(attr, float) else attr
