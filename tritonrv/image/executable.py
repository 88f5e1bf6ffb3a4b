"""What a debugger needs of a linked program: the bytes to load, and where its symbols are."""

import io
from dataclasses import dataclass

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from tritonrv.errors import Error


@dataclass(frozen=True)
class Executable:
    entry: int
    segments: tuple[tuple[int, bytes], ...]  # addresses and contents
    symbols: dict[str, int]

    def address(self, symbol: str) -> int:
        if symbol not in self.symbols:
            raise Error(f"the ELF has no symbol `{symbol}`. Was it stripped?")
        return self.symbols[symbol]


def read_executable(data: bytes) -> Executable:
    try:
        elf = ELFFile(io.BytesIO(data))
        table = elf.get_section_by_name(".symtab")
        loaded = [segment for segment in elf.iter_segments("PT_LOAD") if segment["p_filesz"]]
        segments = tuple((segment["p_paddr"], segment.data()) for segment in loaded)
        symbols = {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()} if table else {}
        return Executable(elf["e_entry"], segments, symbols)
    except (ELFError, ValueError, OverflowError, AttributeError) as error:
        raise Error(f"the ELF is damaged: {error}") from None
