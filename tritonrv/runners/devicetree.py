"""The device tree that describes a machine to spike, which would otherwise need `dtc` to make its own."""

import struct
from collections.abc import Mapping

from tritonrv.machine.board import Board

_Node = Mapping[str, "_Node | str | list[int]"]
_PLIC = 0x7F_0000_0000_0000  # nothing uses the interrupt controller, so its address is out of any board's way

# The flattened format, from the Devicetree Specification.
_MAGIC = 0xD00DFEED
_VERSION, _LAST_COMPATIBLE_VERSION = 17, 16
_HEADER_BYTES = 40
_NO_RESERVED_MEMORY = bytes(16)  # a list that has only its terminator
_BEGIN_NODE, _END_NODE, _PROPERTY, _END = 1, 2, 3, 9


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
        devices["clint"] = {"compatible": "riscv,clint0", "reg": _region(board.clint, 0x1_0000)}
    if console := board and board.console:
        # Spike wants an interrupt controller for its UART.
        devices["plic"] = {"compatible": "riscv,plic0", "reg": _region(_PLIC, 0x100_0000), "riscv,ndev": [31]}
        devices["uart"] = {
            "compatible": "ns16550a",
            "reg": _region(console.address, 0x100),
            "reg-shift": [console.register_shift],
            "reg-io-width": [console.register_bytes],
            "interrupts": [1],
        }
    cells: _Node = {"#address-cells": [2], "#size-cells": [2]}
    each: _Node = {f"cpu@{hart:x}": {**cpu, "reg": [hart]} for hart in range(harts)}
    cpus: _Node = {"#address-cells": [1], "#size-cells": [0], **each}
    return _flatten({**cells, "cpus": cpus, "soc": {**cells, **devices}})


def _region(address: int, size: int) -> list[int]:
    """Return a `reg` property, in which the address and the size each take two cells of 32 bits."""
    return [*divmod(address, 1 << 32), *divmod(size, 1 << 32)]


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
        name_offset = len(names)
        names.extend(name.encode() + b"\0")
        return words(_PROPERTY, len(data), name_offset) + padded(data)

    tree = entry("", root) + words(_END)
    reserved_at = _HEADER_BYTES
    tree_at = reserved_at + len(_NO_RESERVED_MEMORY)
    names_at = tree_at + len(tree)
    total_bytes = names_at + len(names)
    boot_hart = 0
    header = words(_MAGIC, total_bytes, tree_at, names_at, reserved_at)
    header += words(_VERSION, _LAST_COMPATIBLE_VERSION, boot_hart, len(names), len(tree))
    return header + _NO_RESERVED_MEMORY + tree + names
