"""One benchmark at one shape: Triton and each C baseline, run on the same inputs and checked."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tritonrv.adapters import redirect_gpu
from tritonrv.compiler.ir.interpreter import Array
from tritonrv.errors import Error
from tritonrv.machine.caches import Traffic
from tritonrv.machine.files import NameOrPath
from tritonrv.machine.target import Target
from tritonrv.plugin.activation import activate
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.settings import Choices, Settings, resolve
from tritonrv.workbench.benchmarking.bounds import Bound, bound_by, compulsory_traffic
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
from tritonrv.workbench.labels import describe_bandwidth, describe_memory
from tritonrv.workbench.peaks import peak_bytes_per_cycle, peak_flops_per_cycle, peak_instruction
from tritonrv.workbench.scripts import users_code

RUNS_ON_HARDWARE = 10


@dataclass(frozen=True)
class Task:
    """One benchmark at one shape on one machine. A worker that sees the same files needs nothing more."""

    script: Path
    benchmark: str
    shape: int | Shape  # an int is an index into the benchmark's own shapes
    choices: Choices
    c_toolchain: NameOrPath | None = None
    runs: int | None = None
    explained: bool = False


@dataclass
class Result:
    """The figures of one side, Triton or a baseline, for one run.

    Percentages and rates are those of `cost`.
    """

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
    share_of_peak: float | None = None  # of the peak in FLOPs or in bytes, whichever is larger
    features: str = ""
    cost_table: str = ""
    tools: dict[str, str] = field(default_factory=dict)
    mix: list[tuple[str, str, int]] = field(default_factory=list)
    explanations: list[Explanation] = field(default_factory=list, repr=False)
    # These three are known only with `caches`.
    l1_fill_bytes: int | None = None
    l2_fill_bytes: int | None = None
    memory_stall_cycles: float | None = None
    bound_by: Bound | None = None  # without `caches`, as if each of `bytes` were fetched once
    l2_bytes_per_cycle: float | None = None  # the rates at which loads fetch from L2 and DRAM
    dram_bytes_per_cycle: float | None = None
    memory_model: list[str] = field(default_factory=list)  # lines that say what the figures about memory rest on
    assumed_costs: list[str] = field(default_factory=list)  # mnemonics, in the mix or the peak, that were never timed

    @property
    def has_stall(self) -> bool:
        """Whether the caches were modelled."""
        return self.memory_stall_cycles is not None

    @property
    def cost(self) -> float | None:
        """The counter's cycles if the machine has one, or else the modelled ones, with any stall for memory."""
        if self.cycles or self.estimated_cycles is None:
            return self.cycles
        return self.estimated_cycles + (self.memory_stall_cycles or 0)

    @property
    def unit(self) -> str:
        """What `cost` is called."""
        if self.cycles:
            return "cycles"
        return "modelled total cycles" if self.has_stall else "modelled cycles"


def measure(task: Task) -> list[Result]:
    """Return Triton's result, then each baseline's. A side that fails has its `error`, and the others go on."""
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
        measurer = _Measurer(benchmark(*shape), task)
    except Error as error:
        results[0].error = str(error)
        return results[:1]
    c_choices = task.choices | {"runner": settings.runner.name, "profile": True, "check": False}
    for result in results:
        try:
            if baseline := benchmark.baselines.get(result.side):
                toolchain = task.c_toolchain or baseline.toolchain or task.choices.get("toolchain")
                measurer.measure_c(result, resolve(c_choices | {"toolchain": toolchain}), baseline)
            else:
                measurer.measure_triton(result, settings)
        except Error as error:
            result.error = str(error)
    first_baseline_cost = results[1].cost if len(results) > 1 else None
    if first_baseline_cost:
        for result in results:
            result.percent_of_c = 100 * result.cost / first_baseline_cost if result.cost else None
    return results


def _arrays(value: Any) -> list[Array]:
    return [as_array(each) for each in (value if isinstance(value, tuple | list) else [value])]


