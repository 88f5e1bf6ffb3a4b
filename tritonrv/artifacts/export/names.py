"""Python's names and Triton's types, as C and C++ take them."""

import re
from collections.abc import Iterable

from tritonrv.compiler.ir.types import F32, F64, DType

_KEYWORDS = """alignas alignof and_eq asm auto bitand bitor bool case catch char co_await co_return co_yield compl
complex concept const const_cast consteval constexpr constinit decltype default delete do double dynamic_cast enum errno
explicit export extern false float friend goto inline int linux long mutable namespace new noexcept not_eq nullptr
operator or_eq private protected public register reinterpret_cast requires restrict short signed sizeof static
static_assert static_cast struct switch template this thread_local throw true typedef typeid typename typeof
typeof_unqual union unix unsigned using virtual void volatile xor xor_eq NULL"""
# The keywords are reserved, and so is any name that <stdint.h> may define.
_RESERVED = re.compile("|".join(_KEYWORDS.split()) + r"|\w+_t|[A-Z0-9_]+_(MIN|MAX|WIDTH|C)")


def c_name(text: str) -> str:
    """Make an identifier that starts with a letter. A character outside ASCII is spelt by its number."""
    in_ascii = re.sub(r"[^\0-\x7f]", lambda letter: f"u{ord(letter[0]):04x}", text)
    name = re.sub(r"\W", "_", in_ascii.replace("]", ""))  # `shape[1]` becomes `shape_1`
    return name if name[:1].isalpha() else f"x_{name}"


def parameter_names(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Return the names for C, adding underscores to any that is reserved, taken, or the same as an earlier one."""
    used, chosen = set(taken), []
    for name in map(c_name, names):
        while name in used or _RESERVED.fullmatch(name):
            name += "_"
        used.add(name)
        chosen.append(name)
    return chosen


def c_type(dtype: DType, signed: bool) -> str:
    """Return the C type. A float that C lacks is passed as its bits, and an i1 as a byte."""
    if dtype in (F32, F64):
        return "float" if dtype == F32 else "double"
    is_signed = signed and not dtype.is_float and dtype.bits > 1
    return f"{'int' if is_signed else 'uint'}{8 * dtype.size}_t"
