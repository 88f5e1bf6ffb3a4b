"""Finding and reading the versioned TOML files that describe targets, boards, toolchains and costs."""

import codecs
import difflib
import functools
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from tritonrv.errors import Error

VERSION = 1
_LARGEST_FILE = 16 << 20
_FOLDERS = {"target": "targets", "board": "boards", "cost table": "costs", "toolchain": "."}
_TYPE_NAMES = {
    str: "a string", int: "an integer", float: "a number", bool: "true or false", list: "a list", dict: "a table",
}  # fmt: skip

NameOrPath = str | os.PathLike[str]


def data_folder(name: str) -> Path:
    """Find `templates` or `toolchains`. They are inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def built_in(kind: str) -> list[str]:
    """Return the names of the built-in targets, boards, toolchains or cost tables."""
    return sorted(path.stem for path in (data_folder("toolchains") / _FOLDERS[kind]).glob("*.toml"))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the end of a message about a misspelt word: the closest choice, if one is close, and all of them."""
    choices = list(choices)
    spellings = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return (f"Did you mean `{spellings[close[0]]}`? " if close else "") + f"The choices are {', '.join(choices)}."


@dataclass(frozen=True)
class Table:
    """A table in a file. Its methods check what they return, and their errors name the file and the key."""

    path: Path
    values: Mapping[str, Any]
    prefix: str = ""

    def error(self, key: str, what: str) -> Error:
        return Error(f"{self.path}: `{self.prefix}{key}` {what}")

    def only(self, *keys: str) -> "Table":
        """Raise if the table has any key but these, and otherwise return the table."""
        for key in self.values:
            if key not in keys:
                raise self.error(key, f"is not a known key. {suggest(key, keys)}")
        return self

    def get(self, key: str, kind: Any, default: Any = ...) -> Any:
        """Return the key's value, which must be of a type such as `list[str]`. With no default, it is required."""
        if key not in self.values:
            if default is ...:
                raise self.error(key, "is missing")
            return default
        value, outer = self.values[key], get_origin(kind) or kind
        if not _is(value, outer):
            raise self.error(key, f"must be {_TYPE_NAMES[outer]}, not {value!r}")
        for inner in get_args(kind):
            for item in value:
                if not _is(item, inner):
                    raise self.error(key, f"holds {item!r}, but each item must be {_TYPE_NAMES[inner]}")
        return value

    def choice(self, key: str, choices: Iterable[str], default: Any = ...) -> str:
        value: str = self.get(key, str, default)
        if value not in choices:
            raise self.error(key, f"can't be `{value}`. {suggest(value, choices)}")
        return value

    def table(self, key: str, default: Any = ...) -> "Table":
        return Table(self.path, self.get(key, dict, default), f"{self.prefix}{key}.")


def _is(value: object, kind: type) -> bool:
    return type(value) is kind or (kind is float and type(value) is int)


def locate(kind: str, name: NameOrPath, beside: Path | None = None) -> Path:
    """Find the file for a built-in name in any letter case, or for a path, which is relative to `beside` if given."""
    if not isinstance(name, str | os.PathLike):
        raise Error(f"a {kind} is a name or the path of a TOML file, not {name!r}")
    text = os.fspath(name)
    path = (beside or Path()) / os.path.expanduser(text)
    is_built_in = isinstance(name, str) and text.lower() in built_in(kind)
    # A user's file named C908X takes precedence over the built-in c908x, but one named c908x does not.
    if is_built_in and (text.islower() or not os.path.isfile(path)):
        return (data_folder("toolchains") / _FOLDERS[kind] / f"{text.lower()}.toml").resolve()
    if os.path.isfile(path):
        return path.absolute()
    if text.endswith(".toml") or os.sep in text:
        raise Error(f"the {kind} file {path} does not exist")
    raise Error(f"there is no {kind} `{text}`. {suggest(text, built_in(kind))} A path to a TOML file also works.")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise Error(f"can't read {path}: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise Error(f"{path} is larger than {_LARGEST_FILE >> 20} MiB, so it is no settings file")
    return data


def read(path: Path) -> Table:
    """Read a file, check its version, and return its top-level table."""
    try:
        table = Table(path, _parse(read_bytes(path)))
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Error(f"{path} is not valid TOML: {error}") from None
    if (version := table.get("version", int)) != VERSION:
        raise table.error("version", f"is {version}, but this tritonrv reads version {VERSION}")
    return table


@functools.lru_cache(maxsize=64)
def _parse(data: bytes) -> dict[str, Any]:
    # Windows editors write a byte order mark, and PowerShell writes UTF-16.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig"))
