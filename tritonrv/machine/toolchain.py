"""Which commands compile and link, and with what flags."""

from dataclasses import dataclass
from pathlib import Path

from tritonrv.machine import files


@dataclass(frozen=True)
class Toolchain:
    name: str
    folder: Path  # where its file is; a command such as "bin/clang" is relative to this
    compilers: tuple[str, ...]  # commands to look for, best first
    linkers: tuple[str, ...]
    flags: tuple[str, ...]  # for every call of the compiler
    llvm_flags: tuple[str, ...]  # for kernels, each behind -mllvm
    link_flags: tuple[str, ...]
    llvm: int | None  # the LLVM version, where the compiler's own number is not that
    install: str  # advice on how to install it


def load_toolchain(name: files.NameOrPath) -> Toolchain:
    path = files.locate("toolchain", name)
    top = files.read(path).only("version", "compiler", "linker", "flags", "llvm_flags", "link_flags", "llvm", "install")
    return Toolchain(
        name=path.stem,
        folder=path.parent,
        compilers=_commands(top, "compiler"),
        linkers=_commands(top, "linker"),
        flags=tuple(top.get("flags", list[str], ())),
        llvm_flags=tuple(top.get("llvm_flags", list[str], ())),
        link_flags=tuple(top.get("link_flags", list[str], ())),
        llvm=top.get("llvm", int, None),
        install=top.get("install", str, ""),
    )


def _commands(table: files.Table, key: str) -> tuple[str, ...]:
    commands = [table.values[key]] if isinstance(table.values.get(key), str) else table.get(key, list[str])
    if not commands or not all(command.strip() for command in commands):
        raise table.error(key, "must name a command")
    return tuple(commands)
