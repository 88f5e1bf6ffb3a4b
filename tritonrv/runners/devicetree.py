"""The device tree that describes a machine to spike, which would otherwise need `dtc` to make its own."""

import struct
from collections.abc import Mapping

from tritonrv.machine.board import Board

_Node = Mapping[str, "_Node | str | list[int]"]
_BEGIN_NODE, _END_NODE, _PROPERTY, _END = 1, 2, 3, 9
_PLIC = 0x7F_0000_0000_0000  # nothing uses it, so it is out of any board's way


def spike_device_tree(isa: str, board: Board | None = None) -> bytes:
    cpu: _Node = {
        "device_type": "cpu",
        "riscv,isa": isa,
        "mmu-type": "riscv,sv48",
        "riscv,pmpregions": [16],
        "riscv,pmpgranularity": [4],
    }
    devices: dict[str, _Node] = {}
    harts = board.harts if board else 1
    if board and board.clint is not None and harts > 1:
        devices["clint"] = {"compatible": "riscv,clint0", "reg": [*divmod(board.clint, 1 << 32), 0, 0x1_0000]}
    if console := board and board.console:
        # Spike wants an interrupt controller for its UART.
        reg = [*divmod(_PLIC, 1 << 32), 0, 0x100_0000]
        devices["plic"] = {"compatible": "riscv,plic0", "reg": reg, "riscv,ndev": [31]}
        devices["uart"] = {
            "compatible": "ns16550a",
            "reg": [*divmod(console.address, 1 << 32), 0, 0x100],
            "reg-shift": [console.register_shift],
            "reg-io-width": [console.register_bytes],
            "interrupts": [1],
        }
    cells: _Node = {"#address-cells": [2], "#size-cells": [2]}
    each: _Node = {f"cpu@{hart:x}": {**cpu, "reg": [hart]} for hart in range(harts)}
    cpus: _Node = {"#address-cells": [1], "#size-cells": [0], **each}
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
