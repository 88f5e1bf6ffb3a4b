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
# With what <stdint.h> may define.
_RESERVED = re.compile("|".join(_KEYWORDS.split()) + r"|\w+_t|[A-Z0-9_]+_(MIN|MAX|WIDTH|C)")


def c_name(text: str) -> str:
    """An identifier that starts with a letter. A letter outside ASCII is spelt by its number."""
    spelt = re.sub(r"[^\0-\x7f]", lambda letter: f"u{ord(letter[0]):04x}", text)
    return re.sub(r"^(?![A-Za-z])", "x_", re.sub(r"\W", "_", spelt.replace("]", "")))


def parameter_names(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Each as near to the user's as it can be, without meeting a keyword, another, or one that is taken."""
    used, chosen = set(taken), []
    for name in map(c_name, names):
        while name in used or _RESERVED.fullmatch(name):
            name += "_"
        used.add(name)
        chosen.append(name)
    return chosen


def c_type(dtype: DType, signed: bool) -> str:
    """A float that C lacks is passed as its bits, and an i1 as a byte."""
    signed = signed and not dtype.is_float and dtype.bits > 1
    return {F32: "float", F64: "double"}.get(dtype, f"{'' if signed else 'u'}int{8 * dtype.size}_t")
