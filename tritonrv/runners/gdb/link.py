"""A gdb process that is connected to a server, driven through its machine interface."""

import contextlib
import json
import os
import re
import select
import subprocess
import time

from tritonrv.errors import Error, ToolError
from tritonrv.image.executable import Executable
from tritonrv.image.process import Child, memory_file, wait_for

PATIENCE = 30.0  # seconds for any one command, when no kernel is running
_PARTING_SECONDS = 3.0
_SETTINGS = (
    "mi-async on", "architecture riscv:rv64", "osabi none", "language c", "remotetimeout 20",
    "mem inaccessible-by-default on", "tcp auto-retry off", "tcp connect-timeout 10",
)  # fmt: skip
_MACHINE_MODE = 3
_MSTATUS_MIE, _MSTATUS_MPRV = 1 << 3, 1 << 17
_MIE_SOFTWARE = 1 << 3
# Whatever ran before may have left a hart in user mode, or with interrupts on. Not every server has these registers.
_TAKE_OVER = (
    f"$priv={_MACHINE_MODE}",
    f"$mstatus=$mstatus&~{_MSTATUS_MIE | _MSTATUS_MPRV:#x}",
    f"$mie={_MIE_SOFTWARE}",
)
_MESSAGE = re.compile(r'msg="((?:[^"\\]|\\.)*)"')


class Refused(ToolError):
    """gdb answered with an error, and the link is still up."""


