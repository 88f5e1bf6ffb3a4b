"""Placing one object file at an address, for the monitor to run.

A linker could, but starting one takes longer than compiling a small kernel. A kernel is one object with no library,
so a handful of relocations is all there is.
"""

import io
from dataclasses import dataclass

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tritonrv.errors import ToolError
from tritonrv.machine.board import PAGE

# The code starts with two ways back to the harness, as in templates/start.S: `ecall`, and `ecall; ret`.
FINISH, REPORT, STUB_BYTES = 0, 4, 12
_STUBS = b"".join(word.to_bytes(4, "little") for word in (0x73, 0x73, 0x8067))
# There an `ecall` would be a system call, so templates/linux/start.S has `jr s10`, and `ebreak; ret`.
LINUX_STUBS = b"".join(word.to_bytes(4, "little") for word in (0xD0067, 0x100073, 0x8067))

_HI20, _LO12_I, _LO12_S, _CALL, _CALL_PLT = 23, 24, 25, 18, 19
_HINTS = (43, 51)  # R_RISCV_ALIGN and R_RISCV_RELAX, which only offer a shorter form
# For each relocation of a branch, which bit of the distance goes to each bit of the instruction, from the top down.
_BRANCHES: dict[int, list[int | None]] = {
    16: [12, *range(10, 4, -1), *[None] * 13, 4, 3, 2, 1, 11, *[None] * 7],
    17: [20, *range(10, 0, -1), 11, *range(19, 11, -1), *[None] * 12],
    44: [None, None, None, 8, 4, 3, None, None, None, 7, 6, 2, 1, 5, None, None],
    45: [None, None, None, 11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5, None, None],
}
# For each relocation of data: its bytes, and the signs with which the old value, the symbol and the place are added.
_WORDS = {1: (4, 0, 1, 0), 2: (8, 0, 1, 0), 35: (4, 1, 1, 0), 39: (4, 1, -1, 0), 57: (4, 0, 1, -1)}


@dataclass(frozen=True, eq=False)
class Code:
    """An object's sections end to end. What it can write comes last, on pages of its own."""

    data: bytes
    writable_from: int
    own_bytes: int  # of the object's sections alone
    symbols: dict[str, int]  # offsets into `data`
    relocations: tuple[tuple[int, int, int], ...]  # kind, and the offsets of the place and of what it points to

    def at(self, address: int) -> bytearray:
        """The bytes to load at this address."""
        data = bytearray(self.data)
        distances = {place: to - place for kind, place, to in self.relocations if kind == _HI20}

        def patch(place: int, mask: int, bits: int, size: int = 4) -> None:
            old = int.from_bytes(data[place : place + size], "little")
            data[place : place + size] = (old & ~mask | bits & mask).to_bytes(size, "little")

        for kind, place, to in self.relocations:
            if kind in (_HI20, _CALL, _CALL_PLT):
                patch(place, 0xFFFFF000, to - place + 0x800)
                if kind != _HI20:
                    patch(place + 4, 0xFFF00000, (to - place) << 20)
            elif kind == _LO12_I:
                patch(place, 0xFFF00000, distances[to] << 20)
            elif kind == _LO12_S:
                patch(place, 0xFE000F80, (distances[to] & 0xFE0) << 20 | (distances[to] & 0x1F) << 7)
            elif kind in _BRANCHES:
                for position, bit in enumerate(reversed(_BRANCHES[kind])):
                    if bit is not None:
                        patch(place, 1 << position, (to - place) >> bit << position, len(_BRANCHES[kind]) // 8)
            elif kind in _WORDS:
                size, old, symbol, here = _WORDS[kind]
                value = old * int.from_bytes(data[place : place + size], "little")
                patch(place, (1 << 8 * size) - 1, value + symbol * (address + to) + here * (address + place), size)
            elif kind not in _HINTS:
                raise ToolError(f"the compiler used the RISC-V relocation {kind}, which tritonrv can't apply")
        return data


def load_object(object_file: bytes) -> Code:
    try:
        return _load(ELFFile(io.BytesIO(object_file)))
    except ELFError as error:
        raise ToolError(f"the compiler's output is not an object file: {error}") from None


def _load(elf: ELFFile) -> Code:
    sections = list(elf.iter_sections())
    data, starts, own_bytes = bytearray(_STUBS), {}, 0
    for writable in (0, SH_FLAGS.SHF_WRITE):
        data += bytes(-len(data) % PAGE if writable else 0)
        writable_from = len(data)
        for index, section in enumerate(sections):
            flags = section["sh_flags"] & (SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE)
            if flags == SH_FLAGS.SHF_ALLOC | writable and section.name != ".eh_frame":
                data += bytes(-len(data) % max(section["sh_addralign"], 1))
                starts[index] = len(data)
                data += section.data()
                own_bytes += section["sh_size"]
    symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
    offsets = [starts[s["st_shndx"]] + s["st_value"] if s["st_shndx"] in starts else None for s in symbols]
    relocations = []
    for section in sections:
        if section["sh_type"] == "SHT_RELA" and section["sh_info"] in starts:
            for relocation in section.iter_relocations():
                kind, index = relocation["r_info_type"], relocation["r_info_sym"]
                to = REPORT if symbols[index].name == "tritonrv_report" or kind in _HINTS else offsets[index]
                if to is None:
                    raise ToolError(f"the compiler made the kernel call `{symbols[index].name}`, but it has no library")
                place = starts[section["sh_info"]] + relocation["r_offset"]
                relocations.append((kind, place, to + relocation["r_addend"]))
    named = {symbol.name: offset for symbol, offset in zip(symbols, offsets, strict=True) if offset is not None}
    return Code(bytes(data), writable_from, own_bytes, named, tuple(relocations))
