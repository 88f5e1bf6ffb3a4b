"""The device tree that describes a machine to spike, which would otherwise need `dtc` to make its own."""

import struct
from collections.abc import Mapping

from tritonrv.machine.board import Console

_Node = Mapping[str, "_Node | str | list[int]"]
_BEGIN_NODE, _END_NODE, _PROPERTY, _END = 1, 2, 3, 9
_PLIC = 0x0C00_0000


def spike_device_tree(isa: str, console: Console | None) -> bytes:
    cpu: _Node = {
        "device_type": "cpu",
        "reg": [0],
        "riscv,isa": isa,
        "mmu-type": "riscv,sv48",
        "riscv,pmpregions": [16],
        "riscv,pmpgranularity": [4],
    }
    devices: dict[str, _Node] = {}
    if console:
        # Spike wants an interrupt controller for its UART.
        devices["plic"] = {"compatible": "riscv,plic0", "reg": [0, _PLIC, 0, 0x100_0000], "riscv,ndev": [31]}
        devices["uart"] = {
            "compatible": "ns16550a",
            "reg": [*divmod(console.address, 1 << 32), 0, 0x100],
            "reg-shift": [console.register_shift],
            "reg-io-width": [console.register_bytes],
            "interrupts": [1],
        }
    cells: _Node = {"#address-cells": [2], "#size-cells": [2]}
    cpus: _Node = {"#address-cells": [1], "#size-cells": [0], "cpu@0": cpu}
    return _flatten({**cells, "cpus": cpus, "soc": {**cells, **devices}})


def _flatten(root: _Node) -> bytes:
    names = bytearray()

    def padded(data: bytes) -> bytes:
        return data + bytes(-len(data) % 4)

    def words(*numbers: int) -> bytes:
        return struct.pack(f">{len(numbers)}I", *numbers)

    def entry(name: str, value: "_Node | str | list[int]") -> bytes:
        if isinstance(value, Mapping):
            inside = b"".join(entry(*item) for item in value.items())
            return words(_BEGIN_NODE) + padded(name.encode() + b"\0") + inside + words(_END_NODE)
        data = value.encode() + b"\0" if isinstance(value, str) else words(*value)
        names.extend(name.encode() + b"\0")
        return words(_PROPERTY, len(data), len(names) - len(name) - 1) + padded(data)

    tree = entry("", root) + words(_END)
    reserved_at, tree_at = 40, 56  # after the header, and an empty list of reserved memory
    names_at = tree_at + len(tree)
    header = words(0xD00DFEED, names_at + len(names), tree_at, names_at, reserved_at, 17, 16, 0, len(names), len(tree))
    return header + bytes(tree_at - reserved_at) + tree + names
