"""A study: benchmarks at many shapes and VLENs, and the report of them."""

import csv
import io
import json
import os
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from importlib import metadata
from pathlib import Path
from typing import Any, Unpack

from tritonrv.adapters import redirect_gpu
from tritonrv.errors import Error
from tritonrv.machine.files import NameOrPath, suggest
from tritonrv.plugin.activation import activate
from tritonrv.runtime.device import Device
from tritonrv.runtime.settings import Choices, resolve
from tritonrv.workbench.benchmarks import TRITON, Benchmark, Shape, benchmarks_in
from tritonrv.workbench.labels import describe_model
from tritonrv.workbench.measuring import Result, Task, measure
from tritonrv.workbench.sweeps import for_workers, sweep

VERSION = 1
_STORED = [field.name for field in fields(Result) if field.name != "explanations"]
_TOOLS = ("compiler", "linker", "runner")


@dataclass(frozen=True)
class Report:
    results: list[Result]
    complete: bool = True  # False after Ctrl-C

    @property
    def unit(self) -> str:
        return "cycles" if any(result.cycles for result in self.results) else "modelled cycles"

    def percentages(self) -> dict[int, list[float]]:
        """Triton's, for each VLEN."""
        found: dict[int, list[float]] = {}
        for result in self.results:
            if result.side == TRITON and result.percent_of_c:
                found.setdefault(result.vlen, []).append(result.percent_of_c)
        return found

    def conclusions(self) -> list[str]:
        return [
            f"At VLEN {vlen}, Triton takes {statistics.geometric_mean(shares):.1f}% of the {self.unit} of C in "
            f"geometric mean over {len(shares)} shape{'s' * (len(shares) > 1)}, and {max(shares):.1f}% at most."
            for vlen, shares in self.percentages().items()
        ]

    def method(self) -> list[str]:
        """How the figures came about, and by which tools."""
        measured = [result for result in self.results if result.cost]
        lines = [describe_model(each.cost_table) for each in measured if not each.cycles]
        lines += [f"Cycles are the mean of {each.runs} runs after a warm-up." for each in measured if each.cycles]
        lines += [f"{each.target} at VLEN {each.vlen}: {each.features}; {each.tools['runner']}." for each in measured]
        lines += [f"{each.side}: {each.tools['compiler']}." for each in measured]
        return [*dict.fromkeys(lines), ", ".join(f"{name} {number}" for name, number in versions().items()) + "."]

    def as_json(self) -> dict[str, Any]:
        results = [{name: getattr(result, name) for name in _STORED} for result in self.results]
        return {"version": VERSION, **versions(), "complete": self.complete, "results": results}

    def as_csv(self) -> str:
        plain = [name for name in _STORED if name not in ("tools", "mix")]
        rows = [
            [VERSION, *(getattr(result, name) for name in plain), *map(result.tools.get, _TOOLS), *versions().values()]
            for result in self.results
        ]
        return csv_text([["version", *plain, *_TOOLS, *versions()], *rows])


def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("tritonrv", "triton")}


def csv_text(rows: Sequence[Sequence[object]]) -> str:
    """Text that a spreadsheet would take for a formula gets a quote in front."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def bench(
    *paths: NameOrPath,
    vlens: Sequence[int] = (),
    only: Sequence[str] = (),
    shapes: Sequence[Shape] = (),
    c_toolchain: NameOrPath | None = None,
    runs: int | None = None,
    executor: Executor | None = None,
    **choices: Unpack[Choices],
) -> Report:
    """Measure the benchmarks in these files and folders. Without an executor, it all runs in this process."""
    machines = [for_workers(choices | {"vlen": vlen}) for vlen in dict.fromkeys(vlens)] or [for_workers(choices)]
    if c_toolchain is not None:
        c_toolchain = for_workers({"toolchain": c_toolchain})["toolchain"]
        resolve(machines[0] | {"toolchain": c_toolchain})
    first, *_ = [resolve(machine) for machine in machines]  # so that a wrong setting is one error, and at once
    with Device(first) as device, activate(device), redirect_gpu():  # for a file that launches when it is imported
        found = _find(paths, only)
    tasks = []
    for machine in machines:
        for script, benchmark in found:
            chosen: Sequence[int | Shape] = shapes or range(len(benchmark.shapes))
            tasks += [Task(script, benchmark.name, at, machine, c_toolchain, runs, at == chosen[-1]) for at in chosen]
    outcomes = sweep("measuring", measure, tasks, executor)
    return Report([result for outcome in outcomes for result in outcome or ()], None not in outcomes)


def _scripts(path: Path) -> Iterator[Path]:
    """In a folder, only files that speak of benchmarks are imported."""
    if not path.is_dir():
        yield path
        return
    yield from (script for script in sorted(path.glob("*.py")) if b"tritonrv.workbench" in script.read_bytes())


def _find(paths: Sequence[NameOrPath], only: Sequence[str]) -> list[tuple[Path, Benchmark]]:
    found: dict[str, tuple[Path, Benchmark]] = {}
    for path in map(Path, paths):
        here = [(s.absolute(), each) for s in _scripts(path) for each in benchmarks_in(s).values()]
        if not here:
            raise Error(f"{path} has no benchmark. Write one with @benchmark, from tritonrv.workbench.")
        for script, benchmark in here:
            other, _ = found.setdefault(benchmark.name, (script, benchmark))
            if not os.path.samefile(other, script):
                raise Error(f"both {other} and {script} have a benchmark `{benchmark.name}`. Rename one.")
    for name in only:
        if name not in found:
            raise Error(f"there is no benchmark `{name}`. {suggest(name, found)}")
    return [found[name] for name in dict.fromkeys(only) or found]


def read_report(path: Path) -> Report:
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] != VERSION:
            raise Error(f"{path} has version {saved['version']}, but this tritonrv reads version {VERSION}")
        results = [Result(**{name: row[name] for name in _STORED if name in row}) for row in saved["results"]]
        if not all(isinstance(result.cost, int | float | None) for result in results):
            raise ValueError
        return Report(results)
    except OSError as error:
        raise Error(f"can't read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path} is not a report from `tritonrv bench --json`") from None


def changes(old: Report, new: Report) -> list[tuple[Result, float | None]]:
    """Each of Triton's new results, and by how many percent its cost rose: None if there is no like one to compare."""

    def key(result: Result) -> tuple[object, ...]:
        return result.benchmark, result.shape, result.target, result.vlen, result.side, result.cycles is None

    before = {key(result): result.cost for result in old.results}
    return [
        (result, 100 * (result.cost / cost - 1) if (cost := before.get(key(result))) else None)
        for result in new.results
        if result.side == TRITON and result.cost
    ]
