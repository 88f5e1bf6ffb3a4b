"""The extensions for int8 dot products, as the tools and the harness need to know them."""

from collections.abc import Iterable
from dataclasses import dataclass

_SIGNS = ("", "u", "su", "us")
_FORMS = (".vv", ".vx", "u.vv", "u.vx", "su.vv", "su.vx", "us.vx")  # `us.vv` would be `su.vv` with its operands swapped


@dataclass(frozen=True)
class DotExtension:
    name: str  # as in `Target.extensions`
    mnemonics: tuple[str, ...]
    mask: int  # an instruction belongs to the extension if `instruction & mask == match`
    match: int
    has_emulator: bool  # whether templates/emulator.h can stand in for it on a simulator
    vlens: tuple[int, ...] | None = None  # those that its specification covers, if its results depend on the VLEN


ZVQDOTQ = DotExtension("zvqdotq", tuple(f"vqdot{form}" for form in _FORMS), 0xE400307F, 0xA0002057, has_emulator=False)
XTHEADVDOT = DotExtension(
    "xtheadvdot", tuple(f"th.vmaqa{form}" for form in _FORMS), 0xE000707F, 0x8000600B, has_emulator=True
)
XSMTVDOT = DotExtension(
    "xsmtvdot",
    tuple(f"smt.vmadot{signs}" for signs in _SIGNS),
    0xFA00007F,
    0xE200002B,
    has_emulator=True,
    vlens=(256, 1024),
)
DOT_EXTENSIONS = (ZVQDOTQ, XTHEADVDOT, XSMTVDOT)

ZVQDOTQ_RENAMED = "zvdot4a8i"  # its name in later tools; the encodings are the same


def dot_extensions(names: Iterable[str]) -> list[DotExtension]:
    """Return those of the named extensions that are for dot products."""
    names = set(names)
    return [extension for extension in DOT_EXTENSIONS if extension.name in names]


def dot_extension_of(mnemonic: str) -> DotExtension | None:
    return next((extension for extension in DOT_EXTENSIONS if mnemonic in extension.mnemonics), None)


def with_emulator(names: Iterable[str]) -> frozenset[str]:
    """Return those of the named extensions that the harness can emulate."""
    return frozenset(extension.name for extension in dot_extensions(names) if extension.has_emulator)


def is_vector(mnemonic: str) -> bool:
    """Return whether an instruction is the vector unit's. A vendor's mnemonics have a prefix, as in `th.vmaqa.vx`."""
    return mnemonic.startswith(("v", "th.v", "smt.v"))
