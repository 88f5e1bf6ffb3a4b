"""Fit each core's `[bandwidth]` to the kernels of silicon.csv, and print the error on those that weren't fitted.

    python benchmarks/silicon.py
"""

import csv
import math
import statistics
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tritonrv.machine import load_target
from tritonrv.machine.bandwidth import Bandwidth
from tritonrv.machine.caches import Traffic

CORES = ("a100", "x60", "c908")
LEVELS = ("L1", "L2", "DRAM")
# The split was made before any error was computed. The benchmarks are grouped by how they use memory, and in each group
# every other name is fitted, starting with the first.
GROUPS = {
    "read": ("hist", "poly1305", "strlen", "utf8_count"),
    "write": ("mandelbrot", "memset"),
    "update in place": ("byteswap", "LUT4", "LUT6", "mergelines"),
    "copy": (
        "ascii_to_utf16", "ascii_to_utf32", "base64_encode", "chacha20", "memcpy", "memreverse", "trans8x8e16",
        "trans8x8e8",
    ),
}  # fmt: skip
FITTED = {name for names in GROUPS.values() for name in names[::2]}
# The X60's other benchmarks were published in 2024. Those that were run again on that board became up to four times as
# fast beyond L1, so the old runs describe a different memory system. They are not fitted, but they count in the errors.
X60_SINCE_2025 = {"base64_encode", "memcpy", "memreverse", "memset", "trans8x8e16", "trans8x8e8", "utf8_count"}
# Bytes a cycle of utf8_count at LMUL 8, at 16 KB, 256 KB and 16 MB. The fitted benchmarks hold too few pure reads to
# tell loads from stores, so the fit keeps the read rates near these.
READ_RATES = {"a100": (19.8, 14.0, 3.4), "x60": (6.7, 4.6, 3.9), "c908": (3.3, 2.9, 2.8)}
READ_RATE_TOLERANCE = 0.25


@dataclass(frozen=True)
class Run:
    """One kernel on one core at one size."""

    core: str
    benchmark: str
    level: str
    cycles: float  # measured on silicon
    issue_cycles: float
    traffic: Traffic

    def ratio(self, bandwidth: Bandwidth | None) -> float:
        """Return the modelled cycles over the measured. With no bandwidth, only the instructions are priced."""
        stall = bandwidth.stall_cycles(self.issue_cycles, self.traffic) if bandwidth else 0.0
        return (self.issue_cycles + stall) / self.cycles

    @property
    def is_outdated(self) -> bool:
        return self.core == "x60" and self.benchmark not in X60_SINCE_2025


def read_runs(core: str) -> list[Run]:
    lines = Path(__file__).with_suffix(".csv").read_text().splitlines()
    runs = []
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        if row["core"] == core:
            traffic = Traffic(*(int(row[f"{kind}_fills"]) for kind in ("l1", "l2", "l1_store", "l2_store")))
            cycles, issue_cycles = int(row["cycles"]), int(row["issue_cycles"])
            runs.append(Run(core, row["benchmark"], row["level"], cycles, issue_cycles, traffic))
    return runs


def choices(core: str) -> dict[str, list[float]]:
    """Return the values that the fit may give each parameter."""
    target = load_target(core)
    l1, l2, dram = READ_RATES[core]
    two_digit_rates = [digits / 10 for digits in range(10, 100)] + [float(digits) for digits in range(10, 100)]
    group_bytes = target.vlen  # eight registers of VLEN bits
    fastest_store = group_bytes / target.costs.cost("vse8.v", "e8m8")  # into L1
    stores = [rate for rate in two_digit_rates if rate <= fastest_store]

    def near(measured: float) -> list[float]:
        return [rate for rate in two_digit_rates if abs(rate / measured - 1) <= READ_RATE_TOLERANCE and rate <= l1]

    overlaps = [twentieths / 20 for twentieths in range(20)]
    return {"l2": near(l2), "dram": near(dram), "l2_store": stores, "dram_store": stores, "overlap": overlaps}


def fit(core: str, runs: list[Run]) -> Bandwidth:
    """Minimise the mean absolute log error, a parameter at a time. Each benchmark weighs the same."""
    runs_of = Counter(run.benchmark for run in runs)

    def loss(bandwidth: Bandwidth) -> float:
        if bandwidth.dram > bandwidth.l2 or bandwidth.dram_store > bandwidth.l2_store:
            return math.inf
        return math.fsum(abs(math.log(run.ratio(bandwidth))) / runs_of[run.benchmark] for run in runs)

    l1, l2, dram = READ_RATES[core]
    best = Bandwidth(load_target(core).costs.core, l1, l2, dram, l2_store=l2, dram_store=dram, overlap=0.5)
    allowed, previous = choices(core), None
    while best != previous:
        previous = best
        for name, values in allowed.items():
            best = min([best, *(replace(best, **{name: value}) for value in values)], key=loss)
    return best


def refit(core: str) -> Bandwidth:
    return fit(core, [run for run in read_runs(core) if run.benchmark in FITTED and not run.is_outdated])


def held_out(core: str, level: str) -> list[Run]:
    return [run for run in read_runs(core) if run.benchmark not in FITTED and run.level == level]


def median_error(runs: list[Run], bandwidth: Bandwidth | None) -> float:
    return statistics.median(abs(run.ratio(bandwidth) - 1) for run in runs)


def error_table(bandwidths: dict[str, Bandwidth]) -> str:
    """Return the errors on the held-out benchmarks, as docs/performance.md shows them."""
    lines = [
        "| Core | Level | Kernels | Median error, with stalls | Instructions only | Within 25%, with stalls "
        "| Instructions only |",
        "|---|---|---|---|---|---|---|",
    ]
    for core, bandwidth in bandwidths.items():
        for level in LEVELS:
            runs, models = held_out(core, level), (bandwidth, None)
            medians = [f"{median_error(runs, model):.1%}" for model in models]
            close = [f"{statistics.fmean(abs(run.ratio(model) - 1) <= 0.25 for run in runs):.0%}" for model in models]
            lines.append(f"| {' | '.join([core.upper(), level, str(len(runs)), *medians, *close])} |")
    return "\n".join(lines)


def main() -> None:
    bandwidths = {core: refit(core) for core in CORES}
    for core, bandwidth in bandwidths.items():
        figures = ", ".join(f"{key} = {value}" for key, value in asdict(bandwidth).items() if key != "core")
        print(f"{core}: {figures}")
    print(f"\n{error_table(bandwidths)}")


if __name__ == "__main__":
    main()