class Link:
    """A connection to a board through gdb. The board is halted between calls, and is left halted at the end."""

    def __init__(self, program: str, address: str, ram: range) -> None:
        self.machine = f"the board at {address}"
        self._child = Child([program, "-nx", "-q", "--interpreter=mi"], subprocess.PIPE, subprocess.PIPE)
        self._file = memory_file()  # data goes through a file, since hex in a command would be far slower
        self._path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        self._unread = b""  # output of gdb that has not been taken as lines yet
        self._stopped_at: list[int] = []  # the addresses at which the board has halted since it was last started
        self._threads: list[str] = []
        self._connected = self._running = False
        try:
            for setting in _SETTINGS:
                self._ask(f"-gdb-set {setting}")
            # With no symbols, gdb looks for a function's start at address 0 after each halt, which can hang a bus.
            self._console(f"mem {ram.start:#x} {ram.stop:#x} rw")
            try:
                self._ask(f"-target-select remote tcp:{address}")
            except ToolError as error:
                reason = str(error).removeprefix(f"{self.machine}: ").removeprefix(f"tcp:{address}: ")
                advice = "Is a GDB server listening there, with no other debugger attached?"
                raise ToolError(f"can't connect to {address}: {reason.rstrip('.')}. {advice}") from None
            self._connected = True
        except BaseException:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        return self._connected and self._child.running

    def tell_server(self, command: str) -> None:
        """Pass a command on to the GDB server, as gdb's `monitor` does."""
        if not (command.isascii() and command.isprintable()):
            raise Error(f"a command for the GDB server must be one line of ASCII, not {command!r}")
        self._console(f"monitor {command}")
        self._console("flushregs")

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._file.truncate(0)
        os.pwrite(self._file.fileno(), data, 0)
        self._console(f"restore {self._path} binary {address:#x}")

    def read(self, address: int, size: int) -> bytes:
        if size:
            self._console(f"dump binary memory {self._path} {address:#x} {address + size:#x}")
        return os.pread(self._file.fileno(), size, 0)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def register(self, name: str) -> int:
        value = re.search(r'value="(\d+)"', self._ask(f'-data-evaluate-expression "(unsigned long long)${name}"'))
        if not value:
            raise ToolError(f"{self.machine} did not give its register {name}")
        return int(value[1])

    def take_over(self, harts: int) -> None:
        """Put every hart in machine mode, where addresses are physical."""
        thread_list = self._ask("-thread-list-ids").partition("}")[0]  # gdb shows each hart as a thread
        self._threads = re.findall(r'[{,]thread-id="(\d+)"', thread_list)
        if len(self._threads) < harts:
            raise ToolError(f"{self.machine} shows {len(self._threads)} of the {harts} harts that were asked for")
        for thread in self._threads:
            for assignment in _TAKE_OVER:
                with contextlib.suppress(Refused):
                    self._ask(f"-data-evaluate-expression --thread {thread} {assignment}")

    def start_at(self, program: Executable, *breakpoints: str) -> None:
        """Point every hart at the program's entry, and break at these symbols only. Nothing runs yet."""
        self._ask("-break-delete")
        for symbol in breakpoints:
            self._ask(f"-break-insert *{program.address(symbol):#x}")
        for thread in self._threads:
            self._ask(f"-data-evaluate-expression --thread {thread} $pc={program.entry:#x}")

    def run(self, seconds: float) -> int:
        """Let the board run until it halts, and return where. Raises TimeoutError if it doesn't halt in time."""
        self._stopped_at.clear()
        self._running = True
        self._ask("-exec-continue")
        return self._await_halt(time.monotonic() + seconds)

    def close(self) -> None:
        with contextlib.suppress(ToolError, TimeoutError):
            if self.is_open and self._running:
                self._ask("-exec-interrupt", _PARTING_SECONDS)
                self._await_halt(time.monotonic() + _PARTING_SECONDS)
            if self.is_open:
                self._ask("-target-disconnect", _PARTING_SECONDS)
        self._connected = False
        self._child.stop()
        self._file.close()

    def _await_halt(self, deadline: float) -> int:
        while not self._stopped_at:
            self._next_line(deadline)
        return self._stopped_at[-1]

    def _console(self, command: str) -> None:
        self._ask(f"-interpreter-exec console {json.dumps(command)}")

    def _ask(self, command: str, seconds: float | None = None) -> str:
        """Send a command of the machine interface, and return the line with its result, which starts with `^`."""
        seconds = seconds or PATIENCE
        deadline, line = time.monotonic() + seconds, ""
        assert self._child.process.stdin
        try:
            self._child.process.stdin.write(command.encode() + b"\n")
            while not line.startswith("^"):
                line = self._next_line(deadline)
        except TimeoutError:
            self._connected = False
            raise ToolError(f"{self.machine}: no answer came in {seconds:g} s") from None
        except (OSError, ValueError):
            raise self._lost() from None
        if line.startswith("^error"):
            found = _MESSAGE.search(line)
            message = found[1] if found else line
            unescaped = message.replace("\\n", " ").replace("\\", "")
            raise Refused(f"{self.machine}: {unescaped}")
        return line

    def _next_line(self, deadline: float) -> str:
        """Return gdb's next line of output, and take note if it says that the board has halted or gone."""
        assert self._child.process.stdout
        output = self._child.process.stdout.fileno()
        while b"\n" not in self._unread:
            if not wait_for(output, select.POLLIN, deadline):
                raise TimeoutError
            if not (data := os.read(output, 65536)):
                raise self._lost()
            self._unread += data
        first, _, self._unread = self._unread.partition(b"\n")
        line = first.decode(errors="replace")
        if line.startswith("=thread-group-exited") and self._connected:
            raise self._lost()
        if line.startswith("*stopped"):
            place = re.search(r'addr="(0x[0-9a-f]+)"', line)
            self._stopped_at.append(int(place[1], 16) if place else 0)
            self._running = False
        return line

    def _lost(self) -> ToolError:
        """Mark the link as down, and return the error to raise."""
        self._connected = False
        if self._child.running:
            return ToolError(f"the link to {self.machine} was lost. Check the GDB server, the cable and the power.")
        errors = self._child.errors() if self._child.stop.alive else ""
        return ToolError(f"{self._child.name} ended while it was connected to {self.machine}\n{errors}".rstrip())
