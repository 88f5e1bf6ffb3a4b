"""What the runtime is asked to launch. Nothing here knows of Triton, numpy or torch."""

from dataclasses import dataclass, field

from tritonrv.compiler.ir.types import DType


@dataclass(frozen=True)
class Extent:
    """The host memory that a pointer may reach: all that its array or tensor was allocated, not just the view."""

    start: int
    size: int
    writable: bool = True
    owner: object = field(default=None, compare=False, repr=False)  # keeps the memory alive

    @property
    def end(self) -> int:
        return self.start + self.size


@dataclass(frozen=True)
class Argument:
    """The value of one of `Kernel.params`."""

    name: str  # as the user would write it: "x", or "shape[1]" in a tuple
    dtype: DType  # a scalar's type, or the type that a pointer points to
    signed: bool  # False for an unsigned integer
    value: int | float  # a scalar's value, or a pointer's host address
    extent: Extent | None = None  # None for a scalar; a null pointer or an empty tensor has one of size 0


@dataclass(frozen=True)
class Request:
    ttir: str  # for `frontend.read_ttir`
    grid: tuple[int, int, int]
    arguments: tuple[Argument, ...]
    fp_fusion: bool = True
