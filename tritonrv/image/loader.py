"""Placing one object file at an address, for the monitor to run.

A linker could, but starting one takes longer than compiling a small kernel. A kernel is one object with no library,
so a handful of relocations is all there is.
"""

import io
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import Section

from tritonrv.errors import ToolError
from tritonrv.machine.board import PAGE

_ECALL, _EBREAK, _RET, _JR_S10 = 0x00000073, 0x00100073, 0x00008067, 0x000D0067

# The code starts with two stubs that lead back to the harness, as in templates/start.S.j2. A kernel returns to the one
# at the offset FINISH, and calls the one at REPORT to print or to fail an assert.
FINISH, REPORT, STUB_BYTES = 0, 4, 12
_STUBS = struct.pack("<3I", _ECALL, _ECALL, _RET)
# Under Linux an `ecall` would be a system call, so templates/linux/start.S.j2 has other stubs.
LINUX_STUBS = struct.pack("<3I", _JR_S10, _EBREAK, _RET)


class _Kind(IntEnum):
    """The relocations that a kernel can have, by their names in the RISC-V ELF psABI."""

    R_RISCV_32 = 1
    R_RISCV_64 = 2
    R_RISCV_BRANCH = 16
    R_RISCV_JAL = 17
    R_RISCV_CALL = 18
    R_RISCV_CALL_PLT = 19
    R_RISCV_PCREL_HI20 = 23
    R_RISCV_PCREL_LO12_I = 24
    R_RISCV_PCREL_LO12_S = 25
    R_RISCV_ADD32 = 35
    R_RISCV_SUB32 = 39
    R_RISCV_ALIGN = 43
    R_RISCV_RVC_BRANCH = 44
    R_RISCV_RVC_JUMP = 45
    R_RISCV_RELAX = 51
    R_RISCV_32_PCREL = 57


class _Branch(NamedTuple):
    """How a branch or a jump holds its distance.

    `fields` maps the highest bit of each field of the instruction to the bits of the distance that go there, from the
    top down.
    """

    size: int
    fields: dict[int, tuple[int, ...]]


class _Word(NamedTuple):
    """How a word of data is computed from its target's address."""

    size: int
    sign: int = 1  # -1 if the address is subtracted
    adds_to_old_value: bool = False
    is_relative: bool = False  # whether the word's own address is subtracted


_HINTS = (_Kind.R_RISCV_ALIGN, _Kind.R_RISCV_RELAX)  # these only offer a shorter form, so they can be ignored
_BRANCHES: dict[int, _Branch] = {
    _Kind.R_RISCV_BRANCH: _Branch(4, {31: (12, 10, 9, 8, 7, 6, 5), 11: (4, 3, 2, 1, 11)}),
    _Kind.R_RISCV_JAL: _Branch(4, {31: (20, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 11, 19, 18, 17, 16, 15, 14, 13, 12)}),
    _Kind.R_RISCV_RVC_BRANCH: _Branch(2, {12: (8, 4, 3), 6: (7, 6, 2, 1, 5)}),
    _Kind.R_RISCV_RVC_JUMP: _Branch(2, {12: (11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5)}),
}
_WORDS: dict[int, _Word] = {
    _Kind.R_RISCV_32: _Word(4),
    _Kind.R_RISCV_64: _Word(8),
    _Kind.R_RISCV_ADD32: _Word(4, adds_to_old_value=True),
    _Kind.R_RISCV_SUB32: _Word(4, sign=-1, adds_to_old_value=True),
    _Kind.R_RISCV_32_PCREL: _Word(4, is_relative=True),
}


class _Symbol(NamedTuple):
    name: str
    offset: int | None  # None if it is in no section that is loaded


class Relocation(NamedTuple):
    kind: int
    offset: int  # where the bytes to patch are in the code
    target: int  # the offset of what they refer to


@dataclass(frozen=True, eq=False)
class Code:
    """An object file's sections, laid end to end. The writable ones come last, on pages of their own."""

    data: bytes
    writable_from: int
    own_bytes: int  # the size of the sections alone, without stubs or padding
    symbols: dict[str, int]  # offsets into `data`
    relocations: tuple[Relocation, ...]

    def at(self, address: int) -> bytearray:
        """Return the bytes to load at this address, with the relocations applied."""
        data = bytearray(self.data)
        # The target of a LO12 relocation is the `auipc` that has the high part of the distance.
        auipc_distances = {
            offset: target - offset for kind, offset, target in self.relocations if kind == _Kind.R_RISCV_PCREL_HI20
        }
        for kind, offset, target in self.relocations:
            distance = target - offset
            if kind == _Kind.R_RISCV_PCREL_HI20:
                _patch_u_type(data, offset, distance)
            elif kind == _Kind.R_RISCV_PCREL_LO12_I:
                _patch_i_type(data, offset, auipc_distances[target])
            elif kind == _Kind.R_RISCV_PCREL_LO12_S:
                _patch_s_type(data, offset, auipc_distances[target])
            elif kind in (_Kind.R_RISCV_CALL, _Kind.R_RISCV_CALL_PLT):  # an `auipc` and a `jalr`
                _patch_u_type(data, offset, distance)
                _patch_i_type(data, offset + 4, distance)
            elif kind in _BRANCHES:
                _patch_branch(data, offset, _BRANCHES[kind], distance)
            elif kind in _WORDS:
                _patch_word(data, offset, _WORDS[kind], address + target, address + offset)
            elif kind not in _HINTS:
                raise ToolError(f"the compiler used the RISC-V relocation {kind}, which tritonrv can't apply")
        return data


