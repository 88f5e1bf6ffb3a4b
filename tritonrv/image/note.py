"""The note in a stand-alone ELF that says what it was built for, so that it can be run with no other file."""

import hashlib
import io
import json
import struct
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from tritonrv.errors import Error
from tritonrv.machine.board import Board, Console, Release
from tritonrv.machine.costs import load_costs
from tritonrv.machine.target import Target

VERSION = 1
_SECTION = ".note.tritonrv"
_OWNER = b"tritonrv\0"
_CHECKSUM_BYTES = 32
# The fields are the owner's length, the contents' length, the version, the owner padded with zeros, and a checksum.
_HEADER = struct.Struct(f"<3I12s{_CHECKSUM_BYTES}s")
_ELF_MAGIC = b"\x7fELF"
_LARGEST_ELF = 4 << 30


@dataclass(frozen=True)
class Note:
    kernel: str
    grid: tuple[int, ...]
    target: Target  # its cost table and its caches are not kept
    board: Board
    ram_bytes: int
    tools: dict[str, str]

    def encode(self) -> bytes:
        target = {**vars(self.target), "extensions": sorted(self.target.extensions)}
        del target["costs"], target["caches"]
        text = json.dumps({**vars(self), "version": VERSION, "target": target, "board": asdict(self.board)}).encode()
        text += b" " * (-len(text) % 4)
        checksum = hashlib.sha256(text).digest()
        return _HEADER.pack(len(_OWNER), _CHECKSUM_BYTES + len(text), VERSION, _OWNER, checksum) + text


def read_elf(path: Path) -> tuple[bytes, Note]:
    """Read a file that `build` wrote. Return its bytes and its note."""
    try:
        with path.open("rb") as file:
            if (elf := file.read(len(_ELF_MAGIC))) == _ELF_MAGIC:
                elf += file.read(min(path.stat().st_size, _LARGEST_ELF))
    except OSError as error:
        raise Error(f"can't read {path}: {error.strerror}") from None
    try:
        return elf, _decode(_note_section(elf))
    except Error as error:
        raise Error(f"{path} {error}") from None


def _note_section(data: bytes) -> bytes:
    if not data.startswith(_ELF_MAGIC):
        raise Error("is not an ELF file")
    try:
        elf = ELFFile(io.BytesIO(data))
        if elf["e_machine"] != "EM_RISCV" or elf.elfclass != 64:
            raise Error(f"is for {elf.elfclass}-bit {elf.get_machine_arch()}, not for 64-bit RISC-V")
        ends = [elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"]]
        if ends[0] <= len(data):
            ends += [segment["p_offset"] + segment["p_filesz"] for segment in elf.iter_segments()]
        if max(ends) > len(data):
            raise Error(f"is truncated: it has {len(data):,} of its {max(ends):,} bytes")
        section = elf.get_section_by_name(_SECTION)
    except (ELFError, ValueError, OverflowError, AssertionError, AttributeError, TypeError, KeyError) as error:
        raise Error(f"is truncated or damaged: {error}") from None
    if not section:
        raise Error(f"was not made by `tritonrv build`: it has no {_SECTION} section")
    return data[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]


def _decode(note: bytes) -> Note:
    damaged = Error("is damaged: its note can't be read")
    if len(note) < _HEADER.size:
        raise damaged
    _, _, version, _, checksum = _HEADER.unpack_from(note)
    if version != VERSION:
        raise Error(f"has a note of version {version}, but this tritonrv reads version {VERSION}. Build it again.")
    if hashlib.sha256(note[_HEADER.size :]).digest() != checksum:
        raise damaged
    try:
        return _from_json(json.loads(note[_HEADER.size :]))
    except (ValueError, TypeError, KeyError):
        raise damaged from None


def _from_json(fields: dict[str, Any]) -> Note:
    """Rebuild the note. JSON has made lists of its tuples and sets, and dicts of its dataclasses."""
    target, board = fields["target"], fields["board"]
    board["console"] = board["console"] and Console(**board["console"])
    board["csrs"] = tuple(map(tuple, board["csrs"]))
    board["run_with"] = tuple(board.get("run_with", ()))
    if release := board.get("release"):
        board["release"] = Release(**release | {"vectors": tuple(release["vectors"])})
    target |= {"extensions": frozenset(target["extensions"]), "costs": load_costs("a100")}
    return Note(
        fields["kernel"], tuple(fields["grid"]), Target(**target), Board(**board), fields["ram_bytes"], fields["tools"]
    )
