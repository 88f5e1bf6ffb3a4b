"""`tritonrv build`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options, output
from tritonrv.errors import Error

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices


@options.with_settings("profile", "caches")
def build(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="A Python script that launches kernels.")],
    arguments: options.ScriptArguments = None,
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path("build"),
    kernel: options.Kernel = None,
    launch: options.LaunchNumber = None,
    signature: options.Signature = None,
    rtol: Annotated[float | None, typer.Option(min=0, help="The relative tolerance of the ELF's check.")] = None,
    atol: Annotated[float | None, typer.Option(min=0, help="The absolute tolerance of the ELF's check.")] = None,
    whole: Annotated[bool, typer.Option("--whole", help="One ELF that makes all the launches in turn.")] = False,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    *,
    choices: "Choices",
) -> None:
    """Write a bare-metal ELF that checks and times itself, for each launch of a script.

    With --signature there are no inputs, so it writes an object file in place of the ELF.

    \b
    Examples:
      tritonrv build kernel.py --target c908x --board xiaohui -o out
      tritonrv build kernel.py --kernel add --signature "*fp16:16, *fp16:16, *fp16:16, i32, 1024" -o out
      tritonrv build --whole model.py -o out
    """
    from tritonrv.image.atomic import write_files
    from tritonrv.workbench.building.standalone import build_script, build_signature

    destination = output.destination(folder, is_folder=True) or folder
    shown = os.path.normpath(folder)
    if whole:
        from tritonrv.workbench.building.whole import build_whole

        if (kernel, launch, signature) != (None, None, None):
            raise Error("--whole takes every launch, so it can't go with --kernel, --launch or --signature")
        built = build_whole(script, arguments or [], choices, inputs or [], outputs or [], rtol, atol)
    elif inputs or outputs:
        raise Error("--input and --result name the arrays of a whole program. Add --whole.")
    elif signature is None:
        built = build_script(script, arguments or [], choices, kernel, launch, rtol, atol)
    elif (launch, rtol, atol) != (None, None, None) or arguments:
        raise Error("--launch, --rtol, --atol and a script's arguments need a launch, and --signature makes none")
    else:
        built = build_signature(script, kernel, signature, choices)
    contents: dict[Path, bytes] = {}
    for name, files in built.items():
        contents |= {destination / (name + suffix): data for suffix, data in files.items()}
    write_files(contents)
    for name, files in built.items():
        main_suffix, *other_suffixes = files
        print(f"wrote {os.path.join(shown, name + main_suffix)}, with {' '.join(other_suffixes)}")
