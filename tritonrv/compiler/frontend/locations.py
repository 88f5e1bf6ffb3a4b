"""Source positions as users want to see them: in their own files, with the calls that led there."""

import linecache
import re
from dataclasses import replace

from tritonrv.errors import Location

_LIBRARY = re.compile(r"[/\\]triton[/\\]language[/\\]")


def position(file: str, line: int, byte_column: int) -> Location:
    """Python's parser, and so Triton, counts columns in UTF-8 bytes; a caret needs characters."""
    source = linecache.getline(file, line) if "\0" not in file else ""
    if source.isascii():
        return Location(file, line, byte_column)
    return Location(file, line, len(source.encode()[: byte_column - 1].decode(errors="ignore")) + 1)


def called_from(inner: Location | None, call: Location | None) -> Location | None:
    """`inner` as reached through `call`. A line of Triton's own library, such as `tl.sum`, counts as its call."""
    if inner is None or call is None:
        return inner or call
    caller = called_from(inner.caller, call)
    return caller if _LIBRARY.search(inner.file) else replace(inner, caller=caller)
