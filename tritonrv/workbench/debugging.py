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
_POLL_SECONDS = 0.01
_READ_BYTES = 65536
_SLOT_BYTES = 8  # of one argument, in the array that a kernel gets in a0
_C_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}  # by size
_C_FLOATS = {F32: "float", F64: "double"}


def debug_file(
    file: Path, arguments: Sequence[str], choices: Choices, kernel: str | None, launch: int | None,
    commands: Sequence[str], batch: bool,
) -> int:  # fmt: skip
    """Debug a built ELF, or one launch of a script. Return gdb's exit status."""
    gdb, qemu = Gdb(), Qemu()
    # Only this user can reach the stub, as its socket is in a private folder.
    with tempfile.TemporaryDirectory(prefix="tritonrv-") as name:
        folder = Path(name)
        set_variables: list[str] = []
        if not is_elf(file):
            on_qemu = choices | {"runner": "qemu"}
            variants = record_variants(file, lambda: run_script(file, arguments), on_qemu, kernel, launch or 1)
            recorded = variants[0].recorded
            assert recorded
            file = build_standalone_elf(recorded).write(folder)
            set_variables += _variables(recorded.job)
        elif arguments or choices or kernel or launch:
            raise Error(f"{file} holds one launch and its settings, so only --ex and --batch apply to it")
        socket = folder / "stub"
        attach = ["set osabi none", "set language c", f"target remote {socket}"]
        run_to_kernel = [f"tbreak *{Options().symbol}", "continue"]
        command_line = [gdb.program, "-q", "-batch"] if batch else [gdb.program, "-q"]
        for command in (*attach, *run_to_kernel, *set_variables, *commands):
            command_line += ["-ex", command]
        with _halted_on_qemu(qemu, file, socket):
            return _run_in_foreground([*command_line, str(file.absolute())])


@contextlib.contextmanager
def _halted_on_qemu(qemu: Qemu, file: Path, socket: Path) -> Iterator[None]:
    """Start QEMU on an ELF, halted before its first instruction, with a GDB stub on the socket."""
    elf, note = read_elf(file)
    if note.board.linux or qemu.refuses(note.target, note.board):
        raise Error(f"{file} can't be debugged on QEMU. Build it for the board virt, at a VLEN of up to 1024.")
    if Options().symbol not in read_executable(elf).symbols:
        raise Error(f"{file} was stripped, or holds a whole program. Debug the script, with --kernel.")
    target = note.target.without(qemu.lacks(note.target))
    escaped_socket = str(socket).replace(",", ",,")
    stub = ["-S", "-gdb", f"unix:{escaped_socket},server=on,wait=off"]
    command = [*qemu.command(elf, target, note.board, simulated_ram(note.ram_bytes)), *stub]
    simulator = Child(command, subprocess.PIPE, subprocess.PIPE)
    console = threading.Thread(target=_relay, args=[simulator], daemon=True)
    sys.stdout.flush()
    console.start()
    try:
        _await_socket(socket, simulator)
        yield
    finally:
        simulator.process.kill()
        console.join()
        simulator.stop()


def _variables(job: Job) -> Iterator[str]:
    """Yield the gdb commands that put each argument in `$arg_NAME`."""
    for index, argument in enumerate(job.snapshot.arguments):
        # Floats that C lacks are shown as their bits.
        sign = "" if argument.signed and not argument.dtype.is_float else "unsigned "
        type_ = _C_FLOATS.get(argument.dtype, sign + _C_INTEGERS[argument.dtype.size])
        pointer = "" if argument.extent is None else "*"
        # The addition makes gdb read the slot now, while a0 still points to the arguments.
        yield f"set $arg_{c_name(argument.name)} = 0 + *({type_} *{pointer})($a0 + {_SLOT_BYTES * index})"


def _relay(simulator: Child) -> None:
    """Copy QEMU's console to our standard output.

    If QEMU had the terminal itself, it would leave it non-blocking, for gdb and then for the shell.
    """
    assert simulator.process.stdout
    with contextlib.suppress(OSError):
        while data := simulator.process.stdout.read(_READ_BYTES):
            sys.stdout.buffer.write(data)
            sys.stdout.flush()


def _await_socket(socket: Path, simulator: Child) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not socket.exists():
        if not simulator.running or time.monotonic() > deadline:
            raise ToolError(f"the simulator {simulator.name} did not start its GDB stub\n{simulator.errors()}".rstrip())
        time.sleep(_POLL_SECONDS)


def _run_in_foreground(command: list[str]) -> int:
    """Run gdb on our terminal. Ctrl-C is meant for gdb, so this process does nothing about it meanwhile."""
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.call(command)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
