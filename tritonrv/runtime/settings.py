"""From what the user asked for, and TRITONRV_* variables, to the target, board, tools and runner in effect."""

import numbers
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from tritonrv.errors import Error
from tritonrv.image.tools import Tools, find_tools
from tritonrv.machine.board import Board, load_board
from tritonrv.machine.files import NameOrPath, suggest
from tritonrv.machine.target import Target, load_target
from tritonrv.runners import RUNNERS, choose_runner
from tritonrv.runners.base import Runner

DEFAULT_TARGET = "c908x"
DEFAULT_TIMEOUT = 300.0
_SWITCH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_said: set[str] = set()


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
    check: bool | None
    gdb: str | None
    ssh: str | None


# For each choice: its type, what to call that, and how to read its variable.
_KINDS: dict[str, tuple[Any, str, Callable[[str], object]]] = {
    **dict.fromkeys(("target", "board", "toolchain"), (str | os.PathLike, "a name or a path", str)),
    "runner": (str, "a name", str),
    **dict.fromkeys(("gdb", "ssh"), (str, "an address", str)),
    **dict.fromkeys(("vlen", "harts"), (numbers.Integral, "an integer", int)),
    "timeout": (numbers.Real, "a number of seconds", float),
    **dict.fromkeys(("profile", "check"), (numbers.Integral, "true or false", lambda text: _SWITCH[text.lower()])),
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
    """One choice, checked: as given, or from its variable, or None."""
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
    """The runner's name, if one is chosen, and its address, if it has one. An address alone chooses its runner."""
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
    return _settle(chosen, load_board(chosen["board"]) if chosen["board"] else None)[0]


def settings_for_build(choices: Choices) -> tuple[Settings, Target, Board]:
    """How to run a script's launches while they are recorded, and the target and the board to build them for.

    What a runner lacks is left out of the build only if that runner is where it will run.
    """
    chosen = _read_all(choices)
    board = load_board(chosen["board"]) if chosen["board"] else None
    if (runner := RUNNERS.get(chosen["runner"])) and runner.remote:  # a build leaves the board alone
        board, chosen["runner"] = board or load_board(runner.default_board), None
    if board is None or (board.simulated and chosen["runner"]):
        settings = _settle(chosen, board)[0]
        return settings, settings.target, settings.board
    settings, target = _settle(chosen, None, tell=False)
    return settings, _for_board(target, board), board.with_harts(settings.harts)


def _read_all(choices: Choices) -> dict[str, Any]:
    for name in choices:
        if name not in _KINDS:
            raise Error(f"there is no setting `{name}`. {suggest(name, _KINDS)}")
    chosen = {name: read_choice(name, choices.get(name)) for name in _KINDS}
    runner, address = read_runner(choices)
    return chosen | {"runner": runner, "address": address, "timeout": read_timeout(chosen["timeout"])}


def _settle(chosen: dict[str, Any], board: Board | None, tell: bool = True) -> tuple[Settings, Target]:
    """The settings, and the target as it was before the runner was thought of."""
    whole = load_target(chosen["target"] or DEFAULT_TARGET, chosen["vlen"])
    tools = find_tools(chosen["toolchain"])
    whole = _drop(whole, tools.lacks(whole), tools.compiler_version)
    runner, board = choose_runner(chosen["runner"], whole, board, chosen["address"])
    board = board.with_harts(1 if chosen["harts"] is None else chosen["harts"])
    lacking = runner.lacks(whole)
    target = _for_board(_drop(whole, lacking, runner.version) if tell else whole.without(lacking), board)
    profile, check = bool(chosen["profile"]), bool(chosen["check"])
    return Settings(target, board, tools, runner, chosen["timeout"], profile, check), whole


def _for_board(target: Target, board: Board) -> Target:
    """Code for a board that QEMU has may meet QEMU 7.2, whichever is installed here."""
    return replace(target, truncating_conversions=board.qemu_machine is None and not board.linux)


def _drop(target: Target, lacking: frozenset[str], tool: str) -> Target:
    """The target without some extensions."""
    if lacking:
        tell_once(f"{tool} lacks {', '.join(sorted(lacking))}, so code for {target.name} is compiled without.")
    return target.without(lacking)


def tell_once(notice: str) -> None:
    if notice not in _said:
        _said.add(notice)
        print(f"tritonrv: {notice}", file=sys.stderr)
