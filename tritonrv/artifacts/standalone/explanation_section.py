"""The section of a stand-alone ELF that holds what `tritonrv asm` shows for it, as compressed JSON.

The section is never loaded, so it takes none of the board's memory.
"""

import io
import json
import struct
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from elftools.elf.elffile import ELFFile

from tritonrv.errors import Error
from tritonrv.image.note import read_elf

T = TypeVar("T")

_SECTION = ".tritonrv.explanation"
_VERSION = 1
_SECTION_HEADER = struct.Struct("<2I4Q2I2Q")
_SHT_PROGBITS = 1
# Where the ELF's header keeps the offset of the section headers, their number, and the index of the one with the names.
_E_SHOFF, _E_SHNUM, _E_SHSTRNDX = 0x28, 0x3C, 0x3E


class _SectionHeader(NamedTuple):
    name: int  # an offset into the table of names
    type: int
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0


def with_explanation(elf: bytes, fields: Mapping[str, Any]) -> bytes:
    """Return a copy of the ELF that has the section."""
    text = json.dumps({"version": _VERSION, **fields})
    return _with_section(elf, zlib.compress(text.encode()))


def read_explanation(path: Path, parse: Callable[[dict[str, Any]], T]) -> T:
    """Return what `parse` makes of the section's fields. Fields that it can't take count as damage to the file."""
    elf, _ = read_elf(path)
    section = ELFFile(io.BytesIO(elf)).get_section_by_name(_SECTION)
    if not section:
        raise Error(f"{path} has no {_SECTION} section. Was it stripped?")
    try:
        fields = json.loads(zlib.decompress(section.data()))
        if fields["version"] != _VERSION:
            raise Error(f"{path} was built by another version of tritonrv. Build it again.")
        return parse(fields)
    except (zlib.error, ValueError, KeyError, TypeError):
        raise Error(f"{path} is damaged: its {_SECTION} section can't be read") from None


def _with_section(elf: bytes, data: bytes) -> bytes:
    """Append the data, a longer table of names and a longer table of sections, and point the ELF's header there."""
    (table_offset,) = struct.unpack_from("<Q", elf, _E_SHOFF)
    (count,) = struct.unpack_from("<H", elf, _E_SHNUM)
    (names_index,) = struct.unpack_from("<H", elf, _E_SHSTRNDX)
    table = elf[table_offset : table_offset + count * _SECTION_HEADER.size]
    headers = [_SectionHeader(*fields) for fields in _SECTION_HEADER.iter_unpack(table)]

    old_names = headers[names_index]
    names = elf[old_names.offset : old_names.offset + old_names.size] + _SECTION.encode() + b"\0"
    headers[names_index] = old_names._replace(offset=len(elf) + len(data), size=len(names))
    headers.append(_SectionHeader(name=old_names.size, type=_SHT_PROGBITS, offset=len(elf), size=len(data)))

    longer = bytearray(elf + data + names)
    longer += bytes(-len(longer) % 8)
    struct.pack_into("<Q", longer, _E_SHOFF, len(longer))
    struct.pack_into("<H", longer, _E_SHNUM, len(headers))
    return bytes(longer) + b"".join(_SECTION_HEADER.pack(*header) for header in headers)
