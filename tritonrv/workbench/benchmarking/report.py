"""The results of `bench`: their conclusions, their JSON and CSV, and how they differ from an earlier report's."""

import json
import statistics
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tritonrv.errors import Error
from tritonrv.workbench.benchmarking.definitions import TRITON
from tritonrv.workbench.benchmarking.measuring import Result
from tritonrv.workbench.labels import describe_model
from tritonrv.workbench.reporting import REPORT_VERSION, csv_text, versions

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
        lines = [describe_model(each.cost_table) for each in measured if not each.cycles]
        lines += [f"Cycles are the mean of {each.runs} runs after a warm-up." for each in measured if each.cycles]
        lines += [f"{each.target} at VLEN {each.vlen}: {each.features}; {each.tools['runner']}." for each in measured]
        lines += [f"{each.side}: {each.tools['compiler']}." for each in measured]
        packages = ", ".join(f"{name} {number}" for name, number in versions().items())
        return [*dict.fromkeys(lines), f"{packages}."]

    def as_json(self) -> dict[str, Any]:
        results = [{name: getattr(result, name) for name in _STORED} for result in self.results]
        return {"version": REPORT_VERSION, **versions(), "complete": self.complete, "results": results}

    def as_csv(self) -> str:
        plain = [name for name in _STORED if name not in ("tools", "mix")]
        rows = [
            [
                REPORT_VERSION,
                *(getattr(result, name) for name in plain),
                *map(result.tools.get, _TOOLS),
                *versions().values(),
            ]
            for result in self.results
        ]
        return csv_text([["version", *plain, *_TOOLS, *versions()], *rows])


def read_report(path: Path) -> Report:
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] != REPORT_VERSION:
            raise Error(f"{path} has version {saved['version']}, but this tritonrv reads version {REPORT_VERSION}")
        results = [Result(**{name: row[name] for name in _STORED if name in row}) for row in saved["results"]]
        if not all(isinstance(result.cost, int | float | None) for result in results):
            raise ValueError
        return Report(results)
    except OSError as error:
        raise Error(f"can't read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path} is not a report from `tritonrv bench --json`") from None


def changes(old: Report, new: Report) -> list[tuple[Result, float | None]]:
    """Pair each of Triton's new results with the percentage by which its cost rose, or None if `old` has no match."""

    def key(result: Result) -> tuple[object, ...]:
        is_modelled = result.cycles is None
        return result.benchmark, result.shape, result.target, result.vlen, result.side, is_modelled

    old_costs = {key(result): result.cost for result in old.results}
    compared = []
    for result in new.results:
        if result.side == TRITON and result.cost:
            old_cost = old_costs.get(key(result))
            compared.append((result, 100 * (result.cost / old_cost - 1) if old_cost else None))
    return compared
