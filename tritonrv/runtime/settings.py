"""From what the user asked for, and TRITONRV_* variables, to the target, board, tools and runner in effect."""

import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict

from tritonrv.errors import Error
from tritonrv.image.tools import Tools, find_tools
from tritonrv.machine.board import Board, load_board
from tritonrv.machine.files import NameOrPath, suggest
from tritonrv.machine.target import Target, load_target
from tritonrv.runners import RUNNERS, choose_runner
from tritonrv.runners.base import Runner
from tritonrv.text import notify_once

DEFAULT_TARGET = "c908x"
DEFAULT_TIMEOUT = 300.0
_SWITCH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


class Choices(TypedDict, total=False):
    """A choice that is None or left out comes from its variable, such as TRITONRV_VLEN, or else is the default."""

    target: NameOrPath | None
    vlen: int | None
    runner: str | None
    board: NameOrPath | None
    toolchain: NameOrPath | None
    harts: int | None
    timeout: float | None
    profile: bool | None
    caches: bool | None
    check: bool | None
    gdb: str | None
    ssh: str | None


class _Kind(NamedTuple):
    type: Any  # what a value that is given in Python must be an instance of
    description: str  # for a message
    parse: Callable[[str], object]  # reads the text of the choice's variable


_NAME_OR_PATH = _Kind(str | os.PathLike, "a name or a path", str)
_ADDRESS = _Kind(str, "an address", str)
_INTEGER = _Kind(numbers.Integral, "an integer", int)
_BOOLEAN = _Kind(numbers.Integral, "true or false", lambda text: _SWITCH[text.lower()])
_KINDS = {
    "target": _NAME_OR_PATH,
    "board": _NAME_OR_PATH,
    "toolchain": _NAME_OR_PATH,
    "runner": _Kind(str, "a name", str),
    "gdb": _ADDRESS,
    "ssh": _ADDRESS,
    "vlen": _INTEGER,
    "harts": _INTEGER,
    "timeout": _Kind(numbers.Real, "a number of seconds", float),
    "profile": _BOOLEAN,
    "caches": _BOOLEAN,
    "check": _BOOLEAN,
}


@dataclass(frozen=True)
class Settings:
    target: Target  # with the features in effect
    board: Board
    tools: Tools
    runner: Runner
    timeout: float
    profile: bool
    check: bool
    caches: bool = False  # if so, `profile` is on too

    @property
    def harts(self) -> int:
        return self.board.harts

    @property
    def versions(self) -> dict[str, str]:
        return {
            "compiler": self.tools.compiler_version,
            "linker": self.tools.linker_version,
            "runner": self.runner.version,
        }


def read_choice(name: str, given: object) -> Any:
    """Check one choice, and return it. If none is given it comes from its variable, or else is None."""
    kind, description, parse = _KINDS[name]
    variable = f"TRITONRV_{name.upper()}"
    if given is None and (text := os.environ.get(variable, "").strip()):
        try:
            return parse(text)
        except (KeyError, ValueError):
            raise Error(f"{variable} must be {description}, not {text!r}") from None
    if given is not None and not isinstance(given, kind):
        raise Error(f"`{name}` must be {description}, not {given!r}")
    return given


def read_timeout(given: object) -> float:
    timeout = read_choice("timeout", given)
    if timeout is not None and not timeout > 0:
        raise Error(f"`timeout` must be more than 0 seconds, not {timeout}")
    return float(timeout or DEFAULT_TIMEOUT)


def read_runner(choices: Choices) -> tuple[str | None, str | None]:
    """Return the runner's name, if one is chosen, and its address, if it has one.

    An address alone chooses its runner. One that is given directly counts before one from a variable.
    """
    name = read_choice("runner", choices.get("runner"))
    if name and name.lower() in RUNNERS:
        name = name.lower()
    given = {key: choices.get(key) for key, kind in RUNNERS.items() if kind.remote}
    addresses = {key: read_choice(key, address) for key, address in given.items()}
    implied = [key for key in given if given[key] is not None] or [key for key in addresses if addresses[key]]
    if name is None and len(implied) > 1:
        raise Error(f"there are addresses for both {' and '.join(implied)}, so `runner` must say which to use")
    name = name or next(iter(implied), None)
    return name, addresses.get(name or "")


def resolve(choices: Choices) -> Settings:
    chosen = _read_all(choices)
    board = load_board(chosen["board"]) if chosen["board"] else None
    settings, _ = _make_settings(chosen, board)
    return settings


def settings_for_build(choices: Choices) -> tuple[Settings, Target, Board]:
    """Return the settings for recording a script's launches, and the target and the board to build them for.

    The launches run on a simulator while they are recorded. The extensions which that simulator lacks are left out of
    the build only if the build is meant to run on it too.
    """
    chosen = _read_all(choices)
    board = load_board(chosen["board"]) if chosen["board"] else None
    runner = RUNNERS.get(chosen["runner"])
    if runner and runner.remote:  # a build never touches a real board, so a simulator takes this runner's place
        board = board or load_board(runner.default_board)
        chosen["runner"] = None
    if board is None or (board.simulated and chosen["runner"]):  # the build is meant for the simulator
        settings, _ = _make_settings(chosen, board)
        return settings, settings.target, settings.board
    settings, target = _make_settings(chosen, None, tell=False)
    return settings, _for_board(target, board), board.with_harts(settings.harts)


def _read_all(choices: Choices) -> dict[str, Any]:
    for name in choices:
        if name not in _KINDS:
            raise Error(f"there is no setting `{name}`. {suggest(name, _KINDS)}")
    chosen = {name: read_choice(name, choices.get(name)) for name in _KINDS}
    runner, address = read_runner(choices)
    return chosen | {"runner": runner, "address": address, "timeout": read_timeout(chosen["timeout"])}


def _make_settings(chosen: dict[str, Any], board: Board | None, tell: bool = True) -> tuple[Settings, Target]:
    """Return the settings, and the target with all that the toolchain can compile, whatever the runner lacks.

    With `tell`, the user hears of the extensions that the runner lacks.
    """
    compilable = load_target(chosen["target"] or DEFAULT_TARGET, chosen["vlen"])
    tools = find_tools(chosen["toolchain"])
    compilable = _drop(compilable, tools.lacks(compilable), tools.compiler_version)
    runner, board = choose_runner(chosen["runner"], compilable, board, chosen["address"])
    board = board.with_harts(1 if chosen["harts"] is None else chosen["harts"])
    lacking = runner.cannot_run(compilable, board)
    runnable = _drop(compilable, lacking, runner.version) if tell else compilable.without(lacking)
    target = _for_board(runnable, board)
    caches, check = bool(chosen["caches"]), bool(chosen["check"])
    profile = caches or bool(chosen["profile"])
    return Settings(target, board, tools, runner, chosen["timeout"], profile, check, caches), compilable


def _for_board(target: Target, board: Board) -> Target:
    """Turn off `vfcvt.rtz` if QEMU can run the board. Its code may then meet QEMU 7.2, whichever is installed here."""
    return replace(target, truncating_conversions=board.qemu_machine is None and not board.linux)


def _drop(target: Target, lacking: frozenset[str], tool: str) -> Target:
    """Return the target without the extensions that a tool lacks, and tell the user so."""
    if lacking:
        notify_once(f"{tool} lacks {', '.join(sorted(lacking))}, so code for {target.name} is compiled without.")
    return target.without(lacking)
