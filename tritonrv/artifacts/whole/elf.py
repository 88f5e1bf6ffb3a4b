"""A model as one stand-alone ELF. Its parts lie in RAM in this order:

harness | kernels | constants, expected outputs | workspace | outputs | arguments | stack | tables
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonrv.artifacts.graph.plan import Plan
from tritonrv.artifacts.graph.tables import Tables
from tritonrv.artifacts.standalone.elf import MOST_DATA
from tritonrv.artifacts.standalone.tables import describe_type, finite_literal
from tritonrv.artifacts.whole.graph import graph_of
from tritonrv.artifacts.whole.model import Model
from tritonrv.artifacts.whole.replay import Allocation
from tritonrv.compiler.analysis.arena import aligned
from tritonrv.compiler.ir.interpreter import numpy_type
from tritonrv.errors import Error
from tritonrv.image.harness import HARNESS_BYTES, extension_values, harness_sources, link_harness
from tritonrv.image.note import Note
from tritonrv.machine.board import PAGE, Board
from tritonrv.runtime.reference import default_atol, default_rtol
from tritonrv.text import wrapped

_FILES = {"whole/program.c": ".c", "start.S": ".start.S", "link.ld": ".ld"}
_GRID_WORDS = 2
_BYTES_PER_ROW = 128  # a bound on what the tables take for a step, or for one argument and its fill


@dataclass(frozen=True)
class _Addresses:
    """Where the parts of the ELF lie in RAM."""

    constants: int
    workspace: int
    outputs: list[int]
    slots: int  # the grid and the arguments of the launch that is running
    stack_top: int
    tables: int
    end: int


def build_whole_elf(
    model: Model, name: str, rtol: float | None = None, atol: float | None = None
) -> tuple[dict[str, bytes], str]:
    """Build the ELF and its sources. Return them by suffix, with a line that says what they hold.

    The tolerances apply to floats.
    """
    board, target, tools = model.recording.board, model.recording.built_for, model.recording.settings.tools
    if board.linux:
        raise Error(f"a whole program is bare metal, but {board.name} runs Linux. Use `tritonrv export --whole`.")
    plan = Plan(graph_of(model, inputs=[]))
    tables = Tables(plan, "tritonrv", "tritonrv_report")
    tables.warn_of_prints()
    summary = tables.summary
    outputs = [_output(model, plan, output, rtol, atol) for output in model.outputs]

    addresses = _lay_out(tables, board)  # after the expected outputs have joined the constants
    ram_bytes = addresses.end - board.ram_start
    room = min(board.ram_size, MOST_DATA)
    if ram_bytes > room:
        raise Error(f"{name}.elf needs {ram_bytes:,} bytes, but an ELF for {board.name} may have {room:,}: {summary}")

    versions = {"compiler": tools.compiler_version, "linker": tools.linker_version}
    sources = harness_sources(
        "whole/program.c",
        board,
        title=wrapped(f"{name}, for {target.describe()}, by {tools.compiler_version}") + f"\n{summary}",
        note=Note(name, (), target, board, ram_bytes, versions).encode(),
        image_address=addresses.constants,
        tables_address=addresses.tables,
        bases=[0, addresses.constants, addresses.workspace, 0, *addresses.outputs],
        slots=addresses.slots,
        stack_top=addresses.stack_top,
        outputs=outputs,
        types=[output["type"] for output in outputs],
        **extension_values(board, target),
        **tables.values,
    )
    elf = link_harness(
        tools, sources, [kernel.object for kernel in tables.kernels], b"".join(plan.constants_in_pieces())
    )
    return {".elf": elf} | {suffix: sources[file].encode() for file, suffix in _FILES.items()}, summary


def _lay_out(tables: Tables, board: Board) -> _Addresses:
    plan, end = tables.plan, board.ram_start + HARNESS_BYTES

    def take(size: int, on_new_page: bool = False) -> int:
        nonlocal end
        start = end + -end % PAGE if on_new_page else aligned(end)
        end = start + size
        return start

    take(sum(len(kernel.object) for kernel in tables.kernels) + PAGE)  # an object file is larger than its code
    constants = take(plan.constant_bytes, on_new_page=True)
    workspace = take(plan.workspace_bytes)
    outputs = [take(output.buffer.size) for output in plan.graph.parameters]
    rows = [_GRID_WORDS + len(step.arguments) for step in plan.graph.steps]
    slots = take(8 * max(rows))
    stack_top = take(board.stack_bytes) + board.stack_bytes
    tables_address = take(HARNESS_BYTES + _BYTES_PER_ROW * sum(rows), on_new_page=True)
    return _Addresses(constants, workspace, outputs, slots, stack_top, tables_address, end)


def _output(model: Model, plan: Plan, output: Allocation, rtol: float | None, atol: float | None) -> dict[str, Any]:
    """Describe an output for the template, and add its expected contents to the constants."""
    assert output.dtype
    dtype, count = output.dtype, output.size // output.dtype.size
    before, after = (data[: count * dtype.size].view(numpy_type(dtype)) for data in (output.given, output.data))
    relative = absolute = 0.0
    if dtype.is_float:
        kernels = {step.job.program: step.job.kernel for step in model.steps}.values()
        relative = default_rtol(dtype, kernels) if rtol is None else rtol
        # The scale comes from the elements that changed. But memory that is stored to in full may have held anything,
        # even the very results, so it is compared with zeros.
        baseline = before if output.needs_given else np.zeros_like(after)
        absolute = default_atol(dtype, baseline, after, relative)
    return {
        "name": model.names[output],
        "type": describe_type(dtype, output.argument.signed),
        "expected": plan.constant(output.data).offset,
        "count": count,
        "rtol": finite_literal(relative),
        "atol": finite_literal(absolute if atol is None else atol),
    }
