"""Each kernel with a C function around it, and the files that hand them to a firmware's build."""

import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tritonrv.artifacts.export.grids import grid_in_c
from tritonrv.artifacts.export.names import c_name, c_type, parameter_names
from tritonrv.compiler.ir.types import F32, F64, DType
from tritonrv.compiler.pipeline import Options
from tritonrv.errors import Error
from tritonrv.image.archive import static_library
from tritonrv.image.harness import render
from tritonrv.image.listing import read_listing, stack_bytes
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import VLENS, Target
from tritonrv.runtime.program import Program, compile_program

_ISA = "rv64gc"
_OWN_NAMES = ("grid_x", "grid_y", "grid_z", "first", "last", "scratch")
_SUFFIXES = ("", "_range", "_programs", "_code")


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: DType  # a scalar's type, or the type that a pointer points to
    signed: bool
    is_pointer: bool


@dataclass(frozen=True)
class Export:
    name: str
    program: Program
    parameters: Sequence[Parameter]
    options: Options
    origin: str  # what it is specialised on, for the header
    grid: str | None = None  # without one, the caller passes the grid
    constants: Mapping[str, int] = field(default_factory=dict)  # that the grid may use


def build_library(name: str, exports: Sequence[Export], target: Target, board: Board, tools: Tools) -> dict[str, bytes]:
    """The files, by name."""
    name = c_name(name)
    symbols = Counter(f"{name}_{c_name(each.name)}{suffix}".upper() for each in exports for suffix in _SUFFIXES)
    if (commonest := symbols.most_common(1)[0])[1] > 1:
        raise Error(f"two kernels would share the name {commonest[0].lower()}. Rename one, as in --kernel NAME=OTHER.")
    shared = {"name": name, "target": target, "largest_vlen": VLENS[-1], "compiler": tools.compiler_version}
    members, kernels = dict[str, bytes](), list[dict[str, Any]]()
    for export in exports:
        function = f"{name}_{c_name(export.name)}"
        options = replace(export.options, symbol=f"{function}_code", concurrent=True, host_checks=False)
        binary = compile_program(export.program, options, target, tools)
        for site in binary.compiled.sites:
            if site.kind == "print":
                raise Error(site.loc.explain(f"can't export {export.name}: firmware has nowhere for it to print"))
        kernel = _describe(export, function) | {"asserts": bool(binary.compiled.sites)}
        kernel["scratch_bytes"] = binary.compiled.scratch_bytes
        wrapper = tools.compile_c(render("export/wrapper.c.j2", k=kernel, **shared), _ISA, ["-S"]).decode()
        own = stack_bytes(read_listing(wrapper), target.vlen)
        vlens = [target.vlen] if target.exact_vlen else VLENS
        stacks = {vlen: own + stack_bytes(binary.listing, vlen) for vlen in vlens}
        kernels.append(kernel | {"stacks": stacks})
        members |= {f"{function}.o": tools.assemble(wrapper, _ISA), f"{function}_code.o": binary.object}
    scratch_bytes = max(kernel["scratch_bytes"] for kernel in kernels)
    stack = max(kernel["stacks"][target.vlen] for kernel in kernels)
    warn_if_too_large(name, board, {"code": loaded_bytes(members.values()), "scratch": scratch_bytes, "stack": stack})
    header = render("export/library.h.j2", kernels=kernels, **shared)
    return {f"lib{name}.a": static_library(members), f"{name}.h": header.encode(), **cmake_file(name)}


def loaded_bytes(objects: Iterable[bytes]) -> int:
    """The memory that these object files take once they are linked."""
    sections = (section for data in objects for section in ELFFile(io.BytesIO(data)).iter_sections())
    return sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_ALLOC)


def warn_if_too_large(name: str, board: Board, needs: Mapping[str, int]) -> None:
    """It is no error, since firmware may keep code and constants in flash. `needs` has the bytes of each part."""
    if (total := sum(needs.values())) > board.ram_size:
        parts = ", ".join(f"{size:,} of {part}" for part, size in needs.items())
        too_large = f"lib{name}.a needs {total:,} bytes, but the board {board.name} has {board.ram_size:,} of RAM"
        print(f"tritonrv: {too_large}. It needs {parts}.", file=sys.stderr)


def cmake_file(name: str) -> dict[str, bytes]:
    return {f"{name}.cmake": render("export/library.cmake.j2", name=name).encode()}


def _describe(export: Export, function: str) -> dict[str, Any]:
    names = parameter_names((each.name for each in export.parameters), _OWN_NAMES)
    use, multiples = export.program.pointers, _multiples(export)
    parameters = []
    for index, (name, each) in enumerate(zip(names, export.parameters, strict=True)):
        type_, element = c_type(each.dtype, each.signed), max(use.alignments.get(index, 1), each.dtype.size)
        parameters.append(
            {
                "name": name,
                "type": f"{'' if index in use.stored_to else 'const '}{type_} *" if each.is_pointer else f"{type_} ",
                "is_pointer": each.is_pointer,
                "bits_of": each.dtype.name if each.dtype.is_float and each.dtype not in (F32, F64) else None,
                "multiple": max(multiples[index], element if each.is_pointer else 1),
            }
        )
    known = {name: f"{value}ll" for name, value in export.constants.items() if abs(value) < 2**63}
    for index, each in enumerate(export.parameters):
        if not (each.is_pointer or each.dtype.is_float):
            known[each.name] = f"p{index}"
    return {
        "function": function,
        "about": _comment(f"{export.program.kernel.name}, from {export.origin}"),
        "parameters": parameters,
        "overlapping": [[names[index] for index in group] for group in export.options.overlapping],
        "identical": [[names[index] for index in group] for group in export.options.identical],
        "identical_indices": export.options.identical,
        "grid": export.grid and _comment(export.grid),
        "axes": grid_in_c(export.grid, known) if export.grid is not None else ["grid_x", "grid_y", "grid_z"],
    }


def _multiples(export: Export) -> list[int]:
    """What Triton was promised that each parameter is a multiple of."""
    entry = next(line for line in export.program.ttir.splitlines() if '"tt.func"' in line and '"private"' not in line)
    listed = re.search(r"arg_attrs = \[(.*?)\], function_type", entry)
    attributes = re.findall(r"\{([^}]*)\}", listed[1]) if listed else [""] * len(export.parameters)
    return [int(found[1]) if (found := re.search(r"tt\.divisibility = (\d+)", each)) else 1 for each in attributes]


def _comment(text: str) -> str:
    """One line that can't end a C comment, or start one."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", " ".join(ascii(text)[1:-1].split()))
