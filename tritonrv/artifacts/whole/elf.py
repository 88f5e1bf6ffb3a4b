"""A model as one stand-alone ELF.

harness | kernels | constants, expected outputs | workspace | outputs | arguments | stack | tables
"""

import sys
from typing import Any

import numpy as np

from tritonrv.artifacts.standalone.elf import MOST_DATA
from tritonrv.artifacts.standalone.tables import describe_type, finite_literal
from tritonrv.artifacts.whole.model import Model
from tritonrv.artifacts.whole.replay import Allocation
from tritonrv.artifacts.whole.tables import Tables
from tritonrv.compiler.analysis.arena import aligned
from tritonrv.compiler.ir.interpreter import numpy_type
from tritonrv.errors import Error
from tritonrv.image.harness import HARNESS_BYTES, harness_sources, link_harness
from tritonrv.image.note import Note
from tritonrv.machine.board import PAGE
from tritonrv.runtime.reference import default_atol, default_rtol

_FILES = {"whole/program.c": ".c", "start.S": ".start.S", "link.ld": ".ld"}
_TABLE_BYTES_A_ROW = 128  # more than a step, or one of its arguments with a fill, takes


def build_whole_elf(
    model: Model, name: str, rtol: float | None = None, atol: float | None = None
) -> tuple[dict[str, bytes], str]:
    """The files, by suffix, and a line on what they hold. The tolerances apply to floats."""
    board, target, tools = model.recording.board, model.recording.built_for, model.recording.settings.tools
    if board.linux:
        raise Error(f"a whole program is bare metal, but {board.name} runs Linux. Use `tritonrv export --whole`.")
    tables = Tables(model, [], "tritonrv", "tritonrv_report")
    warn_of_prints(tables)
    summary = tables.summary
    outputs = [_output(tables, output, rtol, atol) for output in model.outputs]

    end = board.ram_start + HARNESS_BYTES

    def take(size: int, alignment: int = 0) -> int:
        nonlocal end
        start = end + -end % alignment if alignment else aligned(end)
        end = start + size
        return start

    take(sum(len(kernel.object) for kernel in tables.kernels) + PAGE)  # an object file is larger than its code
    bases = [0, take(len(tables.constants), PAGE), take(tables.workspace_bytes)]
    bases += [take(output.size) for output in model.outputs]
    rows = [1 + len(step.job.snapshot.arguments) for step in model.steps]
    slots, stack_top = take(8 * max(rows)), take(board.stack_bytes) + board.stack_bytes
    tables_address = take(HARNESS_BYTES + _TABLE_BYTES_A_ROW * sum(rows), PAGE)
    if (ram_bytes := end - board.ram_start) > (room := min(board.ram_size, MOST_DATA)):
        raise Error(f"{name}.elf needs {ram_bytes:,} bytes, but an ELF for {board.name} may have {room:,}: {summary}")

    versions = {"compiler": tools.compiler_version, "linker": tools.linker_version}
    sources = harness_sources(
        "whole/program.c",
        board,
        title=f"{name}, for {target.name} ({target.isa}), by {tools.compiler_version}\n{summary}",
        note=Note(name, (), target, board, ram_bytes, versions).encode(),
        image_address=bases[1],
        tables_address=tables_address,
        bases=bases,
        slots=slots,
        stack_top=stack_top,
        outputs=outputs,
        types=[output["type"] for output in outputs],
        **tables.values,
    )
    elf = link_harness(tools, sources, [kernel.object for kernel in tables.kernels], bytes(tables.constants))
    return {".elf": elf} | {suffix: sources[file].encode() for file, suffix in _FILES.items()}, summary


def warn_of_prints(tables: Tables) -> None:
    sites = (site for kernel in tables.kernels for site in kernel.compiled.sites if site.kind == "print")
    for place in dict.fromkeys(site.loc for site in sites):
        print(f"tritonrv: {place}: a whole program prints nothing from a kernel", file=sys.stderr)


def _output(tables: Tables, output: Allocation, rtol: float | None, atol: float | None) -> dict[str, Any]:
    assert output.dtype
    dtype, count = output.dtype, output.size // output.dtype.size
    before, after = (data[: count * dtype.size].view(numpy_type(dtype)) for data in (output.given, output.data))
    relative = absolute = 0.0
    if dtype.is_float:
        kernels = {step.job.program: step.job.kernel for step in tables.model.steps}.values()
        relative = default_rtol(dtype, kernels) if rtol is None else rtol
        # Memory that is stored to in full may have held anything, even the very results.
        absolute = default_atol(dtype, before if output.needs_given else np.zeros_like(after), after, relative)
    return {
        "name": tables.model.names[output],
        "type": describe_type(dtype, output.argument.signed),
        "expected": tables.constant(output.data)[1],
        "count": count,
        "rtol": finite_literal(relative),
        "atol": finite_literal(absolute if atol is None else atol),
    }
