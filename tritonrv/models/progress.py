"""Says on standard error how far a compile has come."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def announce(doing: str) -> None:
    print(f"tritonrv: {doing}", file=sys.stderr, flush=True)


def with_progress(items: Sequence[T], doing: str) -> Iterator[T]:
    """Yield the items. A terminal gets a bar meanwhile."""
    announce(doing)
    yield from track(items, "", console=Console(stderr=True), transient=True) if sys.stderr.isatty() else items
