"""Running a stand-alone ELF, and reading what it prints."""

import codecs
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tritonrv.errors import Error, KernelTimeout, ToolError
from tritonrv.image.note import Note, read_elf
from tritonrv.machine.target import VLENS
from tritonrv.runners import choose_runner
from tritonrv.runtime.settings import Choices, read_choice, read_runner, read_timeout

_KEPT_CHARACTERS = 1 << 20
_RUN = re.compile(
    r"^run [0-9]+: (?:minstret|instructions) ([0-9]{1,20}), (?:mcycle|cycles) ([0-9]{1,20})$", re.MULTILINE
)


@dataclass(frozen=True)
class Verdict:
    note: Note
    runner: str  # the runner's version
    passed: bool
    console: str  # what the program printed, or the end of that if it is very long
    instructions: int | None  # the median of the timed runs, if it got that far
    cycles: int | None  # None on a simulator


def run_elf(
    path: Path,
    runner: str | None = None,
    vlen: int | None = None,
    timeout: float | None = None,
    show: Callable[[str], object] = lambda text: None,
    gdb: str | None = None,
    ssh: str | None = None,
) -> Verdict:
    """Run an ELF with the settings in its note. `show` gets the console's text as it comes."""
    elf, note = read_elf(path)
    target, seconds = note.target, read_timeout(timeout)
    if (vlen := read_choice("vlen", vlen)) is not None:
        if vlen not in ([target.vlen] if target.exact_vlen else VLENS):
            fits = f"only at {target.vlen}" if target.exact_vlen else f"at {', '.join(map(str, VLENS))}"
            raise Error(f"{path} can't run at a VLEN of {vlen}: it was built for {target.name}, and runs {fits}")
        target = replace(target, vlen=vlen)
    name, address = read_runner(Choices(runner=runner, gdb=gdb, ssh=ssh))
    chosen, board = choose_runner(name, target, note.board, address)
    console, decoder = "", codecs.getincrementaldecoder("utf-8")("replace")

    def receive(data: bytes) -> None:
        nonlocal console
        text = decoder.decode(data).replace("\r", "")
        console = (console + text)[-_KEPT_CHARACTERS:]
        show(text)

    try:
        status = chosen.run_elf(elf, target, board, note.ram_bytes, seconds, receive)
    except TimeoutError:
        raise KernelTimeout(f"{note.kernel} in {path} did not finish in {seconds:g} s") from None
    passed, instructions, cycles = read_console(console, status, has_console=board.console is not None)
    if not (board.linux or chosen.counts_instructions(board)):
        instructions = None
    if not chosen.counts_cycles(board):
        cycles = None
    return Verdict(note, chosen.version, passed, console, instructions, cycles)


def read_console(console: str, status: int, has_console: bool = True) -> tuple[bool, int | None, int | None]:
    """Return whether the program passed, and its median counts. The exit status and the last line must agree."""
    last = console.rstrip("\n").rpartition("\n")[2]
    if status not in (0, 1) or (has_console and last != ("FAIL" if status else "PASS")):
        raise ToolError(f"the program ended with status {status} and no verdict; its last line was {last[:200]!r}")
    runs = [(int(instructions), int(cycles)) for instructions, cycles in _RUN.findall(console)]
    if not runs:
        return not status, None, None
    instructions, cycles = (statistics.median_low(counts) for counts in zip(*runs, strict=True))
    return not status, instructions, cycles
