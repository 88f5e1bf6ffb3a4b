"""What `build` writes. Each ELF also holds the explanation of its kernel, in a section that is never loaded."""

import io
import json
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tritonrv.errors import Error
from tritonrv.image.note import read_elf
from tritonrv.runtime.settings import Choices
from tritonrv.runtime.standalone import build
from tritonrv.workbench.explanation import Explanation
from tritonrv.workbench.scripts import run_script
from tritonrv.workbench.variants import from_signature, record

Files = dict[str, dict[str, bytes]]  # by name, then by suffix, with the main file first

_SECTION = ".tritonrv.explanation"
_VERSION = 1
_SECTION_HEADER = struct.Struct("<2I4Q2I2Q")
_PROGBITS = 1


def build_script(
    script: Path,
    arguments: Sequence[str],
    choices: Choices,
    kernel: str | None,
    launch: int | None,
    rtol: float | None,
    atol: float | None,
) -> Files:
    files = {}
    for variant in record(script, lambda: run_script(script, arguments), choices, kernel, launch):
        assert variant.recorded
        built = build(variant.recorded, rtol, atol).files
        text = json.dumps({"version": _VERSION, **variant.explain().as_json()})
        files[variant.name] = built | {".elf": _with_section(built[".elf"], zlib.compress(text.encode()))}
    return files


def build_signature(script: Path, kernel: str | None, signature: str, choices: Choices) -> Files:
    variant = from_signature(script, kernel, signature, choices)
    binary = variant.binary
    texts = {".ll": binary.compiled.llvm_ir, ".s": binary.asm}
    return {variant.name: {".o": binary.object} | {key: t.encode(errors="surrogateescape") for key, t in texts.items()}}


def explanation_in(path: Path) -> Explanation:
    section = ELFFile(io.BytesIO(read_elf(path)[0])).get_section_by_name(_SECTION)
    if not section:
        raise Error(f"{path} has no {_SECTION} section. Was it stripped?")
    try:
        fields = json.loads(zlib.decompress(section.data()))
        if fields["version"] != _VERSION:
            raise Error(f"{path} was built by another version of tritonrv. Build it again.")
        return Explanation.from_json(fields)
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
