"""`tritonrv run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options, output
from tritonrv.cli.launches import print_launches
from tritonrv.errors import Error
from tritonrv.text import notify

if TYPE_CHECKING:
    from tritonrv.artifacts.standalone import Verdict
    from tritonrv.models.weights.precision import Precision
    from tritonrv.runtime.device import Device
    from tritonrv.runtime.launch import Launch
    from tritonrv.runtime.settings import Choices

REPORT_VERSION = 1
_SETTINGS_FOR_AN_ELF = ("runner", "vlen", "timeout", "gdb", "ssh")


@options.with_settings()
def run(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A Python script, a .pt2 model, or an ELF from `build`.")
    ],
    arguments: options.ScriptArguments = None,
    json: options.Json = None,
    weights: options.Weights = None,
    keep: options.Keep = None,
    *,
    choices: "Choices",
) -> None:
    """Run a script with every launch on RISC-V, or run an exported model or a built ELF.

    \b
    Examples:
      tritonrv run kernel.py --vlen 4096 --profile --json report.json -- --size 4096
      tritonrv run net.pt2 --profile
      tritonrv run out/add_kernel.elf
    """
    from tritonrv.workbench.scripts import is_elf, is_exported_program

    json = output.destination(json)
    if is_exported_program(file):
        _run_model(file, arguments or [], json, choices, options.parse_precision(weights, keep))
    elif weights or keep:
        raise Error(f"--weights and --keep are for a .pt2 model, and {file} is none")
    elif is_elf(file):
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
        report = _report(launches, devices[0])
        report["host_ops"] = [{"op": op.name, "source": op.source, "calls": calls} for op, calls in on_host]
        output.save({json: output.as_json(report)})
    if launches:
        print_launches(launches)
    else:
        notify(f"{script} launched no kernel")
    if on_host:
        print()
        rows = [[op.name, calls, op.source] for op, calls in on_host]
        output.print_table(["left on the host by torch.compile", ">calls", "source"], rows)


def _run_model(file: Path, arguments: list[str], json: Path | None, choices: "Choices", precision: "Precision") -> None:
    from tritonrv.runtime.device import Device
    from tritonrv.workbench.exported import run_example

    if arguments:
        raise Error(f"{file} holds its own inputs, and takes no arguments")
    with Device(**choices) as device:
        difference, rounding_error = run_example(file, device, precision)
    if json:
        output.save({json: output.as_json(_report(device.launches, device) | {"passed": not difference})})
    if device.launches:
        print_launches(device.launches)
    if difference:
        raise Error(f"{file} does not match torch: {difference}")
    if rounding_error is None:
        print("PASS: the result matches torch's")
    else:
        print("PASS: the result matches torch's, with the same rounding")
        print(f"It is {rounding_error:.2%} away from the result of the model as it was exported.")


def _report(launches: Sequence["Launch"], device: "Device") -> dict[str, object]:
    tools = (launches[-1] if launches else device).settings.versions
    return {"version": REPORT_VERSION, "tools": tools, "launches": [launch.report() for launch in launches]}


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
