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
_open: list[tuple[threading.Thread, "Device"]] = []  # oldest first
_default: "Device | None" = None
_has_default = False


@contextmanager
def using(device: "Device") -> Iterator[None]:
    entry = (threading.current_thread(), device)
    with _lock:
        _open.append(entry)
    try:
        yield
    finally:
        with _lock:
            del _open[max(index for index, other in enumerate(_open) if other is entry)]


def open_default_on_demand() -> None:
    global _has_default
    _has_default = True


def current_device() -> "Device":
    """This thread's innermost device. A thread that has none, such as a pool's worker, shares another's."""
    global _default
    with forks.postponed(), _lock:
        if _open:
            ranks = {threading.main_thread(): 1, threading.current_thread(): 2}
            return max(reversed(_open), key=lambda entry: ranks.get(entry[0], 0))[1]
        if not _has_default:
            raise Error("no device is open: launch inside `with tritonrv.device():`")
        if _default is None:
            from tritonrv.runtime.device import Device

            _default = Device()
            atexit.register(_default.close)
        return _default


def any_device_open() -> bool:
    return bool(_open) or _has_default
