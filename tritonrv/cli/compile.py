"""`tritonrv compile`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from tritonrv.cli import options, output

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices


@options.with_settings("timeout", "profile", "caches", "check", "gdb", "ssh")
def compile(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .pt2 file from torch.export.save, which you trust.")],
    folder: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path("build"),
    name: Annotated[str | None, Option(metavar="TEXT", help="The library's name. Default: the file's.")] = None,
    weights: options.Weights = None,
    keep: options.Keep = None,
    *,
    choices: "Choices",
) -> None:
    """Compile an exported torch model to a static library, a header and a CMake file.

    \b
    Examples:
      tritonrv compile net.pt2 -o out
      tritonrv compile net.pt2 --target x60 --harts 4 --name vision -o out
      tritonrv compile net.pt2 --weights int4 --keep lm_head=int8 -o out
    """
    from tritonrv.image.atomic import write_files
    from tritonrv.workbench.exported import build_model

    destination = output.destination(folder, is_folder=True) or folder
    library, board = build_model(file, name or file.stem, choices, options.parse_precision(weights, keep))
    write_files({destination / each: data for each, data in library.files.items()})
    sizes = [*library.needs.items(), ("in all", sum(library.needs.values()))]
    rows = [[part, size, f"{size / board.ram_size:.1%}"] for part, size in sizes]
    output.print_table(["memory", ">bytes", f">of the {board.ram_size >> 20:,} MiB of {board.name}"], rows)
    print(f"wrote {', '.join(library.files)} in {os.path.normpath(folder)}")
