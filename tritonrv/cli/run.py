"""`tritonrv run`."""

import sys
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options, output
from tritonrv.errors import Error

if TYPE_CHECKING:
    from tritonrv.artifacts.standalone import Verdict
    from tritonrv.runtime.launch import Launch
    from tritonrv.runtime.settings import Choices

REPORT_VERSION = 1
_MOST_ROWS = 40
_SETTINGS_FOR_AN_ELF = ("runner", "vlen", "timeout", "gdb", "ssh")


@options.with_settings()
def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A Python script, or an ELF from `build`.")],
    arguments: options.ScriptArguments = None,
    json: options.Json = None,
    *,
    choices: "Choices",
) -> None:
    """Run a script with every launch on RISC-V, or run a built ELF.

    \b
    Examples:
      tritonrv run kernel.py --vlen 4096 --profile --json report.json -- --size 4096
      tritonrv run out/add_kernel.elf
    """
    from tritonrv.workbench.scripts import is_elf

    json = output.destination(json)
    if is_elf(file):
        _run_elf(file, arguments or [], json, choices)
    else:
        _run_script(file, arguments or [], json, choices)


def _run_script(script: Path, arguments: list[str], json: Path | None, choices: "Choices") -> None:
    from tritonrv.adapters import host_ops
    from tritonrv.runtime.device import Device
    from tritonrv.workbench.hosting import hosting
    from tritonrv.workbench.scripts import run_script

    with hosting(lambda chosen: Device(**chosen), choices) as devices:
        run_script(script, arguments)
    launches = [launch for device in devices for launch in device.launches]
    on_host = [(op, calls) for device in devices for op, calls in host_ops(device).items()]
    if json:
        tools = (launches[-1] if launches else devices[0]).settings.versions
        report = {"version": REPORT_VERSION, "tools": tools, "launches": [launch.report() for launch in launches]}
        report["host_ops"] = [{"op": op.name, "source": op.source, "calls": calls} for op, calls in on_host]
        output.save({json: output.as_json(report)})
    if launches:
        _print_launches(launches)
    else:
        print(f"tritonrv: {script} launched no kernel", file=sys.stderr)
    if on_host:
        print()
        rows = [[op.name, calls, op.source] for op, calls in on_host]
        output.print_table(["left on the host by torch.compile", ">calls", "source"], rows)


def _print_launches(launches: Sequence["Launch"]) -> None:
    from tritonrv.workbench.labels import describe_memory, describe_settings

    # A script that launches in a loop gets a row for each kernel, and not thousands.
    by_kernel = len(launches) > _MOST_ROWS
    groups: dict[object, list[Launch]] = {}
    for number, launch in enumerate(launches):
        groups.setdefault(launch.kernel if by_kernel else number, []).append(launch)
    rows = [_row(group, show_count=by_kernel) for group in groups.values()]
    print()
    output.print_table(list(rows[0]), [list(row.values()) for row in rows])
    with_caches = [launch for launch in launches if launch.settings.caches]
    if with_caches:
        # Beside the other columns, these would be too wide for a terminal.
        rows = [_memory_row(group) for group in groups.values()]
        print()
        output.print_table(list(rows[0]), [list(row.values()) for row in rows])
        output.print_notes(note for launch in with_caches for note in describe_memory(launch.settings.target))
    print(*dict.fromkeys(describe_settings(launch.settings) for launch in launches), sep="\n")


def _row(launches: Sequence["Launch"], show_count: bool) -> dict[str, object]:
    """Sum up launches of one kernel, and return the cells by their headings."""
    grids = {launch.grid for launch in launches}
    return {
        "kernel": launches[0].kernel,
        ">launches": len(launches) if show_count else None,
        "grid": "x".join(map(str, launches[0].grid)) if len(grids) == 1 else "various",
        ">instructions": sum(launch.instructions for launch in launches),
        ">on each hart": _each_hart(launches),
        ">cycles": sum(launch.cycles or 0 for launch in launches) or None,
        ">modelled cycles": sum(launch.estimated_cycles or 0 for launch in launches) or None,
        ">code bytes": max(launch.code_bytes for launch in launches),
        ">scratch bytes": max(launch.scratch_bytes for launch in launches),
    }


def _memory_row(launches: Sequence["Launch"]) -> dict[str, object]:
    """Sum up what launches of one kernel fetched. The cells are empty unless all of them modelled the caches."""
    stall_cycles = sum(launch.memory_stall_cycles or 0 for launch in launches)
    figures = {
        ">L1 fill bytes": sum(launch.l1_fill_bytes or 0 for launch in launches),
        ">L2 fill bytes": sum(launch.l2_fill_bytes or 0 for launch in launches),
        ">modelled stall cycles": stall_cycles,
        ">modelled total cycles": stall_cycles + sum(launch.estimated_cycles or 0 for launch in launches),
    }
    is_known = all(launch.settings.caches for launch in launches)
    return {"kernel": launches[0].kernel, **(figures if is_known else dict.fromkeys(figures))}


def _each_hart(launches: Sequence["Launch"]) -> str | None:
    by_hart = zip_longest(*(launch.hart_instructions for launch in launches), fillvalue=0)
    totals = [sum(counts) for counts in by_hart]
    return " + ".join(f"{total:,}" for total in totals) if len(totals) > 1 else None


def _run_elf(elf: Path, arguments: list[str], json: Path | None, choices: "Choices") -> None:
    from tritonrv.artifacts.standalone import run_elf

    if arguments:
        raise Error(f"{elf} holds its own inputs, and takes no arguments")
    if choices.get("caches"):
        raise Error("--caches adds probes to a kernel's assembly, so it can't apply to a built ELF. Run the script.")
    if fixed := [name for name in choices if name not in _SETTINGS_FOR_AN_ELF]:
        raise Error(f"--{fixed[0]} doesn't apply to a built ELF, whose settings come from its note. Build it again.")

    runner, vlen, timeout = choices.get("runner"), choices.get("vlen"), choices.get("timeout")
    verdict = run_elf(elf, runner, vlen, timeout, show, choices.get("gdb"), choices.get("ssh"))
    conclude(elf, verdict, json)


def show(text: str) -> None:
    print(text, end="", flush=True)


def conclude(elf: Path, verdict: "Verdict", json: Path | None) -> None:
    """Write the report of an ELF that has run, and raise an error if the ELF failed."""
    if json:
        note = verdict.note
        tools = note.tools | {"runner": verdict.runner}
        launch = {
            "kernel": note.kernel,
            "grid": note.grid,
            "passed": verdict.passed,
            "tools": tools,
            "instructions": verdict.instructions,
            "cycles": verdict.cycles,
            "features": note.target.isa,
        }
        output.save({json: output.as_json({"version": REPORT_VERSION, "tools": tools, "launches": [launch]})})
    if not verdict.passed:
        raise Error(f"{elf} failed on {verdict.runner}")
