"""SSA values, operations and blocks. Every level of the IR shares them, and differs only in its ops."""

import builtins
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.types import DType, Shape, StaticShape, Type
from tritonrv.errors import Location

AnOp = TypeVar("AnOp", bound="Op")

OPS_BY_NAME: dict[str, type["Op"]] = {}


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
    def static_shape(self) -> StaticShape:
        return self.type.static_shape

    @property
    def is_vector(self) -> bool:
        return self.type.lanes is not None

    @property
    def constant(self) -> Any:
        """The number that every element holds, or None if it isn't known."""
        return self.op.constant if self.op else None

    def defined_by(self, *kinds: builtins.type[AnOp]) -> AnOp | None:
        """The op that defines this value, if it is of one of these kinds."""
        return self.op if isinstance(self.op, kinds) else None


class Operand:
    """Names one of an op's operands by its position."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, op: "Op", owner: object = None) -> Value:
        return op.operands[self.position]

    def __set__(self, op: "Op", value: Value) -> None:
        op.operands[self.position] = value


class Operands:
    """Names a run of any number of an op's operands."""

    def __init__(self, start: int, stop: int | None = None) -> None:
        self.positions = slice(start, stop)

    def __get__(self, op: "Op", owner: object = None) -> list[Value]:
        return op.operands[self.positions]

    def __set__(self, op: "Op", values: Sequence[Value]) -> None:
        op.operands[self.positions] = values


class Region:
    """Names one of an op's regions by its position."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, op: "Op", owner: object = None) -> "Block":
        return op.regions[self.position]


class Op:
    """An operation. Each kind is a subclass, declared in the package `ops` like this:

        class Load(Access, name="load", until=Level.SCHEDULED):
            mask = Operand(1)
            volatile: bool = False

    An annotated name is an attribute, which must be given unless it has a default. `since` and `until` are the first
    and the last level at which the op may stand. A subclass without a `name` only groups others.
    """

    # The structure lives in slots, so that an op's `__dict__` holds its attributes and nothing else.
    __slots__ = ("loc", "operands", "regions", "results")

    name: ClassVar[str]
    first_level: ClassVar[Level] = Level.PARSED
    last_level: ClassVar[Level] = Level.RVV
    attribute_types: ClassVar[dict[str, Any]] = {}
    operand_count: ClassVar[int] = 0  # without those that an `Operands` names
    is_variadic: ClassVar[bool] = False
    region_count: ClassVar[int] = 0

    def __init_subclass__(cls, name: str = "", since: Level | None = None, until: Level | None = None) -> None:
        inherited = [base.attribute_types for base in cls.__bases__ if issubclass(base, Op)]
        declared = [*inherited, inspect.get_annotations(cls)]
        cls.attribute_types = {attribute: type_ for types in declared for attribute, type_ in types.items()}
        members = {key: member for base in reversed(cls.__mro__) for key, member in vars(base).items()}.values()
        cls.operand_count = sum(isinstance(member, Operand) for member in members)
        cls.is_variadic = any(isinstance(member, Operands) for member in members)
        cls.region_count = sum(isinstance(member, Region) for member in members)
        if since is not None:
            cls.first_level = since
        if until is not None:
            cls.last_level = until
        if name:
            cls.name = name
            OPS_BY_NAME[name] = cls

    def __init__(
        self, operands: Sequence[Value], loc: Location, regions: Sequence["Block"] = (), /, **attributes: Any
    ) -> None:
        self.operands = list(operands)
        self.loc = loc
        self.regions = list(regions)
        self.results: list[Value] = []
        if attributes:
            self.__dict__.update(attributes)

    def __repr__(self) -> str:
        return f"<{self.name} at {self.loc}>"

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that have been set, for copying and printing. Other code reads each by its name."""
        return self.__dict__

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def constant(self) -> Any:
        """The number that every element of the result holds, or None if it isn't known."""
        return None

    @property
    def has_own_effect(self) -> bool:
        """Whether the op must run even if nothing uses its results, whatever its regions hold."""
        return not (self.results or self.regions)

    def taking_over(self, old: "Op") -> "Op":
        """Makes this op the one that defines the results of `old`, so that their users need no change."""
        self.results = old.results
        for result in self.results:
            result.op = self
        return self

    def has_effects(self) -> bool:
        """Whether the op, or any op inside it, has an effect."""
        return any(op.has_own_effect for op in self.walk())

    def walk(self) -> Iterator["Op"]:
        """This op, then every op inside it."""
        return Block(ops=[self]).walk() if self.regions else iter([self])

    def defined_inside(self) -> list[Value]:
        """The arguments and results in its regions, at any depth."""
        values: list[Value] = []
        for op in self.walk():
            for region in op.regions:
                values += region.args
                values += [result for inner in region.ops for result in inner.results]
        return values

    def captures(self) -> list[Value]:
        """The values from outside that its regions use."""
        if not self.regions:
            return []
        regions = [region for op in self.walk() for region in op.regions]
        used = [value for region in regions for op in region.ops for value in op.operands]
        used += [value for region in regions for value in region.yields]
        inside = set(self.defined_inside())
        return [value for value in dict.fromkeys(used) if value not in inside]


@dataclass(eq=False, slots=True)
class Block:
    """Ops in order. They may use any earlier value of an enclosing block. `yields` go to the op that owns it."""

    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every op at any depth, in the order of the text."""
        pending = self.ops[::-1]
        while pending:
            op = pending.pop()
            yield op
            for region in reversed(op.regions):
                pending += region.ops[::-1]

    def find(self, *kinds: type[AnOp]) -> list[AnOp]:
        """Every op of these kinds at any depth, in the order of the text."""
        return [op for op in self.walk() if isinstance(op, kinds)]

    def replace_uses(self, replacements: Mapping[Value, Value]) -> None:
        """Changes the operands and yields at any depth."""
        for block in self.blocks():
            for values in (block.yields, *(op.operands for op in block.ops)):
                values[:] = [replacements.get(value, value) for value in values]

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
