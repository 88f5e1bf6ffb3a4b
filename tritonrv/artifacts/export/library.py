"""Each kernel with a C function around it, and the files that hand them to a firmware's build."""

import io
import re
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
from tritonrv.image.binary import Binary
from tritonrv.image.harness import render
from tritonrv.image.listing import read_listing, stack_bytes
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import VLENS, Target
from tritonrv.runtime.program import Program, compile_program
from tritonrv.text import notify

_ISA = "rv64gc"
_OWN_NAMES = ("grid_x", "grid_y", "grid_z", "first", "last", "scratch")  # the parameters that a wrapper adds
_SUFFIXES = ("", "_range", "_programs", "_code")  # each kernel has a symbol with each of these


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
    constants: Mapping[str, int] = field(default_factory=dict)  # the names that the grid may use, beside the parameters


def build_library(name: str, exports: Sequence[Export], target: Target, board: Board, tools: Tools) -> dict[str, bytes]:
    """Build the static library, its header and its CMake file. Return them by file name."""
    name = c_name(name)
    _refuse_clashing_names(name, exports)
    shared = {"name": name, "target": target, "largest_vlen": VLENS[-1], "compiler": tools.compiler_version}
    members: dict[str, bytes] = {}
    kernels = []
    for export in exports:
        function = f"{name}_{c_name(export.name)}"
        binary = _compile(export, f"{function}_code", target, tools)
        kernel = _describe(export, function, binary)
        wrapper_source = render("export/wrapper.c.j2", kernel=kernel, **shared)
        wrapper = tools.compile_c(wrapper_source, _ISA, ["-S"]).decode()
        kernel["stacks"] = _stack_bytes_by_vlen(wrapper, binary)
        kernels.append(kernel)
        members[f"{function}.o"] = tools.assemble(wrapper, _ISA)
        members[f"{function}_code.o"] = binary.object
    needs = {
        "code": loaded_bytes(members.values()),
        "scratch": max(kernel["scratch_bytes"] for kernel in kernels),
        "stack": max(kernel["stacks"][target.vlen] for kernel in kernels),
    }
    warn_if_too_large(name, board, needs)
    header = render("export/library.h.j2", kernels=kernels, **shared)
    return {f"lib{name}.a": static_library(members), f"{name}.h": header.encode(), **cmake_file(name)}


def _refuse_clashing_names(library: str, exports: Sequence[Export]) -> None:
    """Raise if two symbols would be the same. Case is ignored, because the header's macros are in upper case."""
    symbols = Counter(f"{library}_{c_name(each.name)}{suffix}".lower() for each in exports for suffix in _SUFFIXES)
    commonest, count = symbols.most_common(1)[0]
    if count > 1:
        raise Error(f"two kernels would share the name {commonest}. Rename one, as in --kernel NAME=OTHER.")


def _compile(export: Export, symbol: str, target: Target, tools: Tools) -> Binary:
    """Compile a kernel for firmware, which may run it on several harts and has no host to check its arguments."""
    options = replace(export.options, symbol=symbol, concurrent=True, host_checks=False)
    binary = compile_program(export.program, options, target, tools)
    for site in binary.compiled.sites:
        if site.kind == "print":
            raise Error(site.loc.explain(f"can't export {export.name}: firmware has nowhere for it to print"))
    return binary


def _stack_bytes_by_vlen(wrapper_assembly: str, binary: Binary) -> dict[int, int]:
    """Return the stack that the wrapper and the kernel take together, at each VLEN at which they can run."""
    target = binary.target
    wrapper_bytes = stack_bytes(read_listing(wrapper_assembly), target.vlen)
    vlens = [target.vlen] if target.exact_vlen else VLENS
    return {vlen: wrapper_bytes + stack_bytes(binary.listing, vlen) for vlen in vlens}


def loaded_bytes(objects: Iterable[bytes]) -> int:
    """Return the memory that these object files take once they are linked."""
    sections = (section for data in objects for section in ELFFile(io.BytesIO(data)).iter_sections())
    return sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_ALLOC)


