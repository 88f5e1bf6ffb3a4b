"""Listening to a board's console on a serial port."""

import codecs
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import serial

from tritonrv.errors import Error

_QUIET_SECONDS = 0.2  # longer than a USB adapter holds bytes back
_LONGEST_DRAIN_SECONDS = 3.0  # how long to go on reading at the end, if the board never falls quiet


@contextlib.contextmanager
def listening(path: Path, baud: int, show: Callable[[str], object]) -> Iterator[list[str]]:
    """Read the port in a thread during the block. Each piece of text goes to `show`, and into the yielded list."""
    heard: list[str] = []
    port, done = _open(path, baud), threading.Event()

    def listen() -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        deadline = None  # set once the block has ended
        with contextlib.suppress(OSError):  # the cable was pulled
            while deadline is None or time.monotonic() < deadline:
                if deadline is None and done.is_set():
                    deadline = time.monotonic() + _LONGEST_DRAIN_SECONDS
                if data := port.read(port.in_waiting or 1):
                    heard.append(decoder.decode(data).replace("\r", ""))
                    show(heard[-1])
                elif deadline is not None:
                    return

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield heard
    finally:
        done.set()
        listener.join()
        port.close()


def _open(path: Path, baud: int) -> serial.Serial:
    if not 0 < baud < 2**31:
        raise Error(f"{baud} is not a baud rate, such as 9600 or 115200")
    try:
        return serial.Serial(str(path), baud, timeout=_QUIET_SECONDS)
    except ValueError:
        raise Error(f"the serial port {path} can't run at {baud} baud") from None
    except OSError as error:
        if error.errno:
            raise Error(f"can't open the serial port {path}: {os.strerror(error.errno)}") from None
        raise Error(f"{path} is not a serial port") from None
