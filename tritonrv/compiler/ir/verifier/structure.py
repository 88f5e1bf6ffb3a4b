"""Checks what holds for every op: SSA form, its level, and the operands, regions and attributes that it declares."""

import types
import typing
from typing import Any

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import PTR, Symbol, max_length
from tritonrv.compiler.ir.verifier.checks import Broken, require
from tritonrv.compiler.ir.verifier.tile_rules import check_types
from tritonrv.compiler.ir.verifier.vector_rules import check_loop_types
from tritonrv.errors import CompileError


class InvalidIR(CompileError):
    """A pass has broken the IR. The fault is tritonrv's, not the kernel's."""


def verify(kernel: Kernel, level: Level = Level.PARSED) -> None:
    """Raises `InvalidIR` at the first op that breaks a rule."""
    try:
        require(not kernel.body.yields, "a kernel yields nothing")
        require(not any(param.shape or param.is_vector for param in kernel.params), "a kernel takes scalars")
        _Verifier(level).check_region(kernel.body)
    except Broken as problem:
        raise InvalidIR(kernel.loc.explain(f"invalid IR: {problem}")) from None


class _Verifier:
    def __init__(self, level: Level) -> None:
        self.level = level
        self.defined: set[Value] = set()
        self.visible: dict[Value | Symbol, None] = {}  # in order of definition, so that a region's own can be dropped

    def check_region(self, region: Block) -> None:
        visible_outside = len(self.visible)
        self._define(region.args, None)
        self._check_ops(region, in_nest=False)
        require(all(value in self.visible for value in region.yields), "a region yields a value that it can't see")
        while len(self.visible) > visible_outside:
            self.visible.popitem()

    def _check_ops(self, block: Block, in_nest: bool) -> None:
        for op in block.ops:
            try:
                self._check_op(op, in_nest)
            except (Broken, ValueError, IndexError) as problem:  # the last two come from unpacking too few values
                raise InvalidIR(op.loc.explain(f"invalid IR: `{_signature(op)}`: {problem}")) from None

    def _check_op(self, op: Op, in_nest: bool) -> None:
        require(op.first_level <= self.level <= op.last_level, f"it can't stand at the level {self.level.name}")
        require(all(value in self.visible for value in op.operands), "an operand is not defined before it")
        require(len(op.regions) == op.region_count, "it has the wrong number of regions")
        _check_operand_count(op, self.level)
        _check_attributes(op)
        if self.level >= Level.NESTS:
            is_root_on_tile = isinstance(op, ops.Root) and bool(op.domain)
            require(is_root_on_tile == in_nest, "a nest holds the roots on tiles, and nothing else")
        if isinstance(op, ops.Nest) and self.level is Level.SCHEDULED:
            require(op.schedule, "it has no schedule")
        if isinstance(op, ops.Extent):
            self.visible[op.symbol] = None
        if isinstance(op, ops.Root):
            symbols = [length for length in op.domain if isinstance(length, Symbol)]
            require(all(symbol in self.visible for symbol in symbols), "no `extent` has defined its symbolic length")
        for region in op.regions:
            if isinstance(op, ops.Nest):
                self._check_ops(region, in_nest=True)
            else:
                self.check_region(region)
        if self.level.has_tiles:
            check_types(op)
        else:
            check_loop_types(op, self.level)
        self._define(op.results, op)

    def _define(self, values: list[Value], owner: Op | None) -> None:
        for value in values:
            require(value not in self.defined, "a value is defined twice")
            require(value.op is owner, "a value names the wrong op as its source")
            if self.level.has_tiles:
                is_allowed = not value.is_vector and all(max_length(length) > 0 for length in value.shape)
                is_allowed &= value.type.is_static or self.level >= Level.GRID
            else:
                is_allowed = not value.shape and (value.dtype is not PTR or isinstance(owner, ops.ToPointer))
            if not is_allowed:
                raise Broken(f"{value.type} is no type of the level {self.level.name}")
            self.defined.add(value)
            self.visible[value] = None


def _signature(op: Op) -> str:
    operands = ", ".join(str(value.type) for value in op.operands)
    results = ", ".join(str(value.type) for value in op.results)
    return f"{op.name}({operands}) -> {results or '()'}"


def _check_operand_count(op: Op, level: Level) -> None:
    takes_vl = level is Level.LOOPS and isinstance(op, ops.Elementwise) and op.result.is_vector
    declared = op.operand_count + takes_vl
    is_right = len(op.operands) >= declared if op.is_variadic else len(op.operands) == declared
    require(is_right, "it has the wrong number of operands")


def _check_attributes(op: Op) -> None:
    for name in op.attrs:
        require(name in op.attribute_types, f"it has no attribute `{name}`")
    for name, type_ in op.attribute_types.items():
        require(hasattr(op, name), f"it needs the attribute `{name}`")
        if not _has_type(getattr(op, name), type_):
            raise Broken(f"its `{name}` can't be {getattr(op, name)!r}")


def _has_type(thing: object, annotation: Any) -> bool:
    """`isinstance` for the annotations that attributes have: classes, literals, unions and tuples of any length."""
    if isinstance(annotation, type):
        return isinstance(thing, annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return thing in arguments
    if origin in (typing.Union, types.UnionType):
        return any(_has_type(thing, choice) for choice in arguments)
    return isinstance(thing, tuple) and all(_has_type(item, arguments[0]) for item in thing)
