"""`tritonrv flash`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tritonrv.cli import options, output
from tritonrv.cli.run import conclude, show
from tritonrv.errors import Error

_TAIL_LETTERS = 5  # how much of the console's end must have come through the serial port: "PASS\n" or "FAIL\n"


def flash(
    elf: Annotated[Path, typer.Argument(metavar="ELF", help="A program from `build`.")],
    gdb: Annotated[str | None, Option(metavar="HOST:PORT", help="The board's GDB server.")] = None,
    serial: Annotated[Path | None, Option(metavar="DEVICE", help="Show the console on this serial port.")] = None,
    baud: Annotated[int, Option(metavar="RATE", help="The serial port's speed.")] = 115200,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="How long it may run, loading aside.")] = None,
    json: options.Json = None,
) -> None:
    """Load an ELF into a board's RAM through a GDB server, run it, and read the result back.

    No serial cable is needed. Only what differs from the board's memory is sent.

    \b
    Examples:
      tritonrv flash out/add.elf --gdb 192.0.2.7:1025
      tritonrv flash out/add.elf --gdb localhost:3333 --serial /dev/ttyUSB0
    """
    from tritonrv.artifacts.standalone import run_elf
    from tritonrv.runners.serial import listening
    from tritonrv.runtime.settings import read_choice

    json = output.destination(json)
    if not read_choice("gdb", gdb):
        raise Error("flash needs the GDB server's address: give --gdb HOST:PORT, or set TRITONRV_GDB")
    with contextlib.ExitStack() as stack:
        heard = stack.enter_context(listening(serial, baud, show)) if serial else []
        # With a serial port, the console is shown from there and not a second time from the board's memory.
        show_from_memory = (lambda text: None) if serial else show
        verdict = run_elf(elf, "gdb", timeout=timeout, show=show_from_memory, gdb=gdb)
    if serial and not "".join(heard).endswith(verdict.console[-_TAIL_LETTERS:]):
        show(f"\nThe verdict did not come through {serial}. This is the console as the board's memory has it:\n")
        show(verdict.console)
    conclude(elf, verdict, json)
