"""Switching Triton over to a device, and back."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from tritonrv.plugin.current import using
from tritonrv.plugin.driver import RiscvDriver
from tritonrv.plugin.replacements import replacements_in_place

if TYPE_CHECKING:
    from tritonrv.runtime.device import Device


def extended_triton() -> AbstractContextManager[None]:
    """Put our driver and our replacements in place. That is enough to compile, but a launch also needs a device."""
    return replacements_in_place(RiscvDriver(whole_process=False))


@contextmanager
def activate(device: "Device") -> Iterator[None]:
    """Send this thread's launches to `device`."""
    with extended_triton(), using(device):
        yield
