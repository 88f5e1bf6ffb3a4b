"""Fits the sentences that we print to a terminal."""

import textwrap

COLUMNS = 100


def wrapped(text: str, prefix: str = "") -> str:
    """Return the text in lines that each start with `prefix`. A long word, such as a path, stays whole."""
    return textwrap.fill(
        text, COLUMNS, initial_indent=prefix, subsequent_indent=prefix, break_long_words=False, break_on_hyphens=False
    )
