"""`tritonrv doctor`."""

import platform
from importlib import metadata
from typing import TYPE_CHECKING

from tritonrv.cli import options, output
from tritonrv.errors import Error
from tritonrv.versions import problem_with

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices

_OPTIONAL = {"torch": 'pip install "torch<2.15", for tensors', "distributed": "pip install distributed, for --cluster"}
_MIB = 1 << 20


@options.with_settings("profile", "caches", "check")
def doctor(*, choices: "Choices") -> None:
    """List targets, boards and tools, try each tool, and say how to get what is missing.

    It fails if a kernel can't be compiled and run with the given settings.

    \b
    Examples:
      tritonrv doctor
      tritonrv doctor --toolchain my-zcc.toml
    """
    _print_versions()
    # This import fails with a Triton that we don't support, so it comes after the versions have been shown.
    from tritonrv.workbench import health

    _print_machines()
    for heading, findings in (("toolchain", health.toolchains(choices)), ("runner", health.runners(choices))):
        print()
        rows = [[each.name, each.state, each.detail] for each in findings]
        output.print_table([heading, "state", "details"], rows, wraps=True)
    chosen = health.in_effect(choices)
    if chosen.state != health.WORKS:
        raise Error(f"a kernel can't be run with these settings: {chosen.detail}")
    print()
    output.print_notes([f"Ready. A kernel was compiled and run for {chosen.detail}"])


def _print_versions() -> None:
    print(f"Python {platform.python_version()}, tritonrv {_version('tritonrv')}, triton {_version('triton')}")
    for name, advice in _OPTIONAL.items():
        print(name, _version(name) or f"is not installed (optional: {advice})")
    if (torch := _version("torch")) and (problem := problem_with("torch", torch)):
        print(f"Scripts that import torch can't be run: {problem}")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _print_machines() -> None:
    from tritonrv.machine.board import load_board
    from tritonrv.machine.files import built_in
    from tritonrv.machine.target import load_target

    print()
    rows = []
    for target in map(load_target, built_in("target")):
        vlen = f"{target.vlen}{'' if target.exact_vlen else ' or any'}"
        rows.append([target.name, vlen, target.costs.core, target.isa.replace("_", " ")])
    output.print_table(["target", "VLEN", "costs from", "ISA"], rows, wraps=True)
    print()
    output.print_table(
        ["board", "kind", "RAM at", ">RAM (MiB)"],
        [
            [board.name, "simulated" if board.simulated else "hardware", hex(board.ram_start), board.ram_size // _MIB]
            for board in map(load_board, built_in("board"))
        ],
    )
