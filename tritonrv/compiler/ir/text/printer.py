"""Writes a kernel as text."""

import dataclasses
import math
import re
from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import DType, Lanes, Symbol, Type

INDENT = "  "


def print_kernel(kernel: Kernel) -> str:
    printer = _Printer()
    printer.lines.append(f"kernel {_identifier(kernel.name)}({printer.declare(kernel.params)}) {{")
    printer.block(kernel.body, "")
    declarations = [f"{name} = {printer.record(lanes)}" for lanes, name in printer.lanes_names.items()]
    return "\n".join(declarations + printer.lines) + "\n"


def _identifier(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.lanes_names: dict[Lanes, str] = {}
        self._taken: set[str] = set()

    def block(self, block: Block, indent: str) -> None:
        for op in block.ops:
            if not isinstance(op, ops.Const):
                self._op(op, indent + INDENT)
        if block.yields:
            self.lines.append(f"{indent}{INDENT}yield {self._use(block.yields)}")
        self.lines.append(indent + "}")

    def declare(self, values: Sequence[Value]) -> str:
        for value in values:
            name = _identifier(value.name) or str(len(self.names))
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self.names[value] = f"%{name}"
        return ", ".join(f"{self.names[value]}: {self._type(value.type)}" for value in values)

    def record(self, record: object) -> str:
        """A dataclass as a call of its constructor, without the fields that have their defaults."""
        assert dataclasses.is_dataclass(record)
        fields = [field.name for field in dataclasses.fields(record) if getattr(record, field.name) != field.default]
        return f"{type(record).__name__}({self._keywords(record, fields)})"

    def _op(self, op: Op, indent: str) -> None:
        if isinstance(op, ops.Nest) and op.schedule:
            self.lines += [f"{indent}; {line}" for line in op.schedule.describe(op.shape)]
        words = [self.declare(op.results), "="] if op.results else []
        words.append(op.name)
        if op.operands:
            words.append(self._use(op.operands))
        if attributes := [name for name in op.attribute_types if not _has_default_value(op, name)]:
            words.append(f"[{self._keywords(op, attributes)}]")
        self.lines.append(indent + " ".join(words))
        for region in _regions_to_print(op.regions):
            self.lines[-1] += f" ({self.declare(region.args)}) {{" if region.args else " {"
            self.block(region, indent)

    def _use(self, values: Sequence[Value]) -> str:
        words = []
        for value in values:
            if constant := value.defined_by(ops.Const):
                words.append(f"{value.dtype} {self._literal(constant.value)}")
            else:
                words.append(self.names.get(value, "%undefined"))
        return ", ".join(words)

    def _type(self, type_: Type) -> str:
        return f"{type_.dtype}<{self._literal(type_.lanes)}>" if type_.lanes else repr(type_)

    def _keywords(self, owner: object, names: Sequence[str]) -> str:
        return ", ".join(f"{name}={self._literal(getattr(owner, name))}" for name in names)

    def _literal(self, thing: object) -> str:
        if isinstance(thing, tuple):
            items = ", ".join(map(self._literal, thing))
            return f"({items},)" if len(thing) == 1 else f"({items})"
        if isinstance(thing, float) and math.isnan(thing):
            return "-nan" if math.copysign(1, thing) < 0 else "nan"
        if isinstance(thing, float):
            return repr(float(thing))  # numpy's floats would print their own type
        if isinstance(thing, Lanes):
            return self.lanes_names.setdefault(thing, f"lanes{len(self.lanes_names)}")
        if isinstance(thing, Type) and not thing.shape:
            return f"{thing.dtype}[()]"  # to tell a scalar's type from an element type
        if dataclasses.is_dataclass(thing) and not isinstance(thing, (Type, DType, Symbol)):
            return self.record(thing)
        return repr(thing)


def _has_default_value(op: Op, attribute: str) -> bool:
    return hasattr(type(op), attribute) and getattr(op, attribute) == getattr(type(op), attribute)


def _regions_to_print(regions: Sequence[Block]) -> list[Block]:
    """An `if` needs no empty `otherwise` in the text, nor a nest an empty epilogue."""

    def is_empty(region: Block) -> bool:
        return not (region.args or region.yields) and all(isinstance(op, ops.Const) for op in region.ops)

    return [region for position, region in enumerate(regions) if position == 0 or not is_empty(region)]
