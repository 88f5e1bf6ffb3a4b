"""`tritonrv debug`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices


@options.with_settings("runner", "profile", "caches", "check", "gdb", "ssh")
def debug(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A Python script, or an ELF from `build`.")],
    arguments: options.ScriptArguments = None,
    kernel: options.Kernel = None,
    launch: options.LaunchNumber = None,
    commands: Annotated[
        list[str] | None, typer.Option("--ex", metavar="COMMAND", help="A gdb command to run there. May be repeated.")
    ] = None,
    batch: Annotated[bool, typer.Option("--batch", help="Leave after those commands.")] = False,
    *,
    choices: "Choices",
) -> None:
    """Stop gdb at a kernel's entry on QEMU, with the Python source lines.

    It takes a script's first launch, unless --kernel or --launch picks another.

    \b
    Examples:
      tritonrv debug kernel.py --kernel softmax
      tritonrv debug out/add.elf --ex "break add.py:13" --ex continue --ex "info registers vl" --batch
    """
    from tritonrv.workbench.debugging import debug_file

    raise typer.Exit(debug_file(file, arguments or [], choices, kernel, launch, commands or [], batch))
