"""`tritonrv tune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options, output
from tritonrv.errors import Error

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices
    from tritonrv.workbench.tuning.search import Search


@options.with_settings("profile")
def tune(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="A script that launches kernels, or a benchmark.")],
    arguments: options.ScriptArguments = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=A,B,...", help="Values to try for a constexpr. May be repeated."),
    ] = None,
    kernel: options.Kernel = None,
    launch: options.LaunchNumber = None,
    no_save: Annotated[bool, typer.Option("--no-save", help="Only show the results.")] = False,
    json: options.Json = None,
    csv: options.Csv = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    *,
    choices: "Choices",
) -> None:
    """Find the best block sizes, and save them for later runs and builds.

    Without --set it tries all of an autotuner's configs, or else sizes around those in the script.

    \b
    Examples:
      tritonrv tune kernel.py
      tritonrv tune kernel.py --set BLOCK=1024,8192,25000 --set SUB_BLOCK=256,1024
    """
    from tritonrv import workbench
    from tritonrv.workbench.sweeps import open_executor

    values: dict[str, list[object]] = {}
    for setting in settings or ():
        name, _, listed = setting.partition("=")
        if not name.strip().isidentifier() or not all(word.strip() for word in listed.split(",")):
            raise Error(f"--set takes a constexpr and its values, such as BLOCK=256,1024, and not {setting!r}")
        values.setdefault(name.strip(), []).extend(map(options.parse_value, listed.split(",")))
    json, csv = output.destination(json), output.destination(csv)
    with open_executor(choices, jobs, cluster) as executor:
        found = workbench.tune(
            script, values, arguments=arguments or (), kernel=kernel, launch=launch, save=not no_save,
            executor=executor, show=_print, **choices,
        )  # fmt: skip
    texts = {json: output.as_json(found.as_json()), csv: found.as_csv()}
    output.save({path: text for path, text in texts.items() if path and found.searches})
    for file in () if no_save else dict.fromkeys(search.file for search in found.searches if search.winner):
        print(f"Saved in {file}, for later runs and builds." if file else "Not saved, since TRITONRV_TUNING is off.")
    if not found.complete:
        output.leave_interrupted()


def _print(search: "Search") -> None:
    launch, best = search.launch, search.best
    names = list(dict.fromkeys(name for values, _ in search.tried for name in values))
    others = ", ".join(f"{name}={text}" for name, text in launch["arguments"].items() if name not in names)
    print(f"{launch['kernel']}({others}) on {launch['target']} at VLEN {launch['vlen']}")
    least = best[1].cost if best else None
    rows = []
    for values, outcome in sorted(search.tried, key=lambda pair: (pair[1].error is not None, pair[1].cost or 0)):
        notes = ["best"] * (best is not None and values is best[0]) + ["as written"] * (values is search.written)
        notes += (outcome.error or "").splitlines()[:1]
        grid = "x".join(map(str, outcome.grid or ()))
        ratio = f"{outcome.cost / least:.1%}" if outcome.cost and least else None
        figures = outcome.instructions, outcome.cycles, outcome.estimated_cycles, ratio, outcome.scratch_bytes
        rows.append([*(str(values.get(name, "")) for name in names), grid, *figures, "; ".join(notes)])
    headings = ["grid", ">instructions", ">cycles", ">modelled cycles", ">of best", ">scratch bytes", ""]
    output.print_table([*(f">{name}" for name in names), *headings], rows)
    print()
    if best and (failed := sum(outcome.error is not None for _, outcome in search.tried)):
        passed_over = f"passed over {failed} of the {len(search.tried)} configs of {launch['kernel']}"
        print(f"tritonrv: {passed_over}; the table says how each failed", file=sys.stderr)
