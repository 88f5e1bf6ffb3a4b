"""Prints sentences for the user, fitted to a terminal."""

import sys
import textwrap

COLUMNS = 100

_said: set[str] = set()


def wrapped(text: str, prefix: str = "") -> str:
    """Return the text in lines that each start with `prefix`. A long word, such as a path, stays whole."""
    return textwrap.fill(
        text, COLUMNS, initial_indent=prefix, subsequent_indent=prefix, break_long_words=False, break_on_hyphens=False
    )


def notify(notice: str) -> None:
    """Print a notice on standard error. A terminal gets it wrapped, and a log keeps it on one line for searching."""
    sentence, newline, details = f"tritonrv: {notice}".partition("\n")
    if sys.stderr.isatty():
        sentence = wrapped(sentence)
    print(sentence + newline + details, file=sys.stderr, flush=True)


def notify_once(notice: str) -> None:
    """Print a notice, unless this process has printed it before."""
    if notice not in _said:
        _said.add(notice)
        notify(notice)