class _Measurer:
    """Runs and checks each side of one case. Before every run, it puts the case's arrays back as they were."""

    def __init__(self, case: Case, task: Task) -> None:
        self.case, self.task = case, task
        self.outputs = _arrays(case.output)
        self.expected = None if case.expected is None else [array.copy() for array in _arrays(case.expected)]
        if self.expected is not None and len(self.expected) != len(self.outputs):
            raise Error(f"the case has {len(self.outputs)} outputs, but expects {len(self.expected)}")
        passed = [as_array(value) for value in case.arguments if getattr(value, "ndim", 0)]
        # An output is usually an argument too, and must count only once.
        by_memory = {(array.ctypes.data, array.nbytes): array for array in [*passed, *self.outputs]}
        arrays = by_memory.values()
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
            returned_arrays = hasattr(first, "ndim")
            return list(device.launches), _arrays(returned) if returned_arrays else self.outputs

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
        self._fill_in(result, runs[1:] or runs, settings)  # the first run is a warm-up, unless it is the only one

    def _check(self, outputs: Sequence[Array]) -> None:
        """Compare outputs with what the case expects. If it expects nothing, the first run sets the standard."""
        if self.expected is None:
            self.expected = [array.copy() for array in outputs]
        if len(outputs) != len(self.expected):
            raise Error(f"the case's `triton` returned {len(outputs)} arrays, not {len(self.expected)}")
        for number, (got, want) in enumerate(zip(outputs, self.expected, strict=True), 1):
            name = "output" if len(outputs) == 1 else f"output {number}"
            if problem := mismatch(name, got, want, self.case.rtol, self.case.atol):
                raise Error(problem)

    def _fill_in(self, result: Result, runs: list[Sequence[Launch]], settings: Settings) -> None:
        """Fill in a side's figures. Cycles are the mean of the runs, and the other counts are those of the last."""
        launches, target = runs[-1], settings.target
        result.runs = len(runs)
        result.flops = float(self.case.flops)
        result.bytes = float(self.bytes)
        result.instructions = sum(launch.instructions for launch in launches)
        result.estimated_cycles = round(sum(launch.estimated_cycles or 0 for launch in launches), 1)
        cycles_of_runs = [sum(launch.cycles or 0 for launch in run) for run in runs]
        result.cycles = statistics.fmean(cycles_of_runs) or None
        result.mix = _total_mix(launches)
        result.features = target.isa
        result.cost_table = target.costs.core
        result.tools = settings.versions
        self._fill_in_memory(result, launches, settings)
        _fill_in_rates(result, target, np.dtype(self.case.arithmetic or self.outputs[0].dtype))
        if self.task.explained:
            one_for_each_code = {launch.asm: launch for launch in launches}
            for launch in one_for_each_code.values():
                title = f"{result.side}: {launch.kernel} at {result.shape}"
                result.explanations.append(explain(title, launch.binary, launch.executed, launch.misses))

    def _fill_in_memory(self, result: Result, launches: Sequence[Launch], settings: Settings) -> None:
        target = settings.target
        if settings.caches:
            traffic = sum((launch.traffic or Traffic() for launch in launches), Traffic())
            result.l1_fill_bytes, result.l2_fill_bytes = int(traffic.l1_fill_bytes), int(traffic.l2_fill_bytes)
            result.memory_stall_cycles = round(sum(launch.memory_stall_cycles or 0.0 for launch in launches), 1)
            result.memory_model = describe_memory(target)
        else:
            traffic = compulsory_traffic(self.bytes, sum(output.nbytes for output in self.outputs))
            result.memory_model = [describe_bandwidth(target)]
        mix = {(mnemonic, vtype): count for mnemonic, vtype, count in result.mix}
        result.bound_by = bound_by(target.costs, mix, traffic)
        result.l2_bytes_per_cycle = target.costs.bandwidth.l2
        result.dram_bytes_per_cycle = target.costs.bandwidth.dram


def _total_mix(launches: Sequence[Launch]) -> list[tuple[str, str, int]]:
    mix: Counter[tuple[str, str]] = Counter()
    for launch in launches:
        mix.update(launch.mix or {})
    return [(mnemonic, vtype, count) for (mnemonic, vtype), count in mix.items()]


def _fill_in_rates(result: Result, target: Target, dtype: np.dtype[Any]) -> None:
    flops_peak, bytes_peak = peak_flops_per_cycle(target, dtype), peak_bytes_per_cycle(target)
    result.peak_flops_per_cycle = flops_peak
    result.peak_bytes_per_cycle = bytes_peak
    priced = [peak_instruction(target, dtype).mnemonic, *(mnemonic for mnemonic, _, _ in result.mix)]
    result.assumed_costs = target.costs.assumed_among(priced)
    if cost := result.cost:
        result.flops_per_cycle = result.flops / cost
        result.bytes_per_cycle = result.bytes / cost
        result.share_of_peak = max(result.flops_per_cycle / flops_peak, result.bytes_per_cycle / bytes_peak)
