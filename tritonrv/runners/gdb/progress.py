"""Showing how far a slow transfer has got. A quick one shows nothing."""

import sys
import time

_QUIET_SECONDS = 1.0
_SECONDS_PER_LINE = 5.0  # how often to print to a log, where a line can't be redrawn
_ERASE_REST_OF_LINE = "\x1b[K"


class Progress:
    def __init__(self, verb: str, total: int) -> None:
        self._verb, self._total, self._done = verb, total, 0
        self._started = time.monotonic()
        self._due, self._shown = self._started + _QUIET_SECONDS, False

    def advance(self, size: int) -> None:
        self._done += size
        now, finished = time.monotonic(), self._done >= self._total
        if now < self._due and not (finished and self._shown):
            return
        rate = self._done / max(now - self._started, 1e-6) / 1024
        text = f"tritonrv: {self._verb} {self._done >> 10:,} of {self._total >> 10:,} KiB, at {rate:,.0f} KiB/s"
        if sys.stderr.isatty():
            print(text + _ERASE_REST_OF_LINE, end="\n" if finished else "\r", file=sys.stderr, flush=True)
            self._due = now
        else:
            print(text, file=sys.stderr, flush=True)
            self._due = now + _SECONDS_PER_LINE
        self._shown = True