def _set_bits(data: bytearray, offset: int, high: int, low: int, value: int, size: int = 4) -> None:
    """Put the value's lowest bits into the bits from `high` down to `low` of the word at this offset."""
    mask = (1 << (high + 1)) - (1 << low)
    old = int.from_bytes(data[offset : offset + size], "little")
    new = (old & ~mask) | ((value << low) & mask)
    data[offset : offset + size] = new.to_bytes(size, "little")


def _patch_u_type(data: bytearray, offset: int, distance: int) -> None:
    # The low 12 bits are added as a signed number, so the high part is rounded to the nearest.
    _set_bits(data, offset, 31, 12, (distance + 0x800) >> 12)


def _patch_i_type(data: bytearray, offset: int, distance: int) -> None:
    _set_bits(data, offset, 31, 20, distance)


def _patch_s_type(data: bytearray, offset: int, distance: int) -> None:
    _set_bits(data, offset, 31, 25, distance >> 5)
    _set_bits(data, offset, 11, 7, distance)


def _patch_branch(data: bytearray, offset: int, branch: _Branch, distance: int) -> None:
    for highest, bits in branch.fields.items():
        for index, bit in enumerate(bits):
            position = highest - index
            _set_bits(data, offset, position, position, distance >> bit, branch.size)


def _patch_word(data: bytearray, offset: int, word: _Word, target_address: int, own_address: int) -> None:
    value = word.sign * target_address
    if word.adds_to_old_value:
        value += int.from_bytes(data[offset : offset + word.size], "little")
    if word.is_relative:
        value -= own_address
    _set_bits(data, offset, 8 * word.size - 1, 0, value, word.size)


def load_object(object_file: bytes) -> Code:
    try:
        return _load(ELFFile(io.BytesIO(object_file)))
    except ELFError as error:
        raise ToolError(f"the compiler's output is not an object file: {error}") from None


def _load(elf: ELFFile) -> Code:
    sections = list(elf.iter_sections())
    data = bytearray(_STUBS)
    starts = _append_sections(data, sections, SH_FLAGS.SHF_ALLOC)
    data += bytes(-len(data) % PAGE)
    writable_from = len(data)
    starts |= _append_sections(data, sections, SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE)
    own_bytes = sum(sections[index]["sh_size"] for index in starts)

    symbols = []
    for symbol in elf.get_section_by_name(".symtab").iter_symbols():
        start = starts.get(symbol["st_shndx"])
        symbols.append(_Symbol(symbol.name, None if start is None else start + symbol["st_value"]))
    relocations = []
    for section in sections:
        if section["sh_type"] == "SHT_RELA" and section["sh_info"] in starts:
            relocations += _read_relocations(section, starts[section["sh_info"]], symbols)
    defined = {name: offset for name, offset in symbols if offset is not None}
    return Code(bytes(data), writable_from, own_bytes, defined, tuple(relocations))


def _append_sections(data: bytearray, sections: list[Section], flags: int) -> dict[int, int]:
    """Append the sections that have these ALLOC and WRITE flags. Return where each starts, by its index."""
    starts = {}
    for index, section in enumerate(sections):
        own_flags = section["sh_flags"] & (SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE)
        if own_flags == flags and section.name != ".eh_frame":
            data += bytes(-len(data) % max(section["sh_addralign"], 1))
            starts[index] = len(data)
            data += section.data()
    return starts


def _read_relocations(table: RelocationSection, start: int, symbols: list[_Symbol]) -> list[Relocation]:
    """Read the relocations of the section that was placed at `start`."""
    relocations = []
    for entry in table.iter_relocations():
        kind, symbol = entry["r_info_type"], symbols[entry["r_info_sym"]]
        # A hint has no symbol and is never applied, so any target will do for it.
        target = REPORT if symbol.name == "tritonrv_report" or kind in _HINTS else symbol.offset
        if target is None:
            raise ToolError(f"the compiler made the kernel call `{symbol.name}`, but it has no library")
        relocations.append(Relocation(kind, start + entry["r_offset"], target + entry["r_addend"]))
    return relocations
