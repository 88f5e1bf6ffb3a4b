"""Static libraries, in the System V format that GNU ld and lld read. Not every toolchain brings an `ar`."""

import io
import itertools
from collections.abc import Mapping

from elftools.elf.elffile import ELFFile

_MAGIC = b"!<arch>\n"


def static_library(objects: Mapping[str, bytes]) -> bytes:
    """Return an archive of the object files, which are given by name.

    It starts with two special members: `/` says which member defines each symbol, and `//` holds the members' names.
    """
    long_names = [f"{name}/\n".encode() for name in objects]
    name_table = b"".join(_member("//", b"".join(long_names)))
    name_offsets = itertools.accumulate(map(len, long_names), initial=0)
    members = [_member(f"/{offset}", data) for offset, data in zip(name_offsets, objects.values(), strict=False)]
    symbols = [(number, symbol) for number, data in enumerate(objects.values()) for symbol in _defined_symbols(data)]

    def symbol_table(member_offsets: list[int]) -> bytes:
        words = [len(symbols), *(member_offsets[number] for number, _ in symbols)]
        text = b"".join(symbol.encode() + b"\0" for _, symbol in symbols)
        return b"".join(_member("/", b"".join(word.to_bytes(4, "big") for word in words) + text))

    # The members' offsets depend on the size of the table that holds them, so a table of zeros is measured first.
    first_offset = len(_MAGIC) + len(symbol_table([0] * len(members))) + len(name_table)
    member_offsets = list(itertools.accumulate((sum(map(len, parts)) for parts in members), initial=first_offset))
    return b"".join([_MAGIC, symbol_table(member_offsets), name_table, *itertools.chain(*members)])


def _member(name: str, data: bytes) -> tuple[bytes, bytes, bytes]:
    """Return a header, the data and its padding. There is no date or owner, so that a build repeats bit for bit."""
    date, owner, group, mode = 0, 0, 0, "644"
    header = f"{name:<16}{date:<12}{owner:<6}{group:<6}{mode:<8}{len(data):<10}`\n"
    padding = b"\n" * (len(data) % 2)
    return header.encode(), data, padding


def _defined_symbols(object_file: bytes) -> list[str]:
    symbols = ELFFile(io.BytesIO(object_file)).get_section_by_name(".symtab").iter_symbols()
    return [s.name for s in symbols if s["st_info"]["bind"] != "STB_LOCAL" and s["st_shndx"] != "SHN_UNDEF"]
