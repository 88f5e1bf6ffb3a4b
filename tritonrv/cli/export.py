"""`tritonrv export`."""

import os
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from tritonrv.cli import options, output
from tritonrv.errors import Error

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices

_Texts = list[str] | None


@options.with_settings("harts", "profile", "caches", "gdb", "ssh")
def export(
    script: Annotated[Path, typer.Argument(metavar="FILE", help="A Python file with kernels.")],
    arguments: options.ScriptArguments = None,
    folder: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path("build"),
    name: Annotated[str | None, Option(metavar="TEXT", help="The library's name. Default: kernels.")] = None,
    kernels: Annotated[_Texts, Option("--kernel", metavar="NAME[=C_NAME]", help="A kernel. May be repeated.")] = None,
    signatures: Annotated[
        _Texts, Option("--signature", metavar="TYPES", help='For each --kernel: such as "*fp32:16, i32, 1024".')
    ] = None,
    grids: Annotated[
        _Texts, Option("--grid", metavar="X,Y,Z", help='For each --kernel: such as "cdiv(n, 1024), 1, 1".')
    ] = None,
    overlaps: Annotated[
        _Texts, Option("--overlap", metavar="A,B", help="Pointers that may overlap. May be repeated.")
    ] = None,
    launch: options.LaunchNumber = None,
    whole: Annotated[bool, Option("--whole", help="One function that makes all the launches in turn.")] = False,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    *,
    choices: "Choices",
) -> None:
    """Write a static library, a header and a CMake file, for kernels inside firmware.

    Without --signature, it runs the script and exports what that launches. Without --grid, the caller passes one.

    \b
    Examples:
      tritonrv export add.py --kernel add --signature "*fp32, *fp32, *fp32, i32, 1024" --grid "cdiv(n, 1024)" -o out
      tritonrv export script.py --target rv64gcv --name dsp -o out
      tritonrv export --whole model.py -o out
    """
    from tritonrv.image.atomic import write_files
    from tritonrv.workbench.building.export import export_launches, export_signatures

    destination = output.destination(folder, is_folder=True) or folder
    kernels, signatures, grids, overlaps = (given or [] for given in (kernels, signatures, grids, overlaps))
    if whole:
        from tritonrv.workbench.building.whole import export_whole

        if kernels or signatures or grids or overlaps or launch:
            raise Error("--whole takes every launch, so it can't go with --kernel, --launch or a kernel's options")
        files = export_whole(script, arguments or [], choices, inputs or [], outputs or [], name)
        names = ["every launch"]
    elif inputs or outputs:
        raise Error("--input and --result name the arrays of a whole program. Add --whole.")
    elif signatures:
        is_only_kernel = not kernels and len(signatures) == 1  # a file's only kernel needs no name
        if len(kernels) != len(signatures) and not is_only_kernel:
            raise Error(f"each --kernel needs a --signature, but there are {len(kernels)} and {len(signatures)}")
        if len(grids) not in (0, len(signatures)):
            raise Error(f"give a --grid for each of the {len(signatures)} kernels, or for none")
        if launch or arguments:
            raise Error("--launch and a script's arguments need a launch, and --signature makes none")
        described = list(zip_longest(kernels, signatures, grids))
        files, names = export_signatures(script, name or "kernels", described, overlaps, choices)
    elif len(kernels) > 1 or len(grids) > 1:
        raise Error("several of --kernel or --grid need a --signature for each. With none, every launch is exported.")
    else:
        kernel = kernels[0] if kernels else None
        grid = grids[0] if grids else None
        files, names = export_launches(
            script, arguments or [], name or "kernels", kernel, launch, grid, overlaps, choices
        )
    write_files({destination / file: data for file, data in files.items()})
    print(f"wrote {', '.join(files)} in {os.path.normpath(folder)}, with {', '.join(names)}")
