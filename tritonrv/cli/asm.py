"""`tritonrv asm`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices


@options.with_settings("profile")
def asm(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A script, a benchmark, or an ELF from `build`.")],
    arguments: options.ScriptArguments = None,
    kernel: options.Kernel = None,
    launch: options.LaunchNumber = None,
    signature: options.Signature = None,
    *,
    choices: "Choices",
) -> None:
    """Show the RVV assembly beside the source, and where the time goes.

    \b
    Examples:
      tritonrv asm kernel.py
    """
    from tritonrv.cli.listing import print_explanations
    from tritonrv.workbench.scripts import run_script
    from tritonrv.workbench.variants import from_signature, record

    if signature is None:
        variants = record(file, lambda: run_script(file, arguments or []), choices, kernel, launch)
    else:
        variants = [from_signature(file, kernel, signature, choices)]
    for variant in variants:
        print_explanations([variant.explain()], False)
