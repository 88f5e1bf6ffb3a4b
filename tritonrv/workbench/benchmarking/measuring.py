"""One benchmark at one shape: Triton and each C baseline, run on the same inputs and checked."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tritonrv.adapters import redirect_gpu
from tritonrv.compiler.ir.interpreter import Array
from tritonrv.errors import Error
from tritonrv.machine.files import NameOrPath
from tritonrv.machine.target import Target
from tritonrv.plugin.activation import activate
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.settings import Choices, Settings, resolve
from tritonrv.workbench.benchmarking.c_functions import CDevice
from tritonrv.workbench.benchmarking.definitions import (
    TRITON,
    Baseline,
    Benchmark,
    Case,
    Shape,
    benchmarks_in,
    shape_label,
)
from tritonrv.workbench.checking import as_array, mismatch
from tritonrv.workbench.explaining.explanation import Explanation, explain
from tritonrv.workbench.scripts import users_code

RUNS_ON_HARDWARE = 10


@dataclass(frozen=True)
class Task:
    """All that a worker needs, given that it sees the same files."""

    script: Path
    benchmark: str
    shape: int | Shape  # an index into the benchmark's own
    choices: Choices
    c_toolchain: NameOrPath | None = None
    runs: int | None = None
    explained: bool = False


@dataclass
class Result:
    """One side's figures, for one run. Rates are by `cycles` if there are any, and else by `estimated_cycles`."""

    benchmark: str
    shape: str
    target: str
    vlen: int
    side: str
    error: str | None = None
    percent_of_c: float | None = None  # of the first baseline
    instructions: int | None = None
    cycles: float | None = None
    estimated_cycles: float | None = None
    runs: int = 0
    flops: float = 0
    bytes: float = 0
    flops_per_cycle: float | None = None
    bytes_per_cycle: float | None = None
    peak_flops_per_cycle: float | None = None
    peak_bytes_per_cycle: float | None = None
    share_of_peak: float | None = None  # the larger of the two shares
    features: str = ""
    cost_table: str = ""
    tools: dict[str, str] = field(default_factory=dict)
    mix: list[tuple[str, str, int]] = field(default_factory=list)
    explanations: list[Explanation] = field(default_factory=list, repr=False)

    @property
    def cost(self) -> float | None:
        return self.cycles or self.estimated_cycles


def measure(task: Task) -> list[Result]:
    """Triton's result, then each baseline's. A side that fails has its `error`, and the others go on."""
    settings = resolve(task.choices | {"profile": True})
    # This device takes the launches that are not measured: those of the import, and of making the inputs.
    with CDevice(settings) as device, activate(device), redirect_gpu():
        return _measure_sides(task, benchmarks_in(task.script)[task.benchmark], settings)


def _measure_sides(task: Task, benchmark: Benchmark, settings: Settings) -> list[Result]:
    shape = benchmark.shapes[task.shape] if isinstance(task.shape, int) else task.shape
    results = [
        Result(benchmark.name, shape_label(shape), settings.target.name, settings.target.vlen, side)
        for side in (TRITON, *benchmark.baselines)
    ]
    try:
        sitting = _Sitting(benchmark(*shape), task)
    except Error as error:
        results[0].error = str(error)
        return results[:1]
    for_c = task.choices | {"runner": settings.runner.name, "profile": True, "check": False}
    for result in results:
        try:
            if baseline := benchmark.baselines.get(result.side):
                toolchain = task.c_toolchain or baseline.toolchain or task.choices.get("toolchain")
                sitting.measure_c(result, resolve(for_c | {"toolchain": toolchain}), baseline)
            else:
                sitting.measure_triton(result, settings)
        except Error as error:
            result.error = str(error)
    if len(results) > 1 and (reference := results[1].cost):
        for result in results:
            result.percent_of_c = 100 * result.cost / reference if result.cost else None
    return results


def _arrays(value: Any) -> list[Array]:
    return [as_array(each) for each in (value if isinstance(value, tuple | list) else [value])]


