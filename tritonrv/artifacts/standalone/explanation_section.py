"""The section of a stand-alone ELF that holds what `tritonrv asm` shows for it, as compressed JSON.

The section is never loaded, so it takes none of the board's memory.
"""

import io
import json
import struct
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from elftools.elf.elffile import ELFFile

from tritonrv.errors import Error
from tritonrv.image.note import read_elf

T = TypeVar("T")

_SECTION = ".tritonrv.explanation"
_VERSION = 1
_SECTION_HEADER = struct.Struct("<2I4Q2I2Q")
_PROGBITS = 1


def with_explanation(elf: bytes, fields: Mapping[str, Any]) -> bytes:
    """Return a copy of the ELF that has the section."""
    text = json.dumps({"version": _VERSION, **fields})
    return _with_section(elf, zlib.compress(text.encode()))


def read_explanation(path: Path, parse: Callable[[dict[str, Any]], T]) -> T:
    """Return what `parse` makes of the section's fields. Fields that it can't take count as damage to the file."""
    section = ELFFile(io.BytesIO(read_elf(path)[0])).get_section_by_name(_SECTION)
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
    (table_at,), (count, names_index) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<2H", elf, 0x3C)
    table = elf[table_at : table_at + count * _SECTION_HEADER.size]
    headers = [list(header) for header in _SECTION_HEADER.iter_unpack(table)]
    names_at, names_size = headers[names_index][4:6]
    names = elf[names_at : names_at + names_size] + _SECTION.encode() + b"\0"
    headers[names_index][4:6] = len(elf) + len(data), len(names)
    headers.append([names_size, _PROGBITS, 0, 0, len(elf), len(data), 0, 0, 1, 0])
    longer = bytearray(elf + data + names)
    longer += bytes(-len(longer) % 8)
    struct.pack_into("<Q", longer, 0x28, len(longer))
    struct.pack_into("<H", longer, 0x3C, len(headers))
    return bytes(longer) + b"".join(_SECTION_HEADER.pack(*header) for header in headers)
