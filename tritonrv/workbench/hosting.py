"""Giving a script its device, so that a command sees all of its launches."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar, Unpack

import tritonrv
from tritonrv.adapters import redirect_gpu
from tritonrv.plugin.activation import activate
from tritonrv.runtime.device import Device
from tritonrv.runtime.settings import Choices

D = TypeVar("D", bound=Device)


@contextlib.contextmanager
def hosting(make: Callable[[Choices], D], flags: Choices) -> Iterator[list[D]]:
    """Open a device with `make`, and yield a list that holds it.

    If the script calls `tritonrv.device()` itself, `make` makes that device too, and it joins the list. The command's
    flags win over the script's own settings.
    """
    devices: list[D] = []

    @contextlib.contextmanager
    def device(**choices: Unpack[Choices]) -> Iterator[D]:
        opened = make(choices | flags)
        devices.append(opened)
        with opened, activate(opened):
            yield opened

    original, tritonrv.device = tritonrv.device, device
    try:
        with device(), redirect_gpu():
            yield devices
    finally:
        tritonrv.device = original
