"""Builds an LLVM module with one function, an instruction at a time."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tritonrv.compiler.ir.types import DType
from tritonrv.compiler.rvv.llvm.metadata import Metadata
from tritonrv.compiler.rvv.llvm.syntax import (
    INT1,
    POINTER,
    VOID,
    LLVMType,
    LLVMValue,
    comma_separated,
    constant,
    quoted,
    scalar_type,
)
from tritonrv.errors import Location

TRIPLE = "riscv64-unknown-unknown-elf"
DATA_LAYOUT = "e-m:e-p:64:64-i64:64-i128:128-n32:64-S128"


@dataclass
class Phi:
    """A phi becomes text only at the end, because a loop's phi is used before all its incoming values exist."""

    result: LLVMValue
    location: str
    incoming: list[tuple[LLVMValue, "BasicBlock"]]

    def __str__(self) -> str:
        pairs = comma_separated(f"[{value.spelling}, %{block.label}]" for value, block in self.incoming)
        return f"{self.result.spelling} = phi {self.result.type} {pairs}, !dbg {self.location}"


@dataclass
class BasicBlock:
    label: str
    instructions: list[str | Phi] = field(default_factory=list)


class LLVMBuilder:
    """Appends to `block`. New instructions take the source position `location`, which `locate` sets."""

    def __init__(
        self, symbol: str, parameters: Mapping[str, LLVMType], attributes: Sequence[str], name: str, loc: Location
    ) -> None:
        """`name` and `loc` say what a debugger calls the function, and where it finds its source."""
        self.parameters = {parameter: LLVMValue(type_, f"%{parameter}") for parameter, type_ in parameters.items()}
        self._signature = f"@{quoted(symbol)}({comma_separated(self.parameters.values())}) {' '.join(attributes)}"
        self._metadata = Metadata(name, loc)
        self._numbers = itertools.count()  # They make the names of values and blocks unique.
        self._blocks: list[BasicBlock] = []
        self._declarations: dict[str, str] = {}  # by the function's name
        self._tables: dict[str, LLVMValue] = {}  # by the text that defines each
        self.block = self.new_block("entry")
        self.location = self._metadata.location(loc)

    def module_text(self) -> str:
        lines = [f"target datalayout = {quoted(DATA_LAYOUT)}", f"target triple = {quoted(TRIPLE)}", ""]
        lines += [f"{table.spelling} = {definition}" for definition, table in self._tables.items()]
        lines.append(f"define void {self._signature} !dbg {self._metadata.subprogram} {{")
        for block in self._blocks:
            lines.append(f"{block.label}:")
            lines += [f"  {instruction}" for instruction in block.instructions]
        lines += ["}", "", *self._declarations.values(), "", *self._metadata.lines(), ""]
        return "\n".join(lines)

    def locate(self, loc: Location) -> None:
        self.location = self._metadata.location(loc)

    def table(self, numbers: Sequence[float], dtype: DType) -> LLVMValue:
        """The address of an array of constants. Equal arrays are defined only once."""
        elements = comma_separated(constant(number, dtype) for number in numbers)
        definition = f"private constant [{len(numbers)} x {scalar_type(dtype)}] [{elements}], align {dtype.size}"
        return self._tables.setdefault(definition, LLVMValue(POINTER, f"@table{len(self._tables)}"))

    # Arithmetic

    def binary(self, opcode: str, left: LLVMValue, right: LLVMValue) -> LLVMValue:
        """The opcode may have flags after it, as in "add nsw"."""
        return self._define(left.type, f"{opcode} {left}, {right.spelling}")

    def fneg(self, value: LLVMValue) -> LLVMValue:
        return self._define(value.type, f"fneg {value}")

    def icmp(self, predicate: str, left: LLVMValue, right: LLVMValue) -> LLVMValue:
        return self._define(INT1, f"icmp {predicate} {left}, {right.spelling}")

    def fcmp(self, predicate: str, left: LLVMValue, right: LLVMValue) -> LLVMValue:
        return self._define(INT1, f"fcmp {predicate} {left}, {right.spelling}")

    def select(self, condition: LLVMValue, if_true: LLVMValue, if_false: LLVMValue) -> LLVMValue:
        return self._define(if_true.type, f"select {condition}, {if_true}, {if_false}")

    def cast(self, opcode: str, value: LLVMValue, type_: LLVMType) -> LLVMValue:
        """A value that has the type already is returned as it is."""
        return value if value.type == type_ else self._define(type_, f"{opcode} {value} to {type_}")

    # Memory

    def add_bytes(self, pointer: LLVMValue, offset: LLVMValue) -> LLVMValue:
        return self._define(POINTER, f"getelementptr i8, {pointer}, {offset}")

    def load(self, pointer: LLVMValue, dtype: DType, volatile: bool = False) -> LLVMValue:
        opcode, type_ = "load volatile" if volatile else "load", scalar_type(dtype)
        return self._define(type_, f"{opcode} {type_}, {pointer}, align {dtype.size}")

    def store(self, pointer: LLVMValue, value: LLVMValue, dtype: DType) -> None:
        self._append(f"store {value}, {pointer}, align {dtype.size}")

    def atomic_rmw(self, operation: str, pointer: LLVMValue, value: LLVMValue) -> LLVMValue:
        return self._define(value.type, f"atomicrmw {operation} {pointer}, {value} acq_rel")

    def compare_and_swap(self, pointer: LLVMValue, expected: LLVMValue, new: LLVMValue) -> tuple[LLVMValue, LLVMValue]:
        """Gives the old element, and whether it was replaced."""
        pair = self._define(LLVMType(f"{{{new.type}, i1}}"), f"cmpxchg {pointer}, {expected}, {new} acq_rel acquire")
        return self._define(new.type, f"extractvalue {pair}, 0"), self._define(INT1, f"extractvalue {pair}, 1")

    def fence(self) -> None:
        self.block.instructions.append("fence seq_cst")  # It has no entry of its own in the line table.

    # Calls. Where the result's type is VOID, the value that comes back must not be used.

    def call(self, name: str, result: LLVMType, *arguments: LLVMValue) -> LLVMValue:
        """Calls a function from outside the module. Its first call declares it."""
        if name not in self._declarations:
            argument_types = comma_separated(argument.type for argument in arguments)
            self._declarations[name] = f"declare {result} @{name}({argument_types})"
        return self._call(f"@{name}", result, arguments)

    def intrinsic(self, name: str, result: LLVMType, *arguments: LLVMValue) -> LLVMValue:
        """LLVM finds an intrinsic by its prefix and corrects the type suffixes itself, so ours need only be unique."""
        suffixes = [argument.type.suffix for argument in arguments]
        if result is not VOID:
            suffixes.insert(0, result.suffix)
        return self.call(".".join(["llvm", name, *suffixes]), result, *arguments)

    def assembly(self, text: str, constraints: str, result: LLVMType, *arguments: LLVMValue) -> LLVMValue:
        return self._call(f"asm sideeffect {quoted(text)}, {quoted(constraints)}", result, arguments)

    def assembly_with_results(
        self, text: str, constraints: str, results: Sequence[LLVMType], *arguments: LLVMValue
    ) -> list[LLVMValue]:
        """LLVM hands several results back as one structure."""
        if len(results) == 1:
            return [self.assembly(text, constraints, results[0], *arguments)]
        structure = self.assembly(text, constraints, LLVMType(f"{{{comma_separated(results)}}}"), *arguments)
        return [self._define(type_, f"extractvalue {structure}, {field}") for field, type_ in enumerate(results)]

    # Control flow

    def new_block(self, name: str) -> BasicBlock:
        """Adds an empty block at the function's end. The builder stays where it is."""
        self._blocks.append(BasicBlock(f"{name}.{next(self._numbers)}"))
        return self._blocks[-1]

    def phi(self, *incoming: tuple[LLVMValue, BasicBlock]) -> Phi:
        first_value, _ = incoming[0]
        phi = Phi(self._new_value(first_value.type), self.location, list(incoming))
        self.block.instructions.append(phi)
        return phi

    def jump(self, target: BasicBlock) -> None:
        self._append(f"br label %{target.label}")

    def branch(self, condition: LLVMValue, if_true: BasicBlock, if_false: BasicBlock, rare: bool = False) -> None:
        weights = f", !prof {self._metadata.rare_branch_weights()}" if rare else ""
        self._append(f"br {condition}, label %{if_true.label}, label %{if_false.label}{weights}")

    def return_void(self) -> None:
        self._append("ret void")

    def _call(self, callee: str, result: LLVMType, arguments: Sequence[LLVMValue]) -> LLVMValue:
        instruction = f"call {result} {callee}({comma_separated(arguments)})"
        if result is not VOID:
            return self._define(result, instruction)
        self._append(instruction)
        return LLVMValue(VOID, "")

    def _new_value(self, type_: LLVMType) -> LLVMValue:
        # Bare numbers would have to rise through the text, and the blocks are not filled in that order.
        return LLVMValue(type_, f"%t{next(self._numbers)}")

    def _define(self, type_: LLVMType, instruction: str) -> LLVMValue:
        result = self._new_value(type_)
        self._append(f"{result.spelling} = {instruction}")
        return result

    def _append(self, instruction: str) -> None:
        self.block.instructions.append(f"{instruction}, !dbg {self.location}")
