"""Showing how far a slow transfer has got. A quick one shows nothing."""

import sys
import time

_QUIET_SECONDS = 1.0
_SECONDS_A_LINE = 5.0  # in a log, where a line can't be redrawn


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
        terminal, rate = sys.stderr.isatty(), self._done / max(now - self._started, 1e-6) / 1024
        text = f"tritonrv: {self._verb} {self._done >> 10:,} of {self._total >> 10:,} KiB, at {rate:,.0f} KiB/s"
        print(text + "\x1b[K" * terminal, end="\r" if terminal and not finished else "\n", file=sys.stderr, flush=True)
        self._due, self._shown = now + (0 if terminal else _SECONDS_A_LINE), True
