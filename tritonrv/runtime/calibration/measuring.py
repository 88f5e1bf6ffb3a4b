"""Turning the cycles of the timed loops into a cost table."""

import json
import statistics
from dataclasses import dataclass, field

import numpy as np

from tritonrv.errors import Error
from tritonrv.machine.extensions import is_vector
from tritonrv.machine.files import VERSION
from tritonrv.runtime.calibration.loops import GAPS_FROM, ROUND_TRIP, SPECIAL, UNROLL, WHOLE_REGISTERS, loops_for
from tritonrv.runtime.calibration.streams import measure_bandwidth
from tritonrv.runtime.calibration.timing import time_loops
from tritonrv.runtime.settings import Settings

_LEAST_CYCLES = 0.1


@dataclass
class Costs:
    core: str
    source: str
    real: bool  # False on a simulator
    general: dict[str, float] = field(default_factory=dict)
    scalar: dict[str, float] = field(default_factory=dict)
    vector: dict[str, dict[str, float]] = field(default_factory=dict)
    bandwidth: dict[str, float] = field(default_factory=dict)  # empty if the board has too little RAM to measure it
    refused: list[str] = field(default_factory=list)

    def as_toml(self) -> str:
        lines = ["# Cycles an instruction, with vl = VLMAX, unmasked, tail and mask agnostic, and data in the cache."]
        if not self.real:
            lines.append("# They mean nothing: they were taken on a simulator, which has no cycles.")
        lines.append(f"version = {VERSION}")
        texts = {"core": self.core, "source": self.source, "gaps_from": [GAPS_FROM]}
        lines += [f"{key} = {json.dumps(text, ensure_ascii=False)}" for key, text in texts.items()]
        lines += [f"{key} = {cycles}" for key, cycles in self.general.items()]
        if self.bandwidth:
            lines += ["", "# Bytes a cycle.", "[bandwidth]"]
            lines += [f"{key} = {rate}" for key, rate in self.bandwidth.items()]
        lines += ["", "[scalar]"]
        lines += [f'"{name}" = {cycles}' for name, cycles in self.scalar.items()]
        lines += ["", "[vector]"]
        for name, row in self.vector.items():
            figures = ", ".join(f"{vtype} = {cycles}" for vtype, cycles in row.items())
            lines.append(f'"{name}" = {{ {figures} }}')
        return "\n".join(lines) + "\n"


def measure_costs(settings: Settings) -> Costs:
    target, real = settings.target, settings.runner.counts_cycles(settings.board)
    loops = list(loops_for(target))
    iterations, repeats = ((2, 52), 3) if real else ((1, 2), 1)
    short_runs, long_runs = time_loops(loops, iterations, repeats, settings).T
    if not long_runs[0] > 0:
        problem = f"{settings.board.name} has no cycle counter here."
        advice = "It needs a real board, with kernel.perf_event_paranoid at 1 or less."
        raise Error(f"{problem} {advice}" if settings.board.linux else problem)
    few, many = iterations
    cycles = (long_runs - short_runs) / (many - few) / UNROLL
    overhead = float(cycles[0])  # the first loop is the empty one
    costs = Costs(
        core=f"{target.name} at VLEN {target.vlen}" if real else "simulator, whose figures mean nothing",
        source=f"tritonrv calibrate, on {settings.board.name} through {settings.runner.version}",
        real=real,
    )
    special = {}
    for loop, gross in zip(loops, cycles.tolist(), strict=True):
        net = round(max(gross - overhead, _LEAST_CYCLES), 1)
        if np.isnan(gross):
            costs.refused.append(f"{loop.mnemonic} at {loop.vtype_name}" if is_vector(loop.mnemonic) else loop.mnemonic)
        elif loop.mnemonic in SPECIAL:
            special[loop.mnemonic] = net
        elif is_vector(loop.mnemonic):
            costs.vector.setdefault(loop.mnemonic, {})[loop.vtype_name] = net
        else:
            costs.scalar[loop.mnemonic] = net
    moves = sum(costs.vector[name]["e32m1"] for name in ("vmv.x.s", "vmv.s.x"))
    costs.general = {
        "other_scalar": costs.scalar["add"],
        "vector_to_scalar_stall": round(max(special[ROUND_TRIP] - moves, 0.0), 1),
        "whole_register": round(statistics.fmean(special[name] for name in WHOLE_REGISTERS) / 8, 2),
    }
    costs.bandwidth = measure_bandwidth(settings, repeats)
    return costs
