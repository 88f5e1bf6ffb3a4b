"""How LLVM spells types, values and strings."""

import functools
import struct
from collections.abc import Iterable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir.types import BF16, F16, F32, F64, INTEGERS, PTR, DType, Type


@dataclass(frozen=True, slots=True)
class LLVMType:
    spelling: str
    suffix: str = ""  # what stands for it in an intrinsic's name

    def __str__(self) -> str:
        return self.spelling


@dataclass(eq=False, slots=True)
class LLVMValue:
    """A register, a global or a constant. It prints with its type in front, as most operands are written."""

    type: LLVMType
    spelling: str

    def __str__(self) -> str:
        return f"{self.type.spelling} {self.spelling}"


def integer_type(bits: int) -> LLVMType:
    return LLVMType(f"i{bits}", f"i{bits}")


VOID = LLVMType("void")
POINTER = LLVMType("ptr", "p0")
INT1, INT32, INT64 = integer_type(1), integer_type(32), integer_type(64)

_SCALAR_TYPES = {
    **{dtype: integer_type(bits) for bits, dtype in INTEGERS.items()},
    F16: LLVMType("half", "f16"),
    BF16: LLVMType("bfloat", "bf16"),
    F32: LLVMType("float", "f32"),
    F64: LLVMType("double", "f64"),
    PTR: POINTER,
}
_NUMPY_FLOATS = {F16: np.float16, BF16: ml_dtypes.bfloat16, F32: np.float32, F64: np.float64}
_UNESCAPED_BYTES = frozenset(range(ord(" "), ord("~") + 1)) - set(b'"\\')


def scalar_type(dtype: DType) -> LLVMType:
    """Floats of 8 bits have no LLVM type. They are held as integers."""
    return _SCALAR_TYPES.get(dtype) or integer_type(dtype.bits)


@functools.cache
def vector_type(dtype: DType, count: int) -> LLVMType:
    element = scalar_type(dtype)
    return LLVMType(f"<vscale x {count} x {element}>", f"nxv{count}{element.suffix}")


def llvm_type(type_: Type) -> LLVMType:
    return vector_type(type_.dtype, type_.lanes.count) if type_.lanes else scalar_type(type_.dtype)


def integer(number: int, type_: LLVMType = INT64) -> LLVMValue:
    return LLVMValue(type_, str(number))


def constant(number: float, dtype: DType) -> LLVMValue:
    """LLVM spells a float of any width as the bits of the double that equals it."""
    if not dtype.is_float:
        return integer(int(number), scalar_type(dtype))
    with np.errstate(over="ignore"):
        rounded = float(np.array(number, _NUMPY_FLOATS[dtype]))
    return LLVMValue(scalar_type(dtype), "0x" + struct.pack(">d", rounded).hex().upper())


def undefined(type_: LLVMType) -> LLVMValue:
    return LLVMValue(type_, "undef")


def comma_separated(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def quoted(text: str) -> str:
    """Any text as a string or a quoted name. A quote, a backslash or an unprintable byte is written in hex."""
    encoded = text.encode(errors="surrogateescape")  # Python holds a path's undecodable bytes as surrogates.
    return '"' + "".join(chr(byte) if byte in _UNESCAPED_BYTES else f"\\{byte:02X}" for byte in encoded) + '"'
