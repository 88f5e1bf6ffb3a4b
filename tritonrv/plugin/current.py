"""Which device a launch goes to."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tritonrv import forks
from tritonrv.errors import Error

if TYPE_CHECKING:
    from tritonrv.runtime.device import Device

_lock = forks.Lock()
_open: list[tuple[threading.Thread, "Device"]] = []  # each open device with the thread that opened it, oldest first
_default: "Device | None" = None  # takes the launches that are made while no device is open
_has_default = False  # whether `_default` may be opened


@contextmanager
def using(device: "Device") -> Iterator[None]:
    """Make `device` this thread's innermost device."""
    entry = (threading.current_thread(), device)
    with _lock:
        _open.append(entry)
    try:
        yield
    finally:
        with _lock:
            # An outer block may have an equal entry, so `remove` could take the wrong one.
            position = max(index for index, other in enumerate(_open) if other is entry)
            del _open[position]


def open_default_on_demand() -> None:
    global _has_default
    _has_default = True


def current_device() -> "Device":
    """Return this thread's innermost device. A thread that has none, such as a pool's worker, shares another's."""
    global _default
    with forks.postponed(), _lock:
        if _open:
            return _nearest_open_device()
        if not _has_default:
            raise Error("no device is open: launch inside `with tritonrv.device():`")
        if _default is None:
            from tritonrv.runtime.device import Device

            _default = Device()
            atexit.register(_default.close)
        return _default


def _nearest_open_device() -> "Device":
    """Return the newest device of this thread, or else of the main thread, or else of any thread."""
    newest_first = _open[::-1]
    for preferred in (threading.current_thread(), threading.main_thread()):
        for thread, device in newest_first:
            if thread is preferred:
                return device
    _, newest = newest_first[0]
    return newest


def any_device_open() -> bool:
    return bool(_open) or _has_default
