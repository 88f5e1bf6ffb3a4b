"""A model as a C function that takes new inputs: a static library and its header."""

import io
import sys

from elftools.elf.elffile import ELFFile

from tritonrv.artifacts.export.library import cmake_file, loaded_bytes, warn_if_too_large
from tritonrv.artifacts.export.names import c_name, c_type
from tritonrv.artifacts.whole.elf import warn_of_prints
from tritonrv.artifacts.whole.model import Model
from tritonrv.artifacts.whole.replay import Allocation
from tritonrv.artifacts.whole.tables import Fill, Tables
from tritonrv.image.archive import static_library
from tritonrv.image.harness import render
from tritonrv.image.tools import Tools

_ISA = "rv64gc"
_OWN_FRAME_BYTES = 256  # for the function's saved registers, beside its arrays


def build_whole_library(model: Model, name: str) -> tuple[dict[str, bytes], str]:
    """Build the library and the files that go with it. Return them by name, with a line on what they hold."""
    name, tools = c_name(name), model.recording.settings.tools
    tables = Tables(model, model.inputs, name)
    warn_of_prints(tables)
    for warning in model.lost_state:
        print(f"tritonrv: {warning}", file=sys.stderr)
    initial_state = [tables.first_contents(each.array) for each in model.state]  # these add to the constants
    replacements = [
        Fill(tables.address_of(each.label.address), tables.address_of(each.successor.address), each.label.dense_bytes)
        for each in model.state
        if each.successor and each.label.dense_bytes  # `check_successor` has made sure of the size
    ]
    # The function keeps an array of one launch's arguments on its stack, and one of the parameters' addresses.
    words = max(len(step.job.snapshot.arguments) for step in model.steps) + len(tables.parameters)
    stack_bytes = max(kernel.stack_bytes for kernel in tables.kernels) + 8 * words + _OWN_FRAME_BYTES
    values = {
        "name": name,
        "summary": tables.summary,
        "compiler": tools.compiler_version,
        "parameters": [_parameter(model, each) for each in tables.parameters],
        "workspace_bytes": tables.workspace_bytes,
        "constant_bytes": len(tables.constants),
        "stack_bytes": stack_bytes,
        "state": [_parameter(model, each.array) for each in model.state],
        "initial_state": initial_state,
        "replacements": replacements,
        **tables.values,
    }
    header, source = render("whole/library.h.j2", **values), render("whole/library.c.j2", **values)
    members = {
        f"{name}.o": tools.compile_c(source, _ISA),
        "constants.o": _with_constants(tools, render("whole/constants.S.j2", **values), tables.constants),
        **{f"kernel{number}.o": kernel.object for number, kernel in enumerate(tables.kernels)},
    }
    needs = {
        "code": loaded_bytes(data for member, data in members.items() if member != "constants.o"),
        "constants": len(tables.constants),
        "workspace": tables.workspace_bytes,
        "inputs and outputs": sum(each.size for each in tables.parameters),
        "stack": stack_bytes,
    }
    warn_if_too_large(name, model.recording.board, needs)
    files = {f"lib{name}.a": static_library(members), f"{name}.h": header.encode(), f"{name}.c": source.encode()}
    return files | cmake_file(name), tables.summary


def _with_constants(tools: Tools, assembly: str, constants: bytearray) -> bytes:
    """Return an object file that holds the constants.

    The assembler only makes room for them, because spelling out a model's weights would take it minutes.
    """
    blank = tools.assemble(assembly, _ISA)
    start = ELFFile(io.BytesIO(blank)).get_section_by_name(".rodata")["sh_offset"]
    return blank[:start] + constants + blank[start + len(constants) :]


def _parameter(model: Model, array: Allocation) -> dict[str, object]:
    """Describe one of the function's parameters for the templates."""
    dtype = array.dtype or array.argument.dtype
    count = array.size // dtype.size
    if array not in model.inputs:
        role = "out"
    elif array.dtype or any(each.array is array for each in model.state):
        role = "inout"
    else:
        role = "in"
    notes = [f"{count} of {dtype.name}"]
    if label := model.labels.get(array):
        notes.append(label.layout)
        if skipped := (label.address - array.start) // dtype.size:
            notes.append(f"starting at element {skipped}")
    qualifier = "const " if role == "in" else ""
    return {
        "name": f"{role}_{model.names[array]}",
        "type": qualifier + c_type(dtype, array.argument.signed),
        "count": count,
        "notes": ", ".join(notes),
    }