def warn_if_too_large(name: str, board: Board, needs: Mapping[str, int]) -> None:
    """Warn if the library's parts need more than the board's RAM. `needs` has the bytes of each part.

    This is no error, since firmware may keep code and constants in flash.
    """
    if (total := sum(needs.values())) > board.ram_size:
        parts = ", ".join(f"{size:,} of {part}" for part, size in needs.items())
        too_large = f"lib{name}.a needs {total:,} bytes, but the board {board.name} has {board.ram_size:,} of RAM"
        notify(f"{too_large}. It needs {parts}.")


def cmake_file(name: str) -> dict[str, bytes]:
    return {f"{name}.cmake": render("export/library.cmake.j2", name=name).encode()}


def _describe(export: Export, function: str, binary: Binary) -> dict[str, Any]:
    """Return what the templates in templates/export/ need to know of a kernel."""
    names = parameter_names((each.name for each in export.parameters), _OWN_NAMES)
    return {
        "function": function,
        "about": _comment(f"{export.program.kernel.name}, from {export.origin}"),
        "parameters": _describe_parameters(export, names),
        "overlapping": [[names[index] for index in group] for group in export.options.overlapping],
        "identical": [[names[index] for index in group] for group in export.options.identical],
        "identical_indices": export.options.identical,
        "grid": export.grid and _comment(export.grid),
        "axes": _axes(export),
        "asserts": bool(binary.compiled.sites),
        "scratch_bytes": binary.compiled.scratch_bytes,
    }


def _describe_parameters(export: Export, names: list[str]) -> list[dict[str, Any]]:
    use, promised = export.program.pointers, _promised_multiples(export)
    descriptions = []
    for index, (name, parameter) in enumerate(zip(names, export.parameters, strict=True)):
        dtype = parameter.dtype
        element_type = c_type(dtype, parameter.signed)
        if parameter.is_pointer:
            qualifier = "" if index in use.stored_to else "const "
            declared_type = f"{qualifier}{element_type} *"
            alignment = max(use.alignments.get(index, 1), dtype.size)
        else:
            declared_type = f"{element_type} "
            alignment = 1
        is_passed_as_bits = dtype.is_float and dtype not in (F32, F64)
        descriptions.append(
            {
                "name": name,
                "type": declared_type,
                "is_pointer": parameter.is_pointer,
                "bits_of": dtype.name if is_passed_as_bits else None,
                "multiple": max(promised[index], alignment),
            }
        )
    return descriptions


def _axes(export: Export) -> list[str]:
    """Return the C for the length of each axis of the grid. The wrapper calls its parameters p0, p1 and so on."""
    if export.grid is None:
        return ["grid_x", "grid_y", "grid_z"]
    known = {name: f"{value}ll" for name, value in export.constants.items() if abs(value) < 2**63}
    for index, parameter in enumerate(export.parameters):
        if not (parameter.is_pointer or parameter.dtype.is_float):
            known[parameter.name] = f"p{index}"
    return grid_in_c(export.grid, known)


def _promised_multiples(export: Export) -> list[int]:
    """Return what Triton was promised that each parameter is a multiple of, from the attributes in its IR."""
    entry = next(line for line in export.program.ttir.splitlines() if '"tt.func"' in line and '"private"' not in line)
    listed = re.search(r"arg_attrs = \[(.*?)\], function_type", entry)
    if not listed:
        return [1] * len(export.parameters)
    multiples = []
    for attributes in re.findall(r"\{([^}]*)\}", listed[1]):
        divisibility = re.search(r"tt\.divisibility = (\d+)", attributes)
        multiples.append(int(divisibility[1]) if divisibility else 1)
    return multiples


def _comment(text: str) -> str:
    """Return the text as one line of ASCII that is safe inside a C comment."""
    line = " ".join(ascii(text)[1:-1].split())
    # A space goes into each `*/` and `/*`, and into each `??`, which could start a trigraph.
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)
