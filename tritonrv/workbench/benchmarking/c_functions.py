"""Compiling a user's C function, and running a call of it as if it were a kernel's launch."""

import numbers
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.lib.array_utils import byte_bounds

from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import F64, FLOATS, I64, INTEGERS, PTR, Type
from tritonrv.compiler.pipeline import Compiled, Options
from tritonrv.errors import Error, Location, ToolError
from tritonrv.image import cache
from tritonrv.image.binary import Binary
from tritonrv.image.harness import render
from tritonrv.machine.files import read_bytes
from tritonrv.runtime.device import Device
from tritonrv.runtime.job import Job
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.memory.snapshot import Snapshot
from tritonrv.runtime.pointers import PointerUse
from tritonrv.runtime.program import Program
from tritonrv.runtime.request import Argument, Extent
from tritonrv.runtime.settings import Settings
from tritonrv.workbench.benchmarking.definitions import Baseline
from tritonrv.workbench.checking import as_array

# These come after the harness's flags, and turn the vectorisers back on. On bare metal there is no `errno` to set.
_FLAGS = ("-O3", "-fvectorize", "-fslp-vectorize", "-fno-math-errno", "-gdwarf-4", "-gline-tables-only", "-S")
_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">\n\0]+)[">]', re.MULTILINE)


class CDevice(Device):
    """A device that also runs C functions, with the same guards and counters as kernels."""

    def call(self, baseline: Baseline, values: Sequence[Any]) -> Launch:
        arguments = [_argument(number, value) for number, value in enumerate(values, 1)]
        binary = _compile(baseline, arguments, self.settings)
        params = [Value(Type(PTR if each.extent else each.dtype), name=each.name) for each in arguments]
        kernel = Kernel(binary.name, Block(params), Location(str(baseline.source), 1))
        # We can't see into the function, so it may store through any pointer.
        element_sizes = {index: each.dtype.size for index, each in enumerate(arguments) if each.extent}
        use = PointerUse(
            makes_pointers=False,
            shows_addresses=False,
            stored_to=frozenset(element_sizes),
            alignments=element_sizes,
            keeps_alignment=True,
        )
        program = Program("", kernel, use)
        snapshot = Snapshot(arguments, use, self.settings.board.ram_size)
        return self._launch(Job(program, (1, 1, 1), snapshot, Options(), binary), trial=False)


def _argument(number: int, value: Any) -> Argument:
    name = f"argument {number}"
    if isinstance(value, numbers.Integral):
        return Argument(name, I64, True, int(value))
    if isinstance(value, numbers.Real):
        return Argument(name, F64, True, float(value))
    if not hasattr(value, "shape"):
        raise Error(f"{name} of the C function is a {type(value).__name__}: pass an array, an integer or a float")
    array = as_array(value)
    start, end = byte_bounds(array)
    is_float = array.dtype.char in "efd"  # fp16, fp32 or fp64
    bits = min(8 * array.itemsize, 64)
    dtype = FLOATS[bits] if is_float else INTEGERS[bits]
    extent = Extent(start, end - start, array.flags.writeable, array)
    return Argument(name, dtype, True, array.ctypes.data, extent)


def _compile(baseline: Baseline, arguments: Sequence[Argument], settings: Settings) -> Binary:
    source, name, tools, target = Path(baseline.source), str(baseline.function), settings.tools, settings.target
    if not name.isidentifier():
        raise Error(f"`{name}` is not the name of a C function")
    flags = [*_FLAGS, "-Qunused-arguments", "-include", str(source), f"-working-directory={source.parent}"]
    # `zig clang` doesn't know where its own headers are.
    headers = Path(tools.compiler[0]).parent / "lib/include"
    if (headers / "riscv_vector.h").is_file():
        flags += ["-isystem", str(headers)]
    include_folders = [source.parent / flag.removeprefix("-I") for flag in baseline.flags if flag.startswith("-I")]
    symbol = Options().symbol
    caller = render(
        "workbench/call.c.j2",
        symbol=symbol,
        function=name,
        members=[_slot_member(argument) for argument in arguments],
        digest=cache.digest_of(*_with_includes(source, include_folders, found={}).values()),
    )
    binary = Binary(name, symbol, Compiled("", 0, (), ()), target, tools)
    try:
        binary.asm = tools.compile_c(caller, target.isa, [*flags, *baseline.flags]).decode(errors="replace")
    except ToolError as error:
        complaints = str(error).partition("\nIts input")[0]
        raise ToolError(f"can't compile `{name}` in {source}: {complaints}") from None
    binary.object = tools.assemble(binary.asm, target.isa)
    return binary


def _slot_member(argument: Argument) -> str:
    """Return the member of the union in `call.c.j2` that holds this argument."""
    if argument.extent:
        return "pointer"
    return "real" if argument.dtype.is_float else "integer"


def _with_includes(path: Path, folders: list[Path], found: dict[Path, bytes]) -> dict[Path, bytes]:
    """Add the text of a file to `found`, and that of every header of the user's that it includes."""
    found[path.resolve()] = text = read_bytes(path)
    for name in _INCLUDE.findall(text):
        for header in (folder / name.decode(errors="surrogateescape") for folder in (path.parent, *folders)):
            if header.is_file() and header.resolve() not in found:
                _with_includes(header, folders, found)
    return found
