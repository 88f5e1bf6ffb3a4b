"""The program around a kernel, from the templates: rendering its sources, and linking them."""

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tritonrv.image import cache
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.extensions import dot_extensions, with_emulator
from tritonrv.machine.files import data_folder
from tritonrv.machine.target import Target

if TYPE_CHECKING:
    import jinja2

HARNESS_BYTES = 128 << 10  # the harness has this much at the start of RAM, for its code, its data and its stack
_ISA = "rv64gc"  # the harness uses no vectors, so that it can still report a core that has no vector unit


def c_string(text: str) -> str:
    """Return a C or assembler literal that holds any text as it is."""
    printable = frozenset(range(ord(" "), ord("~") + 1))
    plain = printable - frozenset(b'"\\?')
    data = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'


def render(template: str, **values: object) -> str:
    return _environment(data_folder("templates")).get_template(template).render(**values)


@functools.cache
def _environment(folder: Path) -> "jinja2.Environment":
    import jinja2  # not needed, and slow to import, when the monitor is in the cache

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"hex": hex, "c_string": c_string}
    return environment


def emulated_on(board: Board, target: Target) -> frozenset[str]:
    """Return the extensions that a program for this board emulates. One for a real board never emulates any."""
    return with_emulator(target.extensions) if board.simulated and not board.linux else frozenset()


def extension_values(board: Board, target: Target) -> dict[str, object]:
    """Return what the templates of a stand-alone program need in order to emulate an extension, or to name it."""
    return {"emulated": sorted(emulated_on(board, target)), "dot_extensions": dot_extensions(target.extensions)}


def harness_sources(main: str, board: Board, *others: str, **values: object) -> dict[str, str]:
    """Render the start-up code, the linker script, a main program and its other files. Return them by file name."""
    defaults = {"harness_bytes": HARNESS_BYTES, "tables_address": None, "note": None, "channel": None, "least_vlen": 0}
    values = {"board": board, "emulated": (), **defaults, **values}
    start = "linux/start.S" if board.linux else "start.S"
    templates = {"start.S": start, "link.ld": "link.ld", **{name: name for name in (main, *others)}}
    return {name: render(f"{template}.j2", **values) for name, template in templates.items()}


def link_harness(tools: Tools, sources: Mapping[str, str], objects: Sequence[bytes] = (), data: bytes = b"") -> bytes:
    """Compile the sources that `harness_sources` gave, and link them with the objects and the raw data."""
    own = [tools.assemble(sources["start.S"], _ISA)]
    own += [tools.compile_c(source, _ISA) for name, source in sources.items() if name.endswith(".c")]
    return tools.link(sources["link.ld"], [*own, *objects], data)


def build_monitor(
    tools: Tools, board: Board, channel: str, least_vlen: int = 0, emulated: Collection[str] = ()
) -> bytes:
    """Build the monitor: the program that stays on the machine between launches, and does as the host says.

    `channel` is how it reaches the host: a file of templates/channels/, or "debugger". Under Linux, if the machine
    keeps its wider cores apart, the monitor moves to those that have `least_vlen`. It carries out the instructions of
    the `emulated` extensions when they trap.
    """
    main = "debugger.c" if channel == "debugger" else "monitor.c"
    paths = sorted(path for path in data_folder("templates").rglob("*") if path.is_file())
    templates = [os.fsencode(path.name) + path.read_bytes() for path in [*paths, Path(__file__)]]
    values = {"channel": channel, "least_vlen": least_vlen, "emulated": sorted(emulated)}
    return cache.cached(
        ("monitor", tools.key, board, values, *templates),
        lambda: link_harness(tools, harness_sources(main, board, **values)),
    )
