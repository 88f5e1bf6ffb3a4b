"""A graph as a C function that takes new inputs: a static library, its header and a CMake file."""

import io
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from tritonrv.artifacts.export.library import cmake_file, loaded_bytes
from tritonrv.artifacts.export.names import c_name
from tritonrv.artifacts.graph.formulas import in_c
from tritonrv.artifacts.graph.plan import Plan
from tritonrv.artifacts.graph.tables import Tables
from tritonrv.image.archive import static_library
from tritonrv.image.harness import render
from tritonrv.image.tools import Tools

_ISA = "rv64gc"
_OWN_FRAME_BYTES = 384  # for the saved registers of the function and of those that it calls, beside their arrays


class Library(NamedTuple):
    name: str  # fit for C
    files: dict[str, bytes]  # by name
    summary: str  # a line on what it holds
    needs: dict[str, int]  # the bytes of memory that each of its parts takes


def build_library(plan: Plan, name: str) -> Library:
    graph, name, tools = plan.graph, c_name(name), plan.graph.tools
    tables = Tables(plan, name)
    tables.warn_of_prints()
    with ThreadPoolExecutor() as pool:  # each of these waits for the toolchain
        objects = list(pool.map(lambda kernel: kernel.object, tables.kernels))
        kernel_stack = max(pool.map(lambda kernel: kernel.stack_bytes, tables.kernels), default=0)
    # The function keeps the sizes, the bases and one launch's arguments on its stack.
    stack_bytes = kernel_stack + 8 * (len(graph.sizes) + tables.bases + tables.most_arguments) + _OWN_FRAME_BYTES
    values = {
        "name": name,
        "summary": tables.summary,
        "graph": graph,
        "plan": plan,
        "harts": graph.board.harts,
        "conditions": [in_c(condition.holds, graph.sizes) for condition in graph.conditions],
        "state_parameters": [each for buffer in graph.state for each in graph.parameters if each.buffer is buffer],
        "stack_bytes": stack_bytes,
        **tables.values,
    }
    header, source = render("graph/library.h.j2", **values), render("graph/library.c.j2", **values)
    code = {f"{name}.o": tools.compile_c(source, _ISA)} | {
        f"{name}_kernel{n}.o": each for n, each in enumerate(objects)
    }
    constants = _with_constants(tools, render("graph/constants.S.j2", **values), plan)
    needs = {"code": loaded_bytes(code.values()), **plan.needs, "stack": stack_bytes * graph.board.harts}
    archive = static_library(code | {f"{name}_constants.o": constants})
    files = {f"lib{name}.a": archive, f"{name}.h": header.encode(), f"{name}.c": source.encode(), **cmake_file(name)}
    return Library(name, files, tables.summary, needs)


def _with_constants(tools: Tools, assembly: str, plan: Plan) -> bytes:
    """Return an object file that holds the constants.

    The assembler only makes room for them, because spelling out a model's weights would take it minutes.
    """
    blank = tools.assemble(assembly, _ISA)
    start = ELFFile(io.BytesIO(blank)).get_section_by_name(".rodata")["sh_offset"]
    before, after = blank[:start], blank[start + plan.constant_bytes :]
    del blank  # it is as large as the weights
    return b"".join([before, *plan.constants_in_pieces(), after])
