"""SSA values, operations and blocks. Tile IR and loop IR share them, and differ only in their operations."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tritonrv.errors import Location
from tritonrv.ir.types import DType, Shape, Type


@dataclass(eq=False, slots=True)
class Value:
    """The result of `op`, or a block's argument when `op` is None."""

    type: Type
    op: "Op | None" = field(default=None, repr=False)
    name: str = ""  # a kernel parameter's name in the source

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def constant(self) -> Any:
        """The number that every element holds, or None if it isn't known."""
        op = self.op
        if op and op.name == "broadcast":
            return op.operands[0].constant
        return op.attrs["value"] if op and op.name == "const" else None

    def made_by(self, *names: str) -> "Op | None":
        return self.op if self.op and self.op.name in names else None


@dataclass(eq=False, slots=True)
class Op:
    name: str
    operands: list[Value]
    loc: Location
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: list["Block"] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    def walk(self) -> Iterator["Op"]:
        """This op, then every op inside it."""
        return Block(ops=[self]).walk() if self.regions else iter([self])

    def captures(self) -> list[Value]:
        """The values from outside that its regions use."""
        regions = [region for op in self.walk() for region in op.regions]
        ops = [op for region in regions for op in region.ops]
        made = {value for op in ops for value in op.results} | {arg for region in regions for arg in region.args}
        used = [value for op in ops for value in op.operands] + [value for region in regions for value in region.yields]
        return [value for value in dict.fromkeys(used) if value not in made]


@dataclass(eq=False, slots=True)
class Block:
    """Ops in order. They may use any earlier value of an enclosing block. `yields` go to the op that owns it."""

    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        pending = self.ops[::-1]
        while pending:
            op = pending.pop()
            yield op
            for region in reversed(op.regions):
                pending += region.ops[::-1]

    def blocks(self) -> list["Block"]:
        """This block, then every block inside it."""
        return [self, *(region for op in self.walk() for region in op.regions)]


@dataclass(eq=False)
class Kernel:
    """One program of a launch. Its parameters are scalars: constexprs are gone, and tuples are flat."""

    name: str
    body: Block
    loc: Location

    @property
    def params(self) -> list[Value]:
        return self.body.args
