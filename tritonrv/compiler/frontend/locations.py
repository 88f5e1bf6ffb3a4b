"""Makes source positions that point into the user's own files, and that record the calls which led there."""

import linecache
import re
from dataclasses import replace

from tritonrv.errors import Location

_LIBRARY = re.compile(r"[/\\]triton[/\\]language[/\\]")


def position(file: str, line: int, byte_column: int) -> Location:
    """Converts a column from UTF-8 bytes, as Python's parser and Triton count it, to the characters a caret needs."""
    source = linecache.getline(file, line) if "\0" not in file else ""
    if source.isascii():
        return Location(file, line, byte_column)
    text_before = source.encode()[: byte_column - 1].decode(errors="ignore")
    return Location(file, line, len(text_before) + 1)


def called_from(inner: Location | None, call: Location | None) -> Location | None:
    """The position `inner`, with `call` added as its outermost caller.

    A position in Triton's own library, such as the body of `tl.sum`, is replaced by that of the call.
    """
    if inner is None or call is None:
        return inner or call
    caller = called_from(inner.caller, call)
    return caller if _LIBRARY.search(inner.file) else replace(inner, caller=caller)
