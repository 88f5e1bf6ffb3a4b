"""`tritonrv tune`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options, output
from tritonrv.errors import Error
from tritonrv.text import notify

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices
    from tritonrv.workbench.tuning.search import Search

_RANKINGS = {
    "cycles": "Ranked by the counter's cycles, and not by the modelled ones.",
    "estimated_total_cycles": "Ranked by the modelled total cycles, which include the stall for memory.",
}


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
      tritonrv tune kernel.py --caches
      tritonrv tune kernel.py --set BLOCK=1024,8192,25000 --set SUB_BLOCK=256,1024
    """
    from tritonrv import workbench
    from tritonrv.workbench.sweeps import open_executor

    values = _parse_values(settings or [])
    json, csv = output.destination(json), output.destination(csv)
    with open_executor(choices, jobs, cluster) as executor:
        found = workbench.tune(
            script, values, arguments=arguments or (), kernel=kernel, launch=launch, save=not no_save,
            executor=executor, show=_print_search, **choices,
        )  # fmt: skip
    if found.searches:
        texts = {json: output.as_json(found.as_json()), csv: found.as_csv()}
        output.save({path: text for path, text in texts.items() if path})
    if not no_save:
        _print_where_saved(found.searches)
    if not found.complete:
        output.leave_interrupted()


def _parse_values(settings: list[str]) -> dict[str, list[object]]:
    """Read the arguments of --set, and return the values to try for each constexpr."""
    values: dict[str, list[object]] = {}
    for setting in settings:
        name, _, listed = setting.partition("=")
        name, words = name.strip(), listed.split(",")
        if not name.isidentifier() or not all(word.strip() for word in words):
            raise Error(f"--set takes a constexpr and its values, such as BLOCK=256,1024, and not {setting!r}")
        values.setdefault(name, []).extend(map(options.parse_value, words))
    return values


def _print_where_saved(searches: list["Search"]) -> None:
    for file in dict.fromkeys(search.file for search in searches if search.winner):
        print(f"Saved in {file}, for later runs and builds." if file else "Not saved, since TRITONRV_TUNING is off.")


def _print_search(search: "Search") -> None:
    from tritonrv.workbench.labels import describe_assumed_costs

    launch = search.launch
    names = list(dict.fromkeys(name for values, _ in search.tried for name in values))
    others = ", ".join(f"{name}={text}" for name, text in launch["arguments"].items() if name not in names)
    print(f"{launch['kernel']}({others}) on {launch['target']} at VLEN {launch['vlen']}")
    if search.memory_model:  # to make room for the stall, the count of instructions goes and the headings are stacked
        costs = [">cycles", ">modelled\ncycles", ">modelled\nstall", ">modelled\ntotal", ">of best", ">scratch\nbytes"]
    else:
        costs = [">instructions", ">cycles", ">modelled cycles", ">of best", ">scratch bytes"]
    output.print_table([*(f">{name}" for name in names), "grid", *costs, ""], _rows(search, names))
    output.print_notes(describe_assumed_costs(name for _, outcome in search.tried for name in outcome.assumed_costs))
    if search.memory_model and search.measure in _RANKINGS:
        output.print_notes([_RANKINGS[search.measure], *search.memory_model])
    print()
    failures = sum(outcome.error is not None for _, outcome in search.tried)
    if failures and search.best:
        passed_over = f"passed over {failures} of the {len(search.tried)} configs of {launch['kernel']}"
        notify(f"{passed_over}; the table says how each failed")


def _rows(search: "Search", names: list[str]) -> Iterator[list[object]]:
    """Yield a row for each configuration: the cheapest first, and those that failed last."""
    best_values, best_outcome = search.best or (None, None)
    least_cost = best_outcome.cost if best_outcome else None
    ranked = sorted(search.tried, key=lambda pair: (pair[1].error is not None, pair[1].cost or 0))
    for values, outcome in ranked:
        notes = []
        if values is best_values:
            notes.append("best")
        if values is search.written:
            notes.append("as written")
        if outcome.error:
            notes.append(outcome.error.splitlines()[0])
        constexprs = [str(values.get(name, "")) for name in names]
        grid = "x".join(map(str, outcome.grid or ()))
        ratio = f"{outcome.cost / least_cost:.1%}" if outcome.cost and least_cost else None
        costs = [outcome.cycles, outcome.estimated_cycles]
        if search.memory_model:
            figures = [*costs, outcome.memory_stall_cycles, outcome.estimated_total_cycles]
        else:
            figures = [outcome.instructions, *costs]
        yield [*constexprs, grid, *figures, ratio, outcome.scratch_bytes, "; ".join(notes)]
