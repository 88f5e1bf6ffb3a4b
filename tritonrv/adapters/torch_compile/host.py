"""The record of what `torch.compile` left to torch on the host."""

from collections import Counter
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from tritonrv.runtime.device import Device


@dataclass(frozen=True)
class HostOp:
    name: str  # such as "aten.sort.stable"
    source: str  # "FILE:LINE" in the model, or empty if torch doesn't know

    def __str__(self) -> str:
        return f"{self.name} at {self.source}" if self.source else self.name


_calls: WeakKeyDictionary[Device, Counter[HostOp]] = WeakKeyDictionary()


def host_ops(device: Device) -> Counter[HostOp]:
    """The ops of compiled models that ran on the host while this device was in use, and how often each did."""
    return _calls.setdefault(device, Counter())
