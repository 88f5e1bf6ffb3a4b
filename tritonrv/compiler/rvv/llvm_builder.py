"""What llvmlite's IR builder lacks: scalable vectors, bfloat, volatile accesses, and line tables kept simple.

Everything here prints in LLVM 18's syntax, which later versions also read.
"""

import os
import struct
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from llvmlite import ir

from tritonrv.compiler.ir.types import BF16, F16, F32, F64, PTR, DType, Type
from tritonrv.errors import Location

LLVMValue = Any  # llvmlite has no type annotations
POINTER, VOID, INT1, INT8, INT32, INT64 = ir.PointerType(), ir.VoidType(), *map(ir.IntType, (1, 8, 32, 64))


class _Spelled(ir.Type):  # type: ignore[misc]
    """A type that llvmlite doesn't know, by its spelling and its part in an intrinsic's name."""

    null = "zeroinitializer"

    def __init__(self, spelling: str, intrinsic_name: str) -> None:
        self.spelling, self.intrinsic_name = spelling, intrinsic_name

    def _to_string(self) -> str:
        return self.spelling

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Spelled) and other.spelling == self.spelling

    def __hash__(self) -> int:
        return hash(self.spelling)


_SCALARS = {
    F16: ir.HalfType(),
    BF16: _Spelled("bfloat", "bf16"),
    F32: ir.FloatType(),
    F64: ir.DoubleType(),
    PTR: POINTER,
}


def scalar_type(dtype: DType) -> Any:
    return _SCALARS.get(dtype) or ir.IntType(dtype.bits)


def vector_type(dtype: DType, count: int) -> Any:
    return _Spelled(f"<vscale x {count} x {scalar_type(dtype)}>", f"nxv{count}{dtype.name}")


def llvm_type(type_: Type) -> Any:
    return vector_type(type_.dtype, type_.lanes.count) if type_.lanes else scalar_type(type_.dtype)


def constant(number: float, dtype: DType) -> LLVMValue:
    if not dtype.is_float:
        return ir.Constant(scalar_type(dtype), number)
    # Any float is spelled as the double that equals it.
    if dtype is not F64:
        with np.errstate(over="ignore"):
            number = float(np.array(number, {F16: np.float16, BF16: ml_dtypes.bfloat16, F32: np.float32}[dtype]))
    return ir.FormattedConstant(scalar_type(dtype), f"0x{struct.unpack('<Q', struct.pack('<d', number))[0]:016X}")


def undefined(type_: Any) -> LLVMValue:
    return ir.FormattedConstant(type_, "undef")


class _Volatile:
    def descr(self, buf: list[str]) -> None:
        super().descr(buf)  # type: ignore[misc]
        verb, rest = buf.pop().split(" ", 1)
        buf.append(f"{verb} volatile {rest}")


class _VolatileLoad(_Volatile, ir.LoadInstr):  # type: ignore[misc]
    pass


class _VolatileStore(_Volatile, ir.StoreInstr):  # type: ignore[misc]
    pass


class LLVMBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Builds one function in a module of its own."""

    def __init__(
        self, symbol: str, arguments: Sequence[Any], attributes: Sequence[str], name: str, loc: Location
    ) -> None:
        module = ir.Module(name=symbol)
        module.triple = "riscv64-unknown-unknown-elf"
        module.data_layout = "e-m:e-p:64:64-i64:64-i128:128-n32:64-S128"
        function = ir.Function(module, ir.FunctionType(VOID, arguments), symbol)
        for attribute in attributes:
            set.add(function.attributes, attribute)  # its own `add` refuses those that it doesn't know
        super().__init__(function.append_basic_block("entry"))
        self._lines: dict[tuple[str, int], Any] = {}
        self._describe(name, loc)

    def _describe(self, name: str, loc: Location) -> None:
        module, file = self.module, self._file(loc.file)
        fields = {"file": file, "producer": "tritonrv", "isOptimized": True, "runtimeVersion": 0}
        tokens = {"language": ir.DIToken("DW_LANG_Python"), "emissionKind": ir.DIToken("LineTablesOnly")}
        unit = module.add_debug_info("DICompileUnit", fields | tokens, is_distinct=True)
        signature = module.add_debug_info("DISubroutineType", {"types": module.add_metadata([])})
        fields = {
            "name": name,
            "scope": file,
            "file": file,
            "line": loc.line,
            "scopeLine": loc.line,
            "type": signature,
            "unit": unit,
        }
        flags = {"spFlags": ir.DIToken("DISPFlagDefinition | DISPFlagOptimized")}
        self._subprogram = module.add_debug_info("DISubprogram", fields | flags, is_distinct=True)
        self.function.set_metadata("dbg", self._subprogram)
        module.add_named_metadata("llvm.dbg.cu", unit)
        for flag, value in (("Debug Info Version", 3), ("Dwarf Version", 4)):
            module.add_named_metadata("llvm.module.flags", [INT32(2), flag, INT32(value)])

    def _file(self, path: str) -> Any:
        directory, filename = os.path.split(path)
        return self.module.add_debug_info("DIFile", {"filename": filename, "directory": directory})

    def locate(self, loc: Location) -> None:
        loc = loc.in_user_code
        if (loc.file, loc.line) not in self._lines:
            fields = {"scope": self._subprogram, "file": self._file(loc.file), "discriminator": 0}
            scope = self.module.add_debug_info("DILexicalBlockFile", fields)
            self._lines[loc.file, loc.line] = self.module.add_debug_info(
                "DILocation", {"line": loc.line, "scope": scope}
            )
        self.debug_metadata = self._lines[loc.file, loc.line]

    def external(self, name: str, result: Any, arguments: Sequence[LLVMValue]) -> LLVMValue:
        declared = self.module.globals.get(name)
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(declared or ir.Function(self.module, signature, name), arguments)

    def intrinsic(self, name: str, result: Any, *arguments: LLVMValue) -> LLVMValue:
        """LLVM finds an intrinsic by its prefix and corrects the type suffixes itself: ours need only be unique."""
        types = [type_ for type_ in (result, *(argument.type for argument in arguments)) if type_ != VOID]
        suffixes = ["p0" if type_ == POINTER else type_.intrinsic_name for type_ in types]
        return self.external(".".join(["llvm", name, *suffixes]), result, arguments)

    def assembly(self, text: str, constraints: str, result: Any, *arguments: LLVMValue) -> LLVMValue:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(ir.InlineAsm(signature, text, constraints, side_effect=True), arguments)

    def read(self, pointer: LLVMValue, dtype: DType, volatile: bool = False) -> LLVMValue:
        return self._access(
            (_VolatileLoad if volatile else ir.LoadInstr)(self.block, pointer, typ=scalar_type(dtype)), dtype
        )

    def write(self, pointer: LLVMValue, value: LLVMValue, dtype: DType, volatile: bool = False) -> None:
        self._access((_VolatileStore if volatile else ir.StoreInstr)(self.block, value, pointer), dtype)

    def _access(self, instruction: Any, dtype: DType) -> LLVMValue:
        instruction.align = dtype.size
        self._insert(instruction)
        return instruction
