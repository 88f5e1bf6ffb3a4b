"""`bench`: finding the benchmarks in files and folders, and measuring each at every shape and VLEN."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Unpack

from tritonrv.adapters import redirect_gpu
from tritonrv.errors import Error
from tritonrv.machine.files import NameOrPath, suggest
from tritonrv.plugin.activation import activate
from tritonrv.runtime.device import Device
from tritonrv.runtime.settings import Choices, resolve
from tritonrv.workbench.benchmarking.definitions import Benchmark, Shape, benchmarks_in
from tritonrv.workbench.benchmarking.measuring import Task, measure
from tritonrv.workbench.benchmarking.report import Report
from tritonrv.workbench.sweeps import for_workers, sweep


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
    # Resolving every machine here makes a wrong setting one error, before any work starts.
    first, *_ = [resolve(machine) for machine in machines]
    # A file may launch kernels when it is imported, so even finding the benchmarks needs a device.
    with Device(first) as device, activate(device), redirect_gpu():
        found = _find(paths, only)
    tasks = []
    for machine in machines:
        for script, benchmark in found:
            chosen: Sequence[int | Shape] = shapes or range(len(benchmark.shapes))
            for shape in chosen:
                is_last = shape == chosen[-1]  # the page shows the assembly of only this one
                tasks.append(Task(script, benchmark.name, shape, machine, c_toolchain, runs, explained=is_last))
    outcomes = sweep("measuring", measure, tasks, executor)
    results = [result for outcome in outcomes for result in outcome or ()]
    return Report(results, complete=None not in outcomes)


def _scripts(path: Path) -> Iterator[Path]:
    """Yield the files to import for a path. Of a folder's files, those are the ones that name `tritonrv.workbench`."""
    if not path.is_dir():
        yield path
        return
    yield from (script for script in sorted(path.glob("*.py")) if b"tritonrv.workbench" in script.read_bytes())


def _find(paths: Sequence[NameOrPath], only: Sequence[str]) -> list[tuple[Path, Benchmark]]:
    found: dict[str, tuple[Path, Benchmark]] = {}
    for path in map(Path, paths):
        here = [(file.absolute(), each) for file in _scripts(path) for each in benchmarks_in(file).values()]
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
