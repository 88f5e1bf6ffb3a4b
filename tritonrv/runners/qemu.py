"""QEMU: its system emulator, or for a Linux board its user-mode one.

It is told to fill agnostic lanes with ones and, if it can, to choose the shortest `vl` that the specification
allows. Both show up code that relies on what other machines happen to do.
"""

import json
import os
import re
import shutil
from collections.abc import Callable

from tritonrv.errors import ToolError
from tritonrv.image import cache, process
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.runners.simulator import Simulator

_PROGRAM = "qemu-system-riscv64"
_USER_PROGRAM = "qemu-riscv64"
_INSTALL = "On Debian 12: apt-get install qemu-system-misc. On later releases: qemu-system-riscv."
_LARGEST_VLEN = 1024
_EXTENSIONS_ON_BY_DEFAULT = ("zba", "zbb", "zbc", "zbs", "zfa")
_STRICT_PROPERTIES = ("rvv_ta_all_1s", "rvv_ma_all_1s", "rvv_vl_half_avl")
_BARE_MACHINE = ("-bios", "none", "-nodefaults", "-no-user-config", "-display", "none")

_HasProperty = Callable[[str], bool]  # whether an emulator's CPU has a property of this name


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
        self.version, self._properties = cache.cached(("probe qemu's hart", process.fingerprint(program)), self._probe)

    def _probe(self) -> tuple[str, frozenset[str]]:
        """Return QEMU's version and a hart's properties. Later releases list extensions only for a hart that exists."""
        version = process.run([self.program, "--version"], timeout=60).text.partition("\n")[0].strip()[:100]
        requests = [
            {"execute": "qmp_capabilities"},
            {"execute": "qom-list", "arguments": {"path": "/machine/soc0/harts[0]"}},
            {"execute": "quit"},
        ]
        halted = [self.program, "-M", "virt", *_BARE_MACHINE, "-S", "-qmp", "stdio"]
        answered = process.run(halted, "\n".join(map(json.dumps, requests)).encode(), timeout=60)
        if answered.status:
            raise ToolError(f"{self.program} {process.describe_exit(answered.status)}: {answered.errors}")
        properties = frozenset(re.findall(r'"name": *"([\w-]+)"', answered.text))
        if not {"v", "vlen"} <= properties:
            raise ToolError(f"{self.program} has no vector extension 1.0; QEMU 7.2 or later is needed. {_INSTALL}")
        return version, properties

    def lacks(self, target: Target) -> frozenset[str]:
        return _lacking(target, self._properties.__contains__)

    def refuses(self, target: Target, board: Board) -> str | None:
        if target.vlen > _LARGEST_VLEN:
            return f"QEMU's largest VLEN is {_LARGEST_VLEN}. For {target.vlen}, use the runner spike."
        if board.linux:
            if not shutil.which(_USER_PROGRAM):
                return f"{_USER_PROGRAM} is not on PATH. On Debian: apt-get install qemu-user"
            if lacking := _lacking(target, _user_mode_has) - self.lacks(target):
                return f"{_USER_PROGRAM} lacks {', '.join(sorted(lacking))}. Install the same release as {_PROGRAM}."
        elif not board.qemu_machine:
            return f"QEMU has no machine for the board {board.name}. Use the runner spike, or the board virt."
        return None

    def command(self, elf: bytes, target: Target, board: Board, ram_bytes: int) -> process.Command:
        if board.linux:
            return [_USER_PROGRAM, "-cpu", _cpu(target, _user_mode_has), elf]
        cpu = _cpu(target, self._properties.__contains__)
        # Without -icount, minstret is the host's clock. With it, harts take turns of 10^8 instructions.
        harts = ["-smp", str(board.harts)] if board.harts > 1 else ["-icount", "shift=0"]
        return [
            self.program, "-M", str(board.qemu_machine), "-cpu", cpu, "-m", f"{ram_bytes >> 20}M", *_BARE_MACHINE,
            "-accel", "tcg,tb-size=16",  # in MiB; by default it keeps a gigabyte of old kernels' translations
            *harts,
            *(["-serial", "stdio"] if board.console else ["-semihosting-config", "enable=on,target=native"]),
            "-kernel", elf,
        ]  # fmt: skip


def _cpu(target: Target, has: _HasProperty) -> str:
    """Return the argument of `-cpu` that turns on exactly the target's extensions."""
    switches = {_property(extension, has): "false" for extension in _EXTENSIONS_ON_BY_DEFAULT}
    switches |= {_property(name, has): "true" for name in (*sorted(target.extensions), *_STRICT_PROPERTIES)}
    switches[_property("vext_spec", has)] = "v1.0"
    settings = [f"{name}={value}" for name, value in switches.items() if name]
    return ",".join(["rv64", *settings, "elen=64", f"vlen={target.vlen}"])


def _lacking(target: Target, has: _HasProperty) -> frozenset[str]:
    return frozenset(extension for extension in target.extensions if not _property(extension, has))


def _property(extension: str, has: _HasProperty) -> str | None:
    """Return the CPU property that turns an extension on, if there is one. Its spelling varies with the release."""
    for spelling in (extension, extension.capitalize(), f"x-{extension}"):
        if has(spelling):
            return spelling
    # Before these had names of their own, they came with Zfh.
    return _property("zfh", has) if extension in ("zvfh", "zvfhmin") else None


def _user_mode_has(name: str) -> bool:
    """Return whether the user-mode emulator has a CPU property. It may be of another release than the other.

    It can't list its properties. But it checks those that it is given before it opens its program, so it can be asked
    with no real program.
    """
    program = shutil.which(_USER_PROGRAM) or _USER_PROGRAM

    def probe() -> bool:
        return "not found" not in process.run([program, "-cpu", f"rv64,{name}=true", os.devnull], timeout=60).errors

    return cache.cached(("probe qemu's user mode", process.fingerprint(program), name), probe)
