"""`tritonrv asm`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options, output
from tritonrv.errors import Error

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices


@options.with_settings("profile")
def asm(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A script, a benchmark, or an ELF from `build`.")],
    arguments: options.ScriptArguments = None,
    kernel: options.Kernel = None,
    launch: options.LaunchNumber = None,
    signature: options.Signature = None,
    shape: Annotated[str | None, typer.Option(metavar="AxB", help="A benchmark's shape. Default: its first.")] = None,
    stage: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Print the IR in place of that: ttir, tile, schedule, loop or llvm."),
    ] = None,
    beside: Annotated[
        str | None,
        typer.Option(metavar="OTHER", help="Set it beside another kernel, a benchmark's C baseline, or another file."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also show the code that never ran.")] = False,
    html: options.Html = None,
    *,
    choices: "Choices",
) -> None:
    """Show the RVV assembly beside the source, and where the time goes.

    \b
    Examples:
      tritonrv asm kernel.py
      tritonrv asm kernel.py --caches
      tritonrv asm kernel.py --kernel softmax --stage loop
      tritonrv asm examples/study/softmax.py --beside "intrinsic C"
      tritonrv asm new/add.elf --beside old/add.elf
    """
    from tritonrv.cli.listing import print_explanations
    from tritonrv.workbench.asm.subjects import Subject
    from tritonrv.workbench.scripts import is_elf

    if stage is not None and (beside is not None or html):
        raise Error("--stage prints plain IR, so it can't go with --beside or --html")
    if choices.get("caches") and (signature is not None or is_elf(file)):
        not_run = "a built ELF" if signature is None else "--signature"
        raise Error(f"--caches watches a launch as it runs, so it can't apply to {not_run}. Use a script's launch.")
    html = output.destination(html)
    chosen = None if shape is None else options.parse_shape(shape)
    subject = Subject(file, choices, arguments or [], kernel, launch, signature, chosen)
    # What the script prints must not end up in IR that is sent to a file.
    with contextlib.redirect_stdout(sys.stderr):
        stages = [] if stage is None else subject.stages(stage)
        rows = subject.explanations(beside) if stage is None else []
    for name, text in stages:
        print(f"; {name}\n" * (len(stages) > 1) + text.rstrip("\n"))
    for row in rows:
        print_explanations(row, everything)
    if html:
        from tritonrv.workbench.asm.page import explanation_page

        output.save({html: explanation_page(rows, everything)})
