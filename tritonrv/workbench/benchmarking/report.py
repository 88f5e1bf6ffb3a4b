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
    """Each of Triton's new results, and by how many percent its cost rose: None if there is no like one to compare."""

    def key(result: Result) -> tuple[object, ...]:
        return result.benchmark, result.shape, result.target, result.vlen, result.side, result.cycles is None

    before = {key(result): result.cost for result in old.results}
    return [
        (result, 100 * (result.cost / cost - 1) if (cost := before.get(key(result))) else None)
        for result in new.results
        if result.side == TRITON and result.cost
    ]
