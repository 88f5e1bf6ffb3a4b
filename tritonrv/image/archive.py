"""Static libraries, in the System V format that GNU ld and lld read. Not every toolchain brings an `ar`."""

import io
import itertools
from collections.abc import Mapping

from elftools.elf.elffile import ELFFile

_MAGIC = b"!<arch>\n"


def static_library(objects: Mapping[str, bytes]) -> bytes:
    """Object files by name, after an index of the symbols that each defines."""
    long_names = [f"{name}/\n".encode() for name in objects]
    name_offsets = itertools.accumulate(map(len, long_names), initial=0)
    members = [_member(f"/{offset}", data) for offset, data in zip(name_offsets, objects.values(), strict=False)]
    names = _member("//", b"".join(long_names))
    symbols = [(number, symbol) for number, data in enumerate(objects.values()) for symbol in _defined(data)]

    def index(offsets: list[int]) -> bytes:
        words = [len(symbols), *(offsets[number] for number, _ in symbols)]
        text = b"".join(symbol.encode() + b"\0" for _, symbol in symbols)
        return _member("/", b"".join(word.to_bytes(4, "big") for word in words) + text)

    first = len(_MAGIC) + len(index([0] * len(members))) + len(names)
    return b"".join([_MAGIC, index(list(itertools.accumulate(map(len, members), initial=first))), names, *members])


def _member(name: str, data: bytes) -> bytes:
    """With no date or owner, so that a build repeats bit for bit."""
    return f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)


def _defined(object_file: bytes) -> list[str]:
    symbols = ELFFile(io.BytesIO(object_file)).get_section_by_name(".symtab").iter_symbols()
    return [s.name for s in symbols if s["st_info"]["bind"] != "STB_LOCAL" and s["st_shndx"] != "SHN_UNDEF"]
