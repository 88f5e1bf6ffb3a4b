"""A kernel's parameters as TTIR has them.

Constants are left out, tuples are flattened, and each host tensor descriptor is split into its parts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from triton.backends.driver import expand_signature

from tritonrv.compiler.ir import types
from tritonrv.compiler.ir.types import DType
from tritonrv.errors import Error

_DTYPES = {
    **{f"{sign}{bits}": dtype for sign in "iu" for bits, dtype in types.INTEGERS.items()},
    **{f"fp{bits}": dtype for bits, dtype in types.FLOATS.items()},
    "bf16": types.BF16,
    "fp8e4nv": types.F8E4M3FN,
    "fp8e5": types.F8E5M2,
    "fp8e4b8": types.F8E4M3FNUZ,
    "fp8e5b16": types.F8E5M2FNUZ,
    "fp8e4b15": types.I8,
}


@dataclass(frozen=True)
class Parameter:
    """One parameter of the TTIR function, and where to find its value among a launch's arguments."""

    name: str  # as the user would write it: "x", or "shape[1]" in a tuple
    dtype: DType  # a scalar's type, or the type that a pointer points to
    signed: bool
    is_pointer: bool
    path: tuple[int, ...]  # the argument's position, then its index in each tuple
    part: int | None = None  # which of a tensor descriptor's parts this is


def parameters(source: Any) -> tuple[Parameter, ...]:
    """Return the flat parameters of an `ASTSource`."""

    def walk(name: str, spelling: Any, path: tuple[int, ...]) -> Iterator[Parameter]:
        if path in source.constants or spelling == "constexpr":
            return
        if isinstance(spelling, tuple):
            for index, item in enumerate(spelling):
                yield from walk(f"{name}[{index}]", item, (*path, index))
        elif spelling.startswith("tensordesc"):
            for part, item in enumerate(expand_signature([spelling], None, "")):
                yield _parameter(f"{name}.{part}" if part else name, item, path, part)
        else:
            yield _parameter(name, spelling, path, None)

    found: list[Parameter] = []
    for position, name in enumerate(source.fn.arg_names):
        found += walk(name, source.signature.get(name, "constexpr"), (position,))
    return tuple(found)


def _parameter(name: str, spelling: str, path: tuple[int, ...], part: int | None) -> Parameter:
    return Parameter(name, *read_type(name, spelling), spelling.startswith("*"), path, part)


def read_type(name: str, spelling: str) -> tuple[DType, bool]:
    """Return a scalar's type, or the type that a pointer points to, and whether it is signed."""
    element = spelling.removeprefix("*k").removeprefix("*")  # "*k" is Triton's spelling of a pointer to const
    dtype = types.PTR if element.startswith("*") else _DTYPES.get(element)
    if dtype is None:
        raise Error(f"`{name}` has the unknown type `{spelling}`; the types are {', '.join(_DTYPES)}")
    return dtype, not element.startswith("u")
