"""Runners that are a child process with our monitor on its stdin and stdout: QEMU, spike and ssh."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from tritonrv.errors import ToolError
from tritonrv.image.harness import build_monitor, emulated_on
from tritonrv.image.process import Child, Command, describe_exit, wait_for
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.runners.base import Connection, Runner, check_machine
from tritonrv.runners.team import Team

# The protocol of templates/monitor.c.j2.
_WRITE, _READ, _RUN = 1, 2, 3
_COMMAND = struct.Struct("<3Q")  # its kind, an address and a length
_GREETING = struct.Struct("<8sQ2I")  # the magic word, `vlenb`, the harts that started and the levels of paging
_MAGIC = b"tritonrv"
_TRAPPED = 64  # if the monitor itself traps, it exits with this plus `mcause`
_EXCEPTION_CAUSES = range(16)

_PIPE_BYTES = 1 << 20
_PATIENCE = 60.0  # seconds without a byte moved, when no kernel is running
_LEAST_RAM = 256 << 20
_SPARE_RAM = 4 << 20  # QEMU keeps its device tree in the last 2 MiB


class Simulator(Runner):
    channel: ClassVar[str]  # the template by which the monitor reaches the host

    @abstractmethod
    def command(self, elf: bytes, target: Target, board: Board, ram_bytes: int) -> Command:
        """Return the command that runs the ELF. The console, if the board has one, must go to stdout."""

    def emulates(self, target: Target, board: Board) -> frozenset[str]:
        # The machine is simulated even when it has the addresses of a real board.
        return self.lacks(target) & emulated_on(replace(board, simulated=True), target)

    def connect(self, target: Target, board: Board, tools: Tools, ram_bytes: int) -> Connection:
        board = replace(board, console=None)
        ram_bytes = board.ram_size if board.linux else simulated_ram(ram_bytes)
        channel = "pipes" if board.linux else self.channel
        monitor = build_monitor(tools, board, channel, emulated=self.emulates(target, board))
        command = self.command(monitor, target, board, ram_bytes)
        return Monitor(f"the simulator {os.path.basename(str(command[0]))}", command, target, board, ram_bytes)

    def run_elf(
        self, elf: bytes, target: Target, board: Board, ram_bytes: int, seconds: float, show: Callable[[bytes], None]
    ) -> int:
        child = Child(self.command(elf, target, board, simulated_ram(ram_bytes)), subprocess.PIPE, subprocess.PIPE)
        return follow(f"the simulator {child.name}", child, seconds, show)


def follow(machine: str, child: Child, seconds: float, show: Callable[[bytes], None]) -> int:
    """Show a stand-alone program's output until it ends, and give its exit status."""
    try:
        assert child.process.stdout
        output, deadline = child.process.stdout.fileno(), time.monotonic() + seconds
        spoke = False
        while wait_for(output, select.POLLIN, deadline) and (data := os.read(output, 65536)):
            show(data)
            spoke = True
        if time.monotonic() >= deadline:
            raise TimeoutError
        # A simulator that can't start also exits with 1. Spike says FAILED when it is the program that does.
        status, errors = child.process.wait(), child.errors()
        never_started = status == 1 and errors and not spoke and "FAILED" not in errors
        if status not in (0, 1) or never_started:
            raise _died(machine, child)
        return status
    finally:
        child.stop()


def simulated_ram(ram_bytes: int) -> int:
    """Return how much RAM to give a simulator. It is a power of two, so that growing tensors seldom need a restart."""
    next_power_of_two = 1 << (ram_bytes + _SPARE_RAM).bit_length()
    return max(_LEAST_RAM, next_power_of_two)


def _died(machine: str, child: Child) -> ToolError:
    try:
        status = child.process.wait(timeout=5)
        how = describe_exit(status)
        if status - _TRAPPED in _EXCEPTION_CAUSES:
            how += f": the monitor trapped with mcause {status - _TRAPPED}. Check the toolchain's flags and the board."
    except subprocess.TimeoutExpired:
        how = "stopped answering"
    return ToolError(f"{machine} {how}\n{child.errors()}".rstrip())


class Monitor(Connection):
    """The host's end of templates/monitor.c.j2."""

    def __init__(
        self, machine: str, command: Command, target: Target, board: Board, ram_bytes: int, upload: bytes = b""
    ) -> None:
        """`machine` is what messages call it. `upload` is sent before anything else."""
        self._machine = machine
        self.child = Child(command, subprocess.PIPE, subprocess.PIPE)
        self._ram_bytes = ram_bytes
        try:
            assert self.child.process.stdin and self.child.process.stdout
            self._input, self._output = self.child.process.stdin.fileno(), self.child.process.stdout.fileno()
            for pipe in (self._input, self._output):
                os.set_blocking(pipe, False)
                with contextlib.suppress(OSError, AttributeError):  # not every build of Python has the name
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._send(upload)
            self._check_greeting(target, board)
        except BaseException:
            self.close()
            raise

    def _check_greeting(self, target: Target, board: Board) -> None:
        greeting = bytearray(_GREETING.size)
        self._receive(memoryview(greeting))
        magic, vector_bytes, harts, self.paging_levels = _GREETING.unpack(greeting)
        if magic != _MAGIC:
            raise ToolError(f"{self._machine} did not start the monitor, but said {bytes(greeting)!r}")
        check_machine(self._machine, target, board, vector_bytes, harts)

    def write(self, address: int, data: memoryview) -> None:
        self._send(_COMMAND.pack(_WRITE, address, data.nbytes))
        self._send(data)

    def read(self, address: int, into: memoryview) -> None:
        self._send(_COMMAND.pack(_READ, address, into.nbytes))
        self._receive(into)

    def run(self, team: Team, seconds: float) -> None:
        self._send(_COMMAND.pack(_RUN, 0, 0) + team.pack())
        if not wait_for(self._output, select.POLLIN, time.monotonic() + seconds):
            raise TimeoutError
        reply = bytearray(team.size)
        self._receive(memoryview(reply))
        if not team.update(reply):
            raise ToolError(f"{self._machine} sent a garbled reply")

    def serves(self, ram_bytes: int) -> bool:
        return self.child.running and ram_bytes <= self._ram_bytes

    def close(self) -> None:
        self.child.stop()

    def _send(self, data: bytes | memoryview) -> None:
        self._move(memoryview(data), self._input, select.POLLOUT, os.writev)

    def _receive(self, into: memoryview) -> None:
        self._move(into, self._output, select.POLLIN, os.readv)

    def _move(self, view: memoryview, pipe: int, event: int, move: Callable[[int, list[memoryview]], int]) -> None:
        """Call `move` until all the bytes have gone through the pipe. Raise if the child dies or falls silent."""
        view = view.cast("B") if view.nbytes else view
        while view.nbytes:
            try:
                moved = move(pipe, [view])
            except BlockingIOError:
                if wait_for(pipe, event, time.monotonic() + _PATIENCE):
                    continue
                moved = 0
            except BrokenPipeError:
                moved = 0
            if not moved:
                raise _died(self._machine, self.child)
            view = view[moved:]
