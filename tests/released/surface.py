"""Lists what a program may rely on, one fact a line, so that a broken promise shows as a missing line."""

import dataclasses
import importlib
import inspect
import json
import re
import typing

import typer

import tritonrv.cli
from tritonrv.machine.files import built_in
from tritonrv.runtime.launch import Launch

PUBLIC_MODULES = ("tritonrv", "tritonrv.adapters", "tritonrv.workbench")
REQUIRES = " requires "  # marks the only facts that a release may drop, and must not add

_PLAIN_DEFAULTS = (type(None), bool, int, float, str, tuple)


def python_facts():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            yield from _public_object(f"{module.__name__}.{name}", getattr(module, name))
    yield from _attributes("Launch", Launch)


def _public_object(name, thing):
    yield f"{name} exists"
    if inspect.isclass(thing) and issubclass(thing, Exception):
        yield from (f"{name} is caught as {base.__name__}" for base in thing.__mro__[1:-1])
        return
    if inspect.isclass(thing):
        yield from _attributes(name, thing)
    for position, parameter in enumerate(inspect.signature(thing).parameters.values()):
        yield from _parameter(name, position, parameter)


def _attributes(name, class_):
    fields = [field.name for field in dataclasses.fields(class_)] if dataclasses.is_dataclass(class_) else []
    return [f"{name} has .{member}" for member in sorted({*fields, *dir(class_)}) if not member.startswith("_")]


def _parameter(function, position, parameter):
    if parameter.kind is parameter.VAR_KEYWORD:
        (keywords,) = typing.get_args(parameter.annotation)  # it is annotated `Unpack[a TypedDict]`
        yield from (f"{function} takes {name}=" for name in keywords.__annotations__)
        return
    if parameter.kind is parameter.VAR_POSITIONAL:
        yield f"{function} takes any number of arguments from position {position}"
        return
    if parameter.kind is not parameter.POSITIONAL_ONLY:
        yield f"{function} takes {parameter.name}="
    if parameter.kind is not parameter.KEYWORD_ONLY:
        yield f"{function} takes {parameter.name} at position {position}"
    if parameter.default is parameter.empty:
        yield f"{function}{REQUIRES}{parameter.name}"
    elif isinstance(parameter.default, _PLAIN_DEFAULTS):
        yield f"{function} defaults to {parameter.name}={parameter.default!r}"


def command_line_facts():
    program = typer.main.get_command(tritonrv.cli._application())
    commands = {"tritonrv": program} | {f"tritonrv {name}": command for name, command in program.commands.items()}
    for name, command in commands.items():
        yield f"{name} is a command"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for position, argument in enumerate(arguments):
            yield f"{name} takes {'arguments' if argument.nargs < 0 else 'an argument'} at position {position}"
            if argument.required:
                yield f"{name}{REQUIRES}position {position}"
        for option in command.params:
            if option not in arguments:
                yield from _option(name, option)
    for kind in ("target", "board", "toolchain", "cost table"):
        yield from (f"{name} is a built-in {kind}" for name in built_in(kind))


def _option(command, option):
    for flag in option.opts:
        yield f"{command} takes {flag}" + ("" if option.is_flag else " VALUE")
        if option.multiple:
            yield f"{command} takes {flag} more than once"
        if option.required:
            yield f"{command}{REQUIRES}{flag}"
        elif option.default is not None and not option.is_flag:
            yield f"{command} defaults to {flag} {option.default}"


def output_facts(folder):
    """Lists the files that commands wrote in a folder, and the names in them that other programs use."""
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = path.relative_to(folder).as_posix()
        yield f"{name} is written"
        if names_in := _NAMES_BY_SUFFIX.get(path.suffix):
            yield from (f"{name} has {each}" for each in names_in(path.read_text()))


def _json_keys(value, path=""):
    """Yields the path and the type of every value. A null has no type, since a later release may fill it in."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _json_keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _json_keys(item, f"{path}[]")
    if path:
        yield path
    if path and value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def _c_declarations(header):
    """Yields each prototype and macro. The sizes of scratch, stack and workspace may change with the compiler."""
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    for name, value in re.findall(r"^#define (\w+) +(\S+)", code, re.MULTILINE):
        yield f"#define {name}" if name.endswith("_BYTES") else f"#define {name} {value}"
    for prototype in re.findall(r"^\w[\w *]*\([^;{]*\);", code, re.MULTILINE):
        yield " ".join(prototype.split()).replace("( ", "(")


_NAMES_BY_SUFFIX = {
    ".json": lambda text: sorted(set(_json_keys(json.loads(text)))),
    ".csv": lambda text: [f"the column {name}" for name in text.splitlines()[0].split(",")],
    ".h": _c_declarations,
    ".cmake": lambda text: [f"the target {name}" for name in re.findall(r"add_library\((\S+)", text)],
}
