"""The results of `bench`: their conclusions, their JSON and CSV, and how they differ from an earlier report's."""

import json
import statistics
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from tritonrv.errors import Error
from tritonrv.workbench.benchmarking.definitions import TRITON
from tritonrv.workbench.benchmarking.measuring import Result
from tritonrv.workbench.labels import describe_assumed_costs, describe_model
from tritonrv.workbench.reporting import REPORT_VERSION, csv_text, versions

_STORED = [field.name for field in fields(Result) if field.name != "explanations"]
_TOOLS = ("compiler", "linker", "runner")
# These come last in the CSV, so that the columns of earlier releases keep their places.
_MEMORY_COLUMNS = (
    "l1_fill_bytes", "l2_fill_bytes", "memory_stall_cycles", "bound_by", "l2_bytes_per_cycle", "dram_bytes_per_cycle",
)  # fmt: skip
_BOUND_FROM_FILLS = (
    "A side is bound by what takes longest in the model: its instructions, or its fills from L2 or from DRAM. "
    "L1 means that loads and stores are most of the instructions' cost."
)
_BOUND_FROM_BYTES = (
    "The likely bound supposes that each byte is fetched from DRAM just once. A side that fetches bytes again, "
    "or finds them in a cache, may have another: --caches counts the fills."
)


@dataclass(frozen=True)
class Report:
    results: list[Result]
    complete: bool = True  # False after Ctrl-C

    @property
    def unit(self) -> str:
        if any(result.cycles for result in self.results):
            return "cycles"
        return "modelled total cycles" if self.has_stalls else "modelled cycles"

    @property
    def has_stalls(self) -> bool:
        """Whether the caches were modelled."""
        return any(result.has_stall for result in self.results)

    def percentages(self) -> dict[int, list[float]]:
        """Return Triton's costs as percentages of C's, by VLEN."""
        found: dict[int, list[float]] = {}
        for result in self.results:
            if result.side == TRITON and result.percent_of_c:
                found.setdefault(result.vlen, []).append(result.percent_of_c)
        return found

    def conclusions(self) -> list[str]:
        sentences = []
        for vlen, percentages in self.percentages().items():
            mean = statistics.geometric_mean(percentages)
            shapes = "1 shape" if len(percentages) == 1 else f"{len(percentages)} shapes"
            sentences.append(
                f"At VLEN {vlen}, Triton takes {mean:.1f}% of the {self.unit} of C in "
                f"geometric mean over {shapes}, and {max(percentages):.1f}% at most."
            )
        return sentences

    def method(self) -> list[str]:
        """Return sentences that say how the figures were measured, and with which tools."""
        measured = [result for result in self.results if result.cost]
        lines = [describe_model(each.cost_table, each.has_stall) for each in measured if not each.cycles]
        lines += describe_assumed_costs(name for each in measured for name in each.assumed_costs)
        lines += [f"Cycles are the mean of {each.runs} runs after a warm-up." for each in measured if each.cycles]
        lines += [_BOUND_FROM_FILLS if each.has_stall else _BOUND_FROM_BYTES for each in measured]
        lines += [line for each in measured for line in each.memory_model]
        lines += [f"{each.target} at VLEN {each.vlen}: {each.features.replace('_', ' ')}." for each in measured]
        lines += [f"{each.tools['runner']}." for each in measured]
        lines += [f"{each.side}: {each.tools['compiler']}." for each in measured]
        packages = ", ".join(f"{name} {number}" for name, number in versions().items())
        return [*dict.fromkeys(lines), f"{packages}."]

    def as_json(self) -> dict[str, Any]:
        results = [{name: getattr(result, name) for name in _STORED} for result in self.results]
        return {"version": REPORT_VERSION, **versions(), "complete": self.complete, "results": results}

    def as_csv(self) -> str:
        set_apart = "tools", "mix", "memory_model", "assumed_costs", *_MEMORY_COLUMNS
        plain = [name for name in _STORED if name not in set_apart]
        rows = [
            [
                REPORT_VERSION,
                *(getattr(result, name) for name in plain),
                *map(result.tools.get, _TOOLS),
                *versions().values(),
                *(getattr(result, name) for name in _MEMORY_COLUMNS),
                " ".join(result.assumed_costs),
            ]
            for result in self.results
        ]
        return csv_text([["version", *plain, *_TOOLS, *versions(), *_MEMORY_COLUMNS, "assumed_costs"], *rows])


def read_report(path: Path) -> Report:
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] != REPORT_VERSION:
            raise Error(f"{path} has version {saved['version']}, but this tritonrv reads version {REPORT_VERSION}")
        results = [Result(**{name: row[name] for name in _STORED if name in row}) for row in saved["results"]]
        costs = [cost for each in results for cost in (each.cycles, each.estimated_cycles, each.memory_stall_cycles)]
        if not all(isinstance(cost, int | float | None) for cost in costs):
            raise ValueError
        return Report(results)
    except OSError as error:
        raise Error(f"can't read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path} is not a report from `tritonrv bench --json`") from None


class Change(NamedTuple):
    """How one of Triton's results differs from its match in an earlier report."""

    result: Result
    percent: float | None = None  # by which the cost rose; None if the earlier report has no match
    unit: str = ""  # of the costs that were compared
    leaves_out_stall: bool = False  # because only one of the two results has one


def changes(old: Report, new: Report) -> list[Change]:
    def key(result: Result) -> tuple[object, ...]:
        is_modelled = result.cycles is None
        return result.benchmark, result.shape, result.target, result.vlen, result.side, is_modelled

    old_results = {key(result): result for result in old.results}
    measured = [result for result in new.results if result.side == TRITON and result.cost]
    return [_change(old_results.get(key(result)), result) for result in measured]


def _change(old: Result | None, new: Result) -> Change:
    """Compare like with like: the stall for memory counts only if both results have one."""
    if old is None:
        return Change(new)
    leaves_out_stall = old.has_stall != new.has_stall and not new.cycles
    before, after = (replace(each, memory_stall_cycles=None) if leaves_out_stall else each for each in (old, new))
    if not (before.cost and after.cost):
        return Change(new)
    return Change(new, 100 * (after.cost / before.cost - 1), after.unit, leaves_out_stall)
