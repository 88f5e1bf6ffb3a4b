"""The record of what `torch.compile` left to torch on the host."""

import os
from collections import Counter
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from tritonrv.image.process import package_folder
from tritonrv.runtime.device import Device

_FOLDERS_OUTSIDE_MODEL = tuple(folder + os.sep for folder in map(package_folder, ("torch", "tritonrv")) if folder)


@dataclass(frozen=True)
class HostOp:
    name: str  # such as "aten.sort.stable"
    source: str  # "FILE:LINE" in the model, or empty if torch doesn't know

    def __str__(self) -> str:
        return f"{self.name} at {self.source}" if self.source else self.name


def is_in_model(file: str) -> bool:
    """Whether a line of this file can be an op's source. torch's files and ours only pass ops on."""
    return not file.startswith(_FOLDERS_OUTSIDE_MODEL)


_calls: WeakKeyDictionary[Device, Counter[HostOp]] = WeakKeyDictionary()


def host_ops(device: Device) -> Counter[HostOp]:
    """The ops of compiled models that ran on the host while this device was in use, and how often each did."""
    return _calls.setdefault(device, Counter())
