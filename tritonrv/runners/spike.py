"""Spike, the reference simulator. It is given exactly the target's features, so anything else traps."""

import os
import re
import shutil
from dataclasses import replace

from tritonrv.errors import ToolError
from tritonrv.image import cache, process
from tritonrv.machine.board import Board
from tritonrv.machine.extensions import ZVQDOTQ, ZVQDOTQ_RENAMED
from tritonrv.machine.target import Target
from tritonrv.runners.devicetree import spike_device_tree
from tritonrv.runners.simulator import Simulator

_INSTALL = "Build riscv-isa-sim, or on x86-64 with Python up to 3.12 run: pip install spike==0.0.5.dev20"


class Spike(Simulator):
    name = "spike"
    default_board = "spike"
    channel = "htif"

    def __init__(self) -> None:
        package = process.package_folder("riscv")
        in_wheel = package and shutil.which(os.path.join(package, "data", "bin", "spike"))
        program = shutil.which("spike")
        # The wheel also puts a Python script of that name on PATH, which starts slowly.
        if in_wheel and (not program or _is_python_script(program)):
            program = in_wheel
        if not program:
            raise ToolError(f"spike is not on PATH. {_INSTALL}")
        self.program = program
        self.version = cache.cached(("probe spike", process.fingerprint(program)), self._probe_version)

    def _probe_version(self) -> str:
        result = process.run([self.program, "--help"], timeout=60)
        if not (version := re.search(r"Spike RISC-V ISA Simulator (\S{1,80})", result.errors + result.text)):
            raise ToolError(f"{self.program} is not the RISC-V simulator. {_INSTALL}")
        return f"Spike {version[1]}"

    def lacks(self, target: Target) -> frozenset[str]:
        unknown = self._unknown(self._respelt(target))
        return frozenset(ZVQDOTQ.name if extension == ZVQDOTQ_RENAMED else extension for extension in unknown)

    def _respelt(self, target: Target) -> Target:
        """Return the target with Zvqdotq under its later name, unless this spike knows the earlier one."""
        if target.has(ZVQDOTQ.name) and ZVQDOTQ.name in self._unknown(target):
            return replace(target, extensions=target.extensions - {ZVQDOTQ.name} | {ZVQDOTQ_RENAMED})
        return target

    def _unknown(self, target: Target) -> frozenset[str]:
        def is_unknown(extension: str) -> bool:
            isa = _isa(replace(target, extensions=frozenset({extension})))
            return bool(re.search(rf"(unsupported|find) .*{extension.removeprefix('x')}", self._complaint(isa)))

        def probe() -> frozenset[str]:
            if not re.search("unsupported|find", self._complaint(_isa(target))):
                return frozenset()
            return frozenset(filter(is_unknown, target.extensions - {"v"}))

        return cache.cached(("probe spike isa", process.fingerprint(self.program), _isa(target)), probe)

    def counts_instructions(self, board: Board) -> bool:
        return True

    def refuses(self, target: Target, board: Board) -> str | None:
        return f"spike has no Linux, which the board {board.name} runs. Use ssh or qemu." if board.linux else None

    def _complaint(self, isa: str) -> str:
        """Return what spike says of an ISA string. It checks that before it finds that its program is no ELF."""
        dtb = process.Joined("--dtb=", spike_device_tree(isa))
        return process.run([self.program, f"--isa={isa}", dtb, os.sep], timeout=60).errors

    def command(self, elf: bytes, target: Target, board: Board, ram_bytes: int) -> process.Command:
        isa = _isa(self._respelt(target.without(self.lacks(target))))
        # The ISA in the device tree is the one that counts.
        dtb = process.Joined("--dtb=", spike_device_tree(isa, board))
        harts = [f"-p{board.harts}"] if board.harts > 1 else []
        return [self.program, *harts, f"--isa={isa}", f"-m{board.ram_start:#x}:{ram_bytes:#x}", dtb, elf]


def _isa(target: Target) -> str:
    return replace(target, exact_vlen=True).isa + "_zicntr"


def _is_python_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(300)
    except OSError:
        return False
    return start.startswith(b"#!") and b"python" in start
