"""The options that several commands share."""

import ast
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from tritonrv.models.weights.precision import Precision

ScriptArguments = Annotated[
    list[str] | None, Argument(metavar="-- ARGS", help="Arguments for the script.", show_default=False)
]
Kernel = Annotated[str | None, Option(metavar="NAME", help="Only this kernel.")]
LaunchNumber = Annotated[
    int | None, Option("--launch", min=1, metavar="N", help="Only the Nth launch (of --kernel, if given), from 1.")
]
Signature = Annotated[
    str | None,
    Option(metavar="TYPES", help='Compile --kernel with no launch, for parameters such as "*fp32:16, i32, 1024".'),
]
Inputs = Annotated[
    list[str] | None, Option("--input", metavar="NAME", help="With --whole: an array that is an input. May repeat.")
]
Outputs = Annotated[
    list[str] | None, Option("--result", metavar="NAME", help="With --whole: an array that is an output. May repeat.")
]
Weights = Annotated[
    str | None, Option(metavar="TYPE", help="A model's linear layers and embeddings in fp16, int8 or int4.")
]
Keep = Annotated[
    list[str] | None,
    Option(metavar="LAYER[=TYPE]", help="Keep this layer's weights as they are, or in that type. May repeat."),
]
Json = Annotated[Path | None, Option("--json", metavar="FILE", help="Write the results as JSON.")]
Csv = Annotated[Path | None, Option("--csv", metavar="FILE", help="Write the results as CSV.")]
Html = Annotated[Path | None, Option("--html", metavar="FILE", help="Write one self-contained HTML page.")]
Jobs = Annotated[
    int | None, Option("--jobs", "-j", min=1, metavar="N", help="Processes to use. Default: one for each core.")
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.")]

_SETTINGS: dict[str, Any] = {
    "target": Annotated[str | None, Option(metavar="NAME", help="The core, or a TOML file. Default: c908x.")],
    "vlen": Annotated[int | None, Option(metavar="BITS", help="The width of a vector register.")],
    "runner": Annotated[str | None, Option(metavar="NAME", help="What runs the code, such as qemu or spike.")],
    "board": Annotated[str | None, Option(metavar="NAME", help="The memory map and start-up, or a TOML file.")],
    "toolchain": Annotated[str | None, Option(metavar="NAME", help="clang, bundled, zcc, or a TOML file.")],
    "harts": Annotated[int | None, Option(metavar="N", help="Harts that share a grid.")],
    "timeout": Annotated[float | None, Option(metavar="SECONDS", help="How long one launch may run.")],
    "profile": Annotated[bool | None, Option("--profile", help="Count each instruction, and model the cycles.")],
    "caches": Annotated[bool | None, Option("--caches", help="Profile, and model the caches and the wait for them.")],
    "check": Annotated[bool | None, Option("--check", help="Compare each launch with the IR interpreter.")],
    "gdb": Annotated[str | None, Option(metavar="HOST:PORT", help="Run on the board behind this GDB server.")],
    "ssh": Annotated[str | None, Option(metavar="[USER@]HOST[:PORT]", help="Run on this Linux board.")],
}

Command = Callable[..., None]


def with_settings(*left_out: str) -> Callable[[Command], Command]:
    """Give a command the settings of `device()` as flags. Those that the user gave arrive in its `choices`."""
    names = [name for name in _SETTINGS if name not in left_out]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_choices(**given: Any) -> None:
            settings = {name: given.pop(name) for name in names}
            choices = {name: value for name, value in settings.items() if value is not None}
            command(choices=choices, **given)

        # Typer reads a command's flags from its signature, so that must show the settings in place of `choices`.
        parameters = [each for each in inspect.signature(command).parameters.values() if each.name != "choices"]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters += [inspect.Parameter(name, keyword, default=None, annotation=_SETTINGS[name]) for name in names]
        with_choices.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_choices.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_choices

    return decorate


def parse_precision(weights: str | None, keep: list[str] | None) -> "Precision":
    from tritonrv.models.weights.precision import Precision

    kept = (each.partition("=") for each in keep or ())
    return Precision(weights, {name: type_name if has_type else None for name, has_type, type_name in kept})


def parse_value(text: str) -> object:
    """Read a number, True, False or None. Any other text is a string."""
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return text.strip()
    return value if isinstance(value, int | float | str | None) else text.strip()


def parse_shape(text: str) -> tuple[object, ...]:
    """Read a shape that is written as the tables print it, such as 64x128, or with commas."""
    separator = "," if "," in text else "x"
    return tuple(map(parse_value, text.split(separator)))
