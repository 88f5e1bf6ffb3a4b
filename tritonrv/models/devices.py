"""The device that a model runs on."""

import atexit
import functools

from tritonrv.plugin.current import any_device_open, current_device
from tritonrv.runtime.device import Device


def find_device() -> Device:
    """Return the open device, or else open one with settings from the environment.

    A user who compiles a model for us has asked for a device.
    """
    return current_device() if any_device_open() else _default_device()


@functools.cache
def _default_device() -> Device:
    device = Device()
    atexit.register(device.close)
    return device
