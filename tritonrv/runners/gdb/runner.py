"""Launches and stand-alone ELFs on a board that gdb can reach."""

import contextlib
import os
import re
import shutil
import weakref
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from tritonrv.errors import ToolError
from tritonrv.image import cache, process
from tritonrv.image.executable import Executable, read_executable
from tritonrv.image.harness import HARNESS_BYTES, build_monitor
from tritonrv.image.tools import Tools, find_tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.runners.base import Connection, Runner, check_machine
from tritonrv.runners.gdb.link import Link
from tritonrv.runners.gdb.monitor import GdbMonitor
from tritonrv.text import notify

_PROGRAMS = ("gdb-multiarch", "riscv64-unknown-elf-gdb")
# Only HOST:PORT passes. gdb would take other forms for a serial line or a command, and no host for this computer.
_ADDRESS = re.compile(r"(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", re.ASCII)
_LOG_BYTES = 4096  # as in templates/standalone/console.h.j2

_links: "weakref.WeakValueDictionary[str, Link]" = weakref.WeakValueDictionary()


class Gdb(Runner):
    name = "gdb"
    default_board = "virt"
    remote = True

    def __init__(self) -> None:
        program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        if not program:
            raise ToolError(f"{_PROGRAMS[0]} is not on PATH. On Debian: apt-get install gdb-multiarch")
        self.program = program
        self.version = cache.cached(("probe gdb", process.fingerprint(program)), self._probe_version)

    def _probe_version(self) -> str:
        return process.run([self.program, "--version"], timeout=60).text.partition("\n")[0].strip()[:100]

    def refuses(self, target: Target, board: Board) -> str | None:
        parts = _ADDRESS.fullmatch(self.address or "")
        if not parts or not 0 < int(parts[1]) < 65536:
            return f"a GDB server's address must be HOST:PORT, not {self.address!r}"
        return f"the board {board.name} runs Linux, so reach it with --ssh and not with gdb" if board.linux else None

    def connect(self, target: Target, board: Board, tools: Tools, ram_bytes: int) -> Connection:
        monitor = self._open(board, tools, ram_bytes, self.emulates(target, board))
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(monitor.close)
            vector_bytes, harts = monitor.variable("vector_bytes"), monitor.variable("harts_found")
            check_machine(monitor.link.machine, target, board, vector_bytes, harts)
            on_failure.pop_all()
        return monitor

    def run_elf(
        self, elf: bytes, target: Target, board: Board, ram_bytes: int, seconds: float, show: Callable[[bytes], None]
    ) -> int:
        program = read_executable(elf)
        stop, log, logged = map(program.address, ("stop", "tritonrv_log", "tritonrv_logged"))
        # The board's CSRs are not written, so its caches stay as they are: an older ELF's start-up may discard what is
        # in them.
        with contextlib.closing(self._open(replace(board, csrs=()), find_tools(), ram_bytes)) as monitor:
            link = monitor.link
            _load(monitor, program, board)
            link.start_at(program, "stop")
            if (halted_at := link.run(seconds)) != stop:
                raise ToolError(f"{link.machine} halted at {halted_at:#x}, where tritonrv has no breakpoint")
            show(_read_log(link, log, logged))
            return link.register("a0")

    def _open(self, board: Board, tools: Tools, ram_bytes: int, emulated: Collection[str] = ()) -> GdbMonitor:
        assert self.address
        program = read_executable(build_monitor(tools, replace(board, console=None), "debugger", emulated=emulated))
        # A server takes one debugger at a time. The other device connects again when it next launches.
        if earlier := _links.get(self.address):
            earlier.close()
        ram = range(board.ram_start, board.ram_start + board.ram_size)
        link = _links[self.address] = Link(self.program, self.address, ram)
        try:
            if reset := os.environ.get("TRITONRV_GDB_RESET"):
                link.tell_server(reset)
            return GdbMonitor(link, program, board, ram_bytes)
        except BaseException:
            link.close()
            raise


def _read_log(link: Link, ring_address: int, count_address: int) -> bytes:
    """Return the program's console output, or the whole lines at its end if the ring has overflowed."""
    logged = link.word(count_address)
    ring = link.read(ring_address, min(logged, _LOG_BYTES))
    if logged <= _LOG_BYTES:
        return ring
    oldest = logged % _LOG_BYTES
    _, _, whole_lines = (ring[oldest:] + ring[:oldest]).partition(b"\n")
    return b"...\n" + whole_lines


def _load(monitor: GdbMonitor, program: Executable, board: Board) -> None:
    """Write the program to the board from the top down. Its harness goes last, since it overwrites the monitor."""
    for address, data in sorted(program.segments, reverse=True):
        if address >= board.ram_start + HARNESS_BYTES:
            monitor.write(address, memoryview(data))
        else:
            monitor.send(address, np.frombuffer(data, np.uint8), [(0, len(data))])
    total = sum(len(data) for _, data in program.segments)
    notify(f"sent {monitor.sent:,} of {total:,} bytes; the rest were zeros or already there")
