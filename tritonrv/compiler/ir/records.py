"""What the compiler tells the runtime and the user about a kernel. Some ops hold these as attributes."""

from dataclasses import dataclass
from typing import Literal

from tritonrv.compiler.ir.types import Type
from tritonrv.errors import Location


@dataclass(frozen=True)
class ReportSite:
    """A `print` or an `assert` in the kernel."""

    kind: Literal["print", "assert"]
    loc: Location
    text: str  # the prefix or the message
    types: tuple[Type, ...] = ()
    signed: tuple[bool, ...] = ()
    hex: bool = False


@dataclass(frozen=True)
class Remark:
    """Why the compiler had to use a slow form on a source line."""

    loc: Location
    kind: Literal["strided", "indexed", "scalar", "packed", "scratch", "overflow", "unblocked", "ungrown"]
    reason: str
