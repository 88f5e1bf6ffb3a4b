"""The faults that the interpreter raises. Each prints as a complete message, and keeps its details as fields."""

from dataclasses import dataclass

from tritonrv.compiler.ir.types import DType
from tritonrv.errors import KernelFault, Location


@dataclass(frozen=True)
class ProgramPosition:
    """The program and the source position that a launch has reached."""

    kernel: str
    program: tuple[int, int, int]
    loc: Location

    def explain(self, what: str, advice: str = "") -> str:
        return self.loc.explain(f"{what} in {self.kernel}, program {self.program}", advice)


@dataclass(eq=False)
class AccessFault(KernelFault):
    """The first element of an access that is misaligned, or outside the buffer that its pointer belongs to."""

    site: ProgramPosition
    access: str  # "load", "store" or "atomic"
    dtype: DType
    address: int
    parameter: str | None  # None for a pointer that was read from memory or made from an integer
    extent: range | None  # the addresses of that parameter's buffer
    misaligned: bool = False

    def __str__(self) -> str:
        if self.misaligned:
            through = f" through `{self.parameter}`" if self.parameter else ""
            advice = f"The address {self.address:#x} is not a multiple of {self.dtype.size}, the size of {self.dtype}."
            return self.site.explain(f"misaligned {self.access}{through}", advice)
        if self.extent is None:
            source = f"`{self.parameter}`" if self.parameter else "The pointer"
            advice = f"{source} leads to address {self.address % 2**64:#x}, which is in no tensor."
            return self.site.explain(f"{self.access} outside every argument", advice)
        count = len(self.extent) // self.dtype.size
        element = (self.address - self.extent.start) // self.dtype.size
        advice = (
            f"`{self.parameter}` holds {count:,} elements of {self.dtype}; "
            f"the {self.access} reached element {element:,}. Is a mask missing?"
        )
        return self.site.explain(f"{self.access} outside `{self.parameter}`", advice)


@dataclass(eq=False)
class AssertionFault(KernelFault):
    site: ProgramPosition
    message: str
    index: tuple[int, ...]  # the first element for which the condition is false

    def __str__(self) -> str:
        advice = f"It fails first at index {list(self.index)}." if self.index else ""
        return self.site.explain(f"assertion failed ({self.message})", advice)
