"""The records that the parser makes. They hold TTIR as it is written, before any op has been given a meaning.

Types and attributes are decoded on demand. A wrong spelling then raises ValueError or KeyError.
"""

import functools
import re
from dataclasses import dataclass, field

from tritonrv.compiler.ir.types import DTYPES, PTR, Type
from tritonrv.errors import Location

_TENSOR = re.compile(r"tensor<((?:[1-9]\d*x)+)(.+)>")
_POINTER = re.compile(r'!tt\.ptr<(.+?)(?:,(?:"\w+"|\d+))?>')
_ESCAPE = re.compile(rb'\\([0-9A-Fa-f]{2}|[\\"nt])')
_NAMED_ESCAPES = {b"\\": b"\\", b'"': b'"', b"n": b"\n", b"t": b"\t"}


def unquote(literal: str) -> str:
    """The text of a string literal. MLIR writes each byte outside ASCII as `\\E6`."""

    def unescape(match: re.Match[bytes]) -> bytes:
        return _NAMED_ESCAPES.get(match[1]) or bytes.fromhex(match[1].decode())

    escaped = literal[1:-1].encode(errors="replace")
    return _ESCAPE.sub(unescape, escaped).decode(errors="surrogateescape")


def _split_tensor(spelling: str) -> tuple[tuple[int, ...], str]:
    """Splits `tensor<4x8xf32>` into its shape and its element type. A scalar has an empty shape."""
    tensor = _TENSOR.fullmatch(spelling)
    if not tensor:
        return (), spelling
    lengths, element = tensor.groups()
    return tuple(int(length) for length in lengths.removesuffix("x").split("x")), element


@functools.lru_cache(maxsize=1024)
def read_type(spelling: str) -> Type:
    shape, element = _split_tensor(spelling)
    dtype = PTR if _POINTER.fullmatch(element) else DTYPES.get(element.lower())
    if dtype is None:
        raise ValueError(f"unknown type {spelling}")
    return Type(dtype, shape)


def pointee(spelling: str) -> Type:
    """What a pointer, or each pointer of a tile, points to."""
    _, element = _split_tensor(spelling)
    pointer = _POINTER.fullmatch(element)
    if not pointer:
        raise ValueError(f"{spelling} is not a pointer")
    return read_type(pointer[1])


@dataclass
class Argument:
    """A basic block's argument."""

    id: str
    type: str
    name: str  # in the Python source, if known


@dataclass
class BasicBlock:
    label: str
    arguments: list[Argument] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)


Region = list[BasicBlock]


@dataclass
class Operation:
    """One op of TTIR. Its types and attributes are kept as text, without the spaces."""

    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    attributes: dict[str, str]
    regions: list[Region]
    operand_types: list[str]
    result_types: list[str]
    loc: Location | None

    @property
    def types(self) -> list[Type]:
        return [read_type(spelling) for spelling in self.result_types]

    @property
    def type(self) -> Type:
        (only,) = self.types
        return only

    def integer(self, key: str) -> int:
        return int(self.attributes[key].partition(":")[0])

    def integers(self, key: str) -> list[int]:
        """The numbers of an `array<i32: 1, 0>`."""
        _, _, numbers = self.attributes[key].removesuffix(">").partition(":")
        return [int(number) for number in numbers.split(",") if number]

    def flag(self, key: str, default: bool = False) -> bool:
        return self.attributes[key] == "true" if key in self.attributes else default

    def text(self, key: str) -> str:
        """A string, or the name in a symbol reference."""
        spelling = self.attributes[key].removeprefix("@")
        return unquote(spelling) if spelling.startswith('"') else spelling
