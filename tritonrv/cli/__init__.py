"""The `tritonrv` program. Each command has a file here, which only parses arguments and prints results.

A command's file imports the rest of tritonrv inside its functions, so that `--help` is quick.
"""

import importlib
import io
import os
import sys
import traceback

import typer

from tritonrv.errors import Error
from tritonrv.text import COLUMNS

# Each command is a function in the file of the same name. The function's docstring is its help.
COMMANDS = ("run", "build", "asm", "bench", "tune", "export", "compile", "flash", "debug", "calibrate", "doctor")

_HELP = """Run unmodified Triton kernels as bare-metal RISC-V vector code.

\b
Examples:
  tritonrv run kernel.py
  tritonrv build kernel.py --board xiaohui -o out
  tritonrv asm kernel.py
"""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    try:
        _application()(prog_name="tritonrv")
    except Exception as error:
        if os.environ.get("TRITONRV_TRACEBACK"):
            raise
        sys.exit(_describe(error))


def _application() -> typer.Typer:
    application = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": COLUMNS},
    )
    application.callback(help=_HELP)(_before_command)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        application.command(name)(getattr(module, name))
    return application


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("tritonrv", version("tritonrv"))
        raise typer.Exit


def _before_command(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    """Holds the options that stand before a command's name."""


def _describe(error: Exception) -> str:
    if isinstance(error, Error):
        return f"error: {error}"
    if isinstance(error, OSError | MemoryError):
        return f"error: {str(error) or 'this computer is out of memory'}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"error: a bug in tritonrv: {type(error).__name__}: {error} ({frame.filename}:{frame.lineno})\n"
        "Set TRITONRV_TRACEBACK=1 for the details to report."
    )
