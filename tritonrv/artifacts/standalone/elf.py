"""From a recorded launch to a stand-alone ELF and the sources that it was made from."""

from dataclasses import dataclass
from pathlib import Path

from tritonrv.artifacts.objects import listing_files
from tritonrv.artifacts.standalone.recorder import Recorded
from tritonrv.artifacts.standalone.tables import Tables
from tritonrv.errors import Error, KernelFault
from tritonrv.image.atomic import write_files
from tritonrv.image.harness import HARNESS_BYTES, extension_values, harness_sources, link_harness
from tritonrv.image.note import Note
from tritonrv.machine.board import PAGE
from tritonrv.runtime.reference import reference_for
from tritonrv.runtime.settings import DEFAULT_TIMEOUT
from tritonrv.text import wrapped

TIMED_RUNS = 10
MOST_DATA = 1 << 30  # the tables lie beyond the data, and the harness reaches them with 32-bit offsets
_FILES = {"standalone/program.c": ".c", "standalone/tables.c": ".tables.c", "start.S": ".start.S", "link.ld": ".ld"}


@dataclass(frozen=True)
class Built:
    name: str
    note: Note
    files: dict[str, bytes]  # by suffix: ".elf", ".ll", ".s", and the harness's sources

    def write(self, folder: Path) -> Path:
        """Write every file or none, and give the ELF's path."""
        write_files({folder / (self.name + suffix): data for suffix, data in self.files.items()})
        return folder / f"{self.name}.elf"


def build_standalone_elf(recorded: Recorded, rtol: float | None = None, atol: float | None = None) -> Built:
    """Build an ELF that makes the launch, and compares its outputs with the interpreter's.

    The tolerances apply to floats. Each has a default that depends on the output's type and scale.
    """
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not tolerance >= 0:
            raise Error(f"`{name}` must be 0 or more, not {tolerance}")
    job, board, binary = recorded.job, recorded.board, recorded.job.binary
    try:
        reference, known_fault = reference_for(job, max(recorded.timeout, DEFAULT_TIMEOUT), rtol, atol), ""
    except KernelFault as fault:
        reference, known_fault = None, str(fault)
    layout = job.lay_out(board, binary.code)
    tables = Tables(job, layout, reference)
    padding = -len(tables.data) % PAGE
    tables_address = layout.image_start + len(tables.data) + padding
    ram_bytes = tables_address + HARNESS_BYTES - board.ram_start
    room = min(board.ram_size, MOST_DATA)
    if ram_bytes > room:
        raise Error(
            f"{recorded.name}.elf needs {ram_bytes:,} bytes for its inputs and expected outputs, "
            f"but an ELF for the board {board.name} may have {room:,}"
        )
    tools, target = binary.tools, binary.target
    versions = {"compiler": tools.compiler_version, "linker": tools.linker_version}
    note = Note(job.kernel.name, job.grid, target, board, ram_bytes, versions)
    sources = harness_sources(
        "standalone/program.c",
        board,
        "standalone/tables.c",
        symbol=binary.symbol,
        kernel=job.kernel.name,
        source=str(job.kernel.loc),
        title=wrapped(f"{job.kernel.name}, grid {job.grid}, for {target.describe()}, by {tools.compiler_version}"),
        grid=job.grid,
        target=target,
        least_vlen=target.least_vlen,
        known_fault=known_fault,
        timed_runs=TIMED_RUNS,
        note=note.encode(),
        image_address=layout.image_start,
        tables_address=tables_address,
        **extension_values(board, target),
        **tables.values,
    )
    source_files = {suffix: sources[name].encode(errors="surrogateescape") for name, suffix in _FILES.items()}
    elf = link_harness(tools, sources, [binary.object], bytes(tables.data))
    return Built(recorded.name, note, {".elf": elf, **listing_files(binary), **source_files})
