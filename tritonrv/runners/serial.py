"""Listening to a board's console on a serial port."""

import codecs
import contextlib
import os
import select
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from pathlib import Path

from tritonrv.errors import Error
from tritonrv.image.process import wait_for

_QUIET_SECONDS = 0.2  # longer than a USB adapter holds bytes back
_LONGEST_FAREWELL = 3.0


@contextlib.contextmanager
def listening(path: Path, baud: int, show: Callable[[str], object]) -> Iterator[list[str]]:
    """Hand what arrives to `show`, and list it."""
    heard: list[str] = []
    port, done = _open(path, baud), threading.Event()

    def listen() -> None:
        decoder, farewell = codecs.getincrementaldecoder("utf-8")("replace"), 0.0
        with contextlib.suppress(OSError):  # the cable was pulled
            while not farewell or time.monotonic() < farewell:
                farewell = farewell or (time.monotonic() + _LONGEST_FAREWELL if done.is_set() else 0.0)
                if wait_for(port, select.POLLIN, time.monotonic() + _QUIET_SECONDS):
                    if not (data := os.read(port, 65536)):
                        return
                    heard.append(decoder.decode(data).replace("\r", ""))
                    show(heard[-1])
                elif farewell:
                    return

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield heard
    finally:
        done.set()
        listener.join()
        os.close(port)


def _open(path: Path, baud: int) -> int:
    if not baud or (speed := getattr(termios, f"B{baud}", None)) is None:
        raise Error(f"{baud} is not a baud rate that Linux has, such as 9600 or 115200")
    try:
        port = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError as error:
        raise Error(f"can't open the serial port {path}: {error.strerror}") from None
    try:
        tty.setraw(port)
        modes = termios.tcgetattr(port)
        modes[tty.CFLAG] |= termios.CLOCAL | termios.CREAD
        modes[tty.ISPEED] = modes[tty.OSPEED] = speed
        termios.tcsetattr(port, termios.TCSAFLUSH, modes)
    except termios.error:
        os.close(port)
        raise Error(f"{path} is not a serial port") from None
    return port
