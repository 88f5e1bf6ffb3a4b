"""A stand-alone ELF on QEMU, with the user's gdb stopped at the kernel's entry."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tritonrv.artifacts.export.names import c_name
from tritonrv.artifacts.standalone import build_standalone_elf
from tritonrv.compiler.ir.types import F32, F64
from tritonrv.compiler.pipeline import Options
from tritonrv.errors import Error, ToolError
from tritonrv.image.executable import read_executable
from tritonrv.image.note import read_elf
from tritonrv.image.process import Child
from tritonrv.runners.gdb import Gdb
from tritonrv.runners.qemu import Qemu
from tritonrv.runners.simulator import simulated_ram
from tritonrv.runtime.job import Job
from tritonrv.runtime.settings import Choices
from tritonrv.workbench.scripts import is_elf, run_script
from tritonrv.workbench.variants import record_variants

_START_SECONDS = 60
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def debug_file(
    file: Path, arguments: Sequence[str], choices: Choices, kernel: str | None, launch: int | None,
    commands: Sequence[str], batch: bool,
) -> int:  # fmt: skip
    """Gives gdb's exit status."""
    gdb, qemu = Gdb(), Qemu()
    # Only this user can reach the stub, as its socket is in a private folder.
    with tempfile.TemporaryDirectory(prefix="tritonrv-") as name:
        folder, variables = Path(name), list[str]()
        if not is_elf(file):
            chosen = choices | {"runner": "qemu"}
            variants = record_variants(file, lambda: run_script(file, arguments), chosen, kernel, launch or 1)
            recorded = variants[0].recorded
            assert recorded
            file, variables = build_standalone_elf(recorded).write(folder), list(_variables(recorded.job))
        elif arguments or choices or kernel or launch:
            raise Error(f"{file} holds one launch and its settings, so only --ex and --batch apply to it")
        elf, note = read_elf(file)
        if note.board.linux or qemu.refuses(note.target, note.board):
            raise Error(f"{file} can't be debugged on QEMU. Build it for the board virt, at a VLEN of up to 1024.")
        if Options().symbol not in read_executable(elf).symbols:
            raise Error(f"{file} was stripped, or holds a whole program. Debug the script, with --kernel.")
        target, socket = note.target.without(qemu.lacks(note.target)), folder / "stub"
        stub = ["-S", "-gdb", f"unix:{str(socket).replace(',', ',,')},server=on,wait=off"]
        command = [*qemu.command(elf, target, note.board, simulated_ram(note.ram_bytes)), *stub]
        simulator = Child(command, subprocess.PIPE, subprocess.PIPE)
        console = threading.Thread(target=_relay, args=[simulator], daemon=True)
        sys.stdout.flush()
        console.start()
        try:
            _await_socket(socket, simulator)
            start = ["set osabi none", "set language c", f"target remote {socket}", f"tbreak *{Options().symbol}"]
            steps = [word for step in (*start, "continue", *variables, *commands) for word in ("-ex", step)]
            return _attend([gdb.program, "-q", *["-batch"] * batch, *steps, str(file.absolute())])
        finally:
            simulator.process.kill()
            console.join()
            simulator.stop()


def _variables(job: Job) -> Iterator[str]:
    """gdb commands that put each argument in `$arg_NAME`."""
    for index, argument in enumerate(job.snapshot.arguments):
        sign = "" if argument.signed and not argument.dtype.is_float else "unsigned "
        type_ = {F32: "float", F64: "double"}.get(argument.dtype, sign + _INTEGERS[argument.dtype.size])
        pointer = "*" * (argument.extent is not None)
        # The addition makes gdb read it now, while a0 still points to it.
        yield f"set $arg_{c_name(argument.name)} = 0 + *({type_} *{pointer})($a0 + {8 * index})"


def _relay(simulator: Child) -> None:
    """Given the terminal itself, QEMU would leave it non-blocking, for gdb and then for the shell."""
    assert simulator.process.stdout
    with contextlib.suppress(OSError):
        while data := simulator.process.stdout.read(65536):
            sys.stdout.buffer.write(data)
            sys.stdout.flush()


def _await_socket(socket: Path, simulator: Child) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not socket.exists():
        if not simulator.running or time.monotonic() > deadline:
            raise ToolError(f"the simulator {simulator.name} did not start its GDB stub\n{simulator.errors()}".rstrip())
        time.sleep(0.01)


def _attend(command: list[str]) -> int:
    """gdb has the terminal, and Ctrl-C is for it."""
    with contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, lambda *_: None))
        return subprocess.call(command)
