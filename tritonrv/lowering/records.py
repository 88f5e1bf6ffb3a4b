"""What the compiler is told about a launch, and what it tells about the code."""

from dataclasses import dataclass

from tritonrv.errors import Location
from tritonrv.ir.types import Type


@dataclass(frozen=True)
class Options:
    """What code is specialised on, beyond the kernel and the target."""

    symbol: str = "tritonrv_kernel"
    overlapping: tuple[tuple[int, ...], ...] = ()  # groups of pointer parameters, by index, that share memory
    identical: tuple[tuple[int, ...], ...] = ()  # groups, within those, that hold the very same address
    fp_fusion: bool = True
    concurrent: bool = False  # other harts may run programs at the same time, so atomics must be real
    disabled: frozenset[str] = frozenset()  # optimisations to leave out, for tests


@dataclass(frozen=True)
class Site:
    """A `print` or an `assert` in the kernel."""

    kind: str
    loc: Location
    text: str  # the prefix or the message
    types: tuple[Type, ...] = ()
    signed: tuple[bool, ...] = ()
    hex: bool = False


@dataclass(frozen=True)
class Remark:
    """Why the compiler had to use a slow form on a source line."""

    loc: Location
    kind: str  # "strided", "indexed", "scalar", "packed" or "scratch"
    reason: str
