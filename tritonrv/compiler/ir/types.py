"""Element types, tiles and vectors."""

import math
from dataclasses import dataclass
from typing import Literal, cast


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. Integers have no sign, as in LLVM: the operations do."""

    name: str
    kind: Literal["int", "float", "ptr"]
    bits: int

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()  # there is one object for each type, also across processes

    @property
    def size(self) -> int:
        """Bytes in memory; an i1 takes one."""
        return max(self.bits // 8, 1)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    def wrap(self, number: int) -> int:
        """The integer that a constant with these low bits holds: signed, except that an i1 is 0 or 1."""
        number &= (1 << self.bits) - 1
        return number - (1 << self.bits) if self.bits > 1 and number >> (self.bits - 1) else number


I1, I8, I16, I32, I64 = (DType(f"i{bits}", "int", bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = (DType(f"f{bits}", "float", bits) for bits in (16, 32, 64))
BF16 = DType("bf16", "float", 16)
F8E4M3FN = DType("f8e4m3fn", "float", 8)
F8E5M2 = DType("f8e5m2", "float", 8)
F8E4M3FNUZ = DType("f8e4m3fnuz", "float", 8)
F8E5M2FNUZ = DType("f8e5m2fnuz", "float", 8)
PTR = DType("ptr", "ptr", 64)

INTEGERS = {dtype.bits: dtype for dtype in (I1, I8, I16, I32, I64)}
FLOATS = {dtype.bits: dtype for dtype in (F16, F32, F64)}
DTYPES = {
    d.name: d for d in (*INTEGERS.values(), *FLOATS.values(), BF16, F8E4M3FN, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ, PTR)
}

MAX_SYMBOLIC_LENGTH = 1 << 31  # so that a position on any axis is an i32


@dataclass(frozen=True)
class Symbol:
    """The length of an axis that is known only at run time. An `extent` op gives its value.

    The stages `contract` and `coalesce` make these. Before them every shape is static.
    """

    number: int
    limit: int = MAX_SYMBOLIC_LENGTH  # The length is at most this.

    def __repr__(self) -> str:
        return f"n{self.number}" + (f"_max{self.limit}" if self.limit < MAX_SYMBOLIC_LENGTH else "")


Shape = tuple[int | Symbol, ...]
StaticShape = tuple[int, ...]


def max_length(length: int | Symbol) -> int:
    return length.limit if isinstance(length, Symbol) else length


@dataclass(eq=False)
class Lanes:
    """The length that all vectors of one loop nest share: `count` elements for each 64 bits of VLEN.

    LMUL follows from the count and each vector's element width. Unless a register tile fixes the count, it is 0 until
    LMUL selection has measured the nest's register pressure.
    """

    longest_strip: int  # the most elements that a strip can ever hold
    max_count: int = 64  # the highest count that the nest's instructions allow
    count: int = 0


@dataclass(frozen=True)
class Type:
    """A scalar, a tile (it has a `shape`; tile IR only) or a vector (it has `lanes`; loop IR only)."""

    dtype: DType
    shape: Shape = ()
    lanes: Lanes | None = None

    def __repr__(self) -> str:
        if self.lanes:
            return f"{self.dtype}<nx{self.lanes.count or '?'}>"
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"

    @property
    def is_static(self) -> bool:
        return not any(isinstance(length, Symbol) for length in self.shape)

    @property
    def static_shape(self) -> StaticShape:
        """The shape, for code that never meets a symbolic length."""
        assert self.is_static, f"{self} has a length that is known only at run time"
        return cast(StaticShape, self.shape)

    @property
    def elements(self) -> int:
        return math.prod(self.static_shape)
