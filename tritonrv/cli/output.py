"""Tables for the terminal, and files for the user."""

import json
import os
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from tritonrv.errors import Error
from tritonrv.text import COLUMNS, notify, wrapped

if TYPE_CHECKING:
    from rich.console import Console

_WIDTH_IN_A_FILE = 1000


def console() -> "Console":
    """Return a console that prints all text literally, and wraps nothing in a file or a pipe."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else _WIDTH_IN_A_FILE
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], wraps: bool = False) -> None:
    """Print a table without its empty columns. A heading that starts with `>` marks a column of numbers.

    A table with long texts `wraps` them, even in a file or a wide terminal.
    """
    from rich import box
    from rich.table import Table
    from rich.text import Text

    cells = [[_cell(value) for value in row] for row in rows]
    used = [index for index in range(len(headings)) if any(row[index] for row in cells)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index in used:
        heading = headings[index]
        is_numeric = heading.startswith(">")
        table.add_column(Text(heading.lstrip(">")), justify="right" if is_numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*(Text(row[index]) for index in used))
    terminal = console()
    with terminal.capture() as captured:
        terminal.print(table, width=COLUMNS if wraps else None)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def print_notes(notes: Iterable[str]) -> None:
    """Print each note once, wrapped between words."""
    for note in dict.fromkeys(notes):
        print(wrapped(note))


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)


def as_json(report: object) -> str:
    return json.dumps(report, indent=1) + "\n"


def destination(path: Path | None, is_folder: bool = False) -> Path | None:
    """Check that an output can be written, before the work starts.

    The path is made absolute, because a script may change the working directory.
    """
    if path is None:
        return None
    if path.exists() and path.is_dir() != is_folder:
        problem = "it is not a folder" if is_folder else "it is a folder"
        raise Error(f"can't write {path}: {problem}")
    path = path.absolute()
    if _is_stream(path):
        return path
    enclosing = [path, *path.parents] if is_folder else path.parents
    folder = next(each for each in enclosing if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise Error(f"can't write {path}: {folder} is not a folder that can be written to")
    return path


def save(texts: Mapping[Path, str]) -> None:
    """Write text files, each whole or not at all.

    A link is followed, and a stream such as /dev/stdout gets the text.
    """
    from tritonrv.image.atomic import write_files

    data = {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    for path in [path for path in data if _is_stream(path)]:
        sys.stdout.flush()
        with path.open("ab") as stream:
            stream.write(data.pop(path))
    write_files({path.resolve(): content for path, content in data.items()})


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo() or str(path) in ("/dev/stdout", "/dev/stderr")


def leave_interrupted() -> NoReturn:
    notify("interrupted; the results up to then were kept")
    sys.exit(128 + signal.SIGINT)  # the status that a shell gives a process which that signal has killed