class _Sitting:
    """A case's arrays, put back as they were before each run."""

    def __init__(self, case: Case, task: Task) -> None:
        self.case, self.task = case, task
        self.outputs = _arrays(case.output)
        self.expected = None if case.expected is None else [array.copy() for array in _arrays(case.expected)]
        if self.expected is not None and len(self.expected) != len(self.outputs):
            raise Error(f"the case has {len(self.outputs)} outputs, but expects {len(self.expected)}")
        passed = [as_array(value) for value in case.arguments if getattr(value, "ndim", 0)]
        arrays = {(array.ctypes.data, array.nbytes): array for array in [*passed, *self.outputs]}.values()
        self.bytes = sum(array.nbytes for array in arrays) if case.bytes is None else case.bytes
        self.saved = [(array, array.copy()) for array in arrays if array.flags.writeable]

    def measure_triton(self, result: Result, settings: Settings) -> None:
        def run(device: CDevice) -> tuple[Sequence[Launch], Sequence[Array]]:
            device.launches.clear()
            with activate(device), users_code():
                returned = self.case.triton()
            if not device.launches:
                raise Error("the case's `triton` launched no kernel")
            first = returned[0] if isinstance(returned, tuple | list) and returned else returned
            return list(device.launches), _arrays(returned) if hasattr(first, "ndim") else self.outputs

        self._measure(result, settings, run)

    def measure_c(self, result: Result, settings: Settings, baseline: Baseline) -> None:
        if self.expected is None:
            raise Error("there is nothing to check it against: Triton failed, and the case has no `expected`")
        self._measure(result, settings, lambda device: ([device.call(baseline, self.case.arguments)], self.outputs))

    def _measure(
        self, result: Result, settings: Settings, run: Callable[[CDevice], tuple[Sequence[Launch], Sequence[Array]]]
    ) -> None:
        # A simulator has nothing to warm up, and counts the same every time.
        timed = self.task.runs or (RUNS_ON_HARDWARE if settings.runner.counts_cycles(settings.board) else 0)
        runs = []
        with CDevice(settings) as device:
            for _ in range(1 + timed):
                for array, before in self.saved:
                    array[...] = before
                launches, outputs = run(device)
                self._check(outputs)
                runs.append(launches)
        self._fill_in(result, runs[1:] or runs, settings)

    def _check(self, outputs: Sequence[Array]) -> None:
        if self.expected is None:
            self.expected = [array.copy() for array in outputs]
        if len(outputs) != len(self.expected):
            raise Error(f"the case's `triton` returned {len(outputs)} arrays, not {len(self.expected)}")
        for number, (got, want) in enumerate(zip(outputs, self.expected, strict=True), 1):
            name = "output" if len(outputs) == 1 else f"output {number}"
            if problem := mismatch(name, got, want, self.case.rtol, self.case.atol):
                raise Error(problem)

    def _fill_in(self, result: Result, runs: list[Sequence[Launch]], settings: Settings) -> None:
        launches, target = runs[-1], settings.target
        result.runs, result.flops, result.bytes = len(runs), float(self.case.flops), float(self.bytes)
        result.instructions = sum(launch.instructions for launch in launches)
        result.estimated_cycles = round(sum(launch.estimated_cycles or 0 for launch in launches), 1)
        result.cycles = statistics.fmean(sum(launch.cycles or 0 for launch in run) for run in runs) or None
        result.features, result.cost_table, result.tools = target.isa, target.costs.core, settings.versions
        mix: dict[tuple[str, str], int] = {}
        for launch in launches:
            mix |= {key: mix.get(key, 0) + count for key, count in (launch.mix or {}).items()}
        result.mix = [(*key, count) for key, count in mix.items()]
        flops_peak, bytes_peak = _peaks(target, np.dtype(self.case.arithmetic or self.outputs[0].dtype))
        result.peak_flops_per_cycle, result.peak_bytes_per_cycle = flops_peak, bytes_peak
        if cost := result.cost:
            result.flops_per_cycle, result.bytes_per_cycle = result.flops / cost, result.bytes / cost
            result.share_of_peak = max(result.flops_per_cycle / flops_peak, result.bytes_per_cycle / bytes_peak)
        if self.task.explained:
            for launch in {launch.asm: launch for launch in launches}.values():
                title = f"{result.side}: {launch.kernel} at {result.shape}"
                result.explanations.append(explain(title, launch.binary, launch.executed))


def _peaks(target: Target, dtype: np.dtype[Any]) -> tuple[float, float]:
    """FLOPs and bytes a cycle, by the cost table: nothing but multiply-adds, and nothing but loads or stores."""
    bits, is_integer = min(8 * dtype.itemsize, 64), dtype.kind in "iub"
    if not is_integer and bits < 32 and not (dtype == np.float16 and target.has("zvfh")):
        bits = 32
    group = 8 * target.vlen
    multiply_add = target.costs.cost("vmacc.vv" if is_integer else "vfmacc.vv", f"e{bits}m8")
    access = min(target.costs.cost(mnemonic, "e32m8") for mnemonic in ("vle32.v", "vse32.v"))
    return 2 * group / bits / multiply_add, group / 8 / access
