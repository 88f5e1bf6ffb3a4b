"""Says on standard error how far a compile has come."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from tritonrv.text import notify

T = TypeVar("T")


def with_progress(items: Sequence[T], doing: str) -> Iterator[T]:
    """Yield the items. A terminal gets a bar meanwhile."""
    notify(doing)
    yield from track(items, "", console=Console(stderr=True), transient=True) if sys.stderr.isatty() else items
