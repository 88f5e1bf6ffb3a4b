"""QEMU: its system emulator, or for a Linux board its user-mode one.

It fills agnostic lanes with ones, which shows up code that relies on them.
"""

import re
import shutil

from tritonrv.errors import ToolError
from tritonrv.image import cache, process
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.runners.simulator import Simulator

_PROGRAM = "qemu-system-riscv64"
_USER_PROGRAM = "qemu-riscv64"
_INSTALL = "On Debian 12: apt-get install qemu-system-misc. On later releases: qemu-system-riscv."
_LARGEST_VLEN = 1024
_ON_BY_DEFAULT = ("zba", "zbb", "zbc", "zbs", "zfa")
_STRICT = ("rvv_ta_all_1s", "rvv_ma_all_1s", "rvv_vl_half_avl")


class Qemu(Simulator):
    name = "qemu"
    default_board = "virt"
    allows_misaligned = True
    channel = "semihosting"

    def __init__(self) -> None:
        program = shutil.which(_PROGRAM)
        if not program:
            raise ToolError(f"{_PROGRAM} is not on PATH. {_INSTALL}")
        self.program = program
        self.version, self._properties = cache.cached(("probe qemu", process.fingerprint(program)), self._probe)

    def _probe(self) -> tuple[str, frozenset[str]]:
        version = process.run([self.program, "--version"], timeout=60).text.partition("\n")[0].strip()[:100]
        listed = process.run([self.program, "-device", "rv64-riscv-cpu,help"], timeout=60)
        properties = frozenset(re.findall(r"^\s*([\w-]+)=<", listed.text, re.MULTILINE))
        if not {"v", "vlen"} <= properties:
            raise ToolError(f"{self.program} has no vector extension 1.0; QEMU 7.2 or later is needed. {_INSTALL}")
        return version, properties

    def _property(self, extension: str) -> str | None:
        """The CPU property that turns an extension on. Its spelling has changed over the releases."""
        for spelling in (extension, extension.capitalize(), f"x-{extension}"):
            if spelling in self._properties:
                return spelling
        # Before these had names of their own, they came with Zfh.
        return self._property("zfh") if extension in ("zvfh", "zvfhmin") else None

    def lacks(self, target: Target) -> frozenset[str]:
        return frozenset(extension for extension in target.extensions if not self._property(extension))

    def refuses(self, target: Target, board: Board) -> str | None:
        if target.vlen > _LARGEST_VLEN:
            return f"QEMU's largest VLEN is {_LARGEST_VLEN}. For {target.vlen}, use the runner spike."
        if board.linux:
            found = shutil.which(_USER_PROGRAM)
            return None if found else f"{_USER_PROGRAM} is not on PATH. On Debian: apt-get install qemu-user"
        if not board.qemu_machine:
            return f"QEMU has no machine for the board {board.name}. Use the runner spike, or the board virt."
        return None

    def command(self, elf: bytes, target: Target, board: Board, ram_bytes: int) -> process.Command:
        switches = {self._property(extension): "false" for extension in _ON_BY_DEFAULT}
        switches |= {self._property(name): "true" for name in (*sorted(target.extensions), *_STRICT)}
        switches[self._property("vext_spec")] = "v1.0"
        cpu = ["rv64", *(f"{name}={value}" for name, value in switches.items() if name), f"elen=64,vlen={target.vlen}"]
        if board.linux:
            return [_USER_PROGRAM, "-cpu", ",".join(cpu), elf]
        # Without -icount, minstret is the host's clock. With it, harts take turns of 10^8 instructions.
        harts = ["-smp", str(board.harts)] if board.harts > 1 else ["-icount", "shift=0"]
        return [
            self.program, "-M", str(board.qemu_machine), "-cpu", ",".join(cpu), "-m", f"{ram_bytes >> 20}M",
            "-bios", "none", "-nodefaults", "-no-user-config", "-display", "none",
            "-accel", "tcg,tb-size=16",  # MiB; it would keep a gigabyte of old kernels' translations
            *harts,
            *(["-serial", "stdio"] if board.console else ["-semihosting-config", "enable=on,target=native"]),
            "-kernel", elf,
        ]  # fmt: skip
