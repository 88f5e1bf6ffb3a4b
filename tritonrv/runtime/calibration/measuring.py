"""Running the loops, and turning their cycles into a cost table.

Each loop runs as two programs of a grid, with few iterations and with many. The difference between their cycles leaves
out all the setting up.
"""

import contextlib
import json
import statistics
from dataclasses import dataclass, field

import numpy as np

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.errors import Error, KernelTimeout, ToolError
from tritonrv.image.harness import HARNESS_BYTES, render
from tritonrv.image.loader import FINISH, STUB_BYTES, load_object
from tritonrv.machine.board import PAGE
from tritonrv.machine.files import VERSION
from tritonrv.runners.base import Connection
from tritonrv.runners.team import IDLE, ILLEGAL_INSTRUCTION, Hart, Team
from tritonrv.runtime.calibration.loops import EMPTY, GAPS_FROM, ROUND_TRIP, UNROLL, WHOLE_REGISTERS, Loop, loops_for
from tritonrv.runtime.settings import Settings

_STRIDE = 16  # bytes, so that the strided accesses of any VLEN stay in a first-level cache
_LEAST_CYCLES = 0.1
_SPECIAL = (EMPTY, ROUND_TRIP, *WHOLE_REGISTERS)  # the loops that give the table's general figures, and not a row


@dataclass
class Costs:
    core: str
    source: str
    real: bool  # False on a simulator
    general: dict[str, float] = field(default_factory=dict)
    scalar: dict[str, float] = field(default_factory=dict)
    vector: dict[str, dict[str, float]] = field(default_factory=dict)
    refused: list[str] = field(default_factory=list)

    def as_toml(self) -> str:
        lines = ["# Cycles an instruction, with vl = VLMAX, unmasked, tail and mask agnostic, and data in the cache."]
        if not self.real:
            lines.append("# They mean nothing: they were taken on a simulator, which has no cycles.")
        lines.append(f"version = {VERSION}")
        texts = {"core": self.core, "source": self.source, "gaps_from": [GAPS_FROM]}
        lines += [f"{key} = {json.dumps(text, ensure_ascii=False)}" for key, text in texts.items()]
        lines += [f"{key} = {cycles}" for key, cycles in self.general.items()]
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
    short_runs, long_runs = _time(loops, iterations, repeats, settings).T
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
        is_vector = loop.mnemonic.startswith("v")
        if np.isnan(gross):
            costs.refused.append(f"{loop.mnemonic} at {loop.vtype_name}" if is_vector else loop.mnemonic)
        elif loop.mnemonic in _SPECIAL:
            special[loop.mnemonic] = net
        elif is_vector:
            costs.vector.setdefault(loop.mnemonic, {})[loop.vtype_name] = net
        else:
            costs.scalar[loop.mnemonic] = net
    moves = sum(costs.vector[name]["e32m1"] for name in ("vmv.x.s", "vmv.s.x"))
    costs.general = {
        "other_scalar": costs.scalar["add"],
        "vector_to_scalar_stall": round(max(special[ROUND_TRIP] - moves, 0.0), 1),
        "whole_register": round(statistics.fmean(special[name] for name in WHOLE_REGISTERS) / 8, 2),
    }
    return costs


def _time(loops: list[Loop], iterations: tuple[int, int], repeats: int, settings: Settings) -> Array:
    """Return the least cycles of each loop for each number of iterations, or NaN if the core refuses the loop."""
    board, target = settings.board, settings.target
    bodies = {body: number for number, body in enumerate(dict.fromkeys(loop.body for loop in loops))}
    rows = [(bodies[loop.body], loop.vtype_bits) for loop in loops]
    source = render("calibration.S.j2", bodies=list(bodies), rows=rows, iterations=iterations, stride=_STRIDE)
    code = load_object(settings.tools.assemble(source, target.isa))
    start, programs = board.ram_start + HARNESS_BYTES, 2 * len(loops)
    memory = start + len(code.data)
    largest_vlen = target.vlen if target.exact_vlen else 32 * target.vlen  # VLEN ranges from 128 to 32 times that
    timings = memory + _STRIDE * largest_vlen + PAGE  # the loads and stores have the memory in between
    if (ram_bytes := timings + 8 * programs - board.ram_start) > board.ram_size:
        raise Error(f"calibration needs {ram_bytes:,} bytes, but the board {board.name} has {board.ram_size:,}")
    with contextlib.closing(settings.runner.connect(target, board, settings.tools, ram_bytes)) as connection:
        connection.write(start + STUB_BYTES, memoryview(code.at(start))[STUB_BYTES:])
        runs = []
        for _ in range(repeats):
            hart = Hart(start + code.symbols["run_loop"], start + FINISH, stack_top=0, scratch=memory)
            team = Team([hart], slots=0, grid=0, programs=programs, chunk_size=1, timings=timings)
            runs.append(_run(connection, team, loops, settings.timeout))
    least: Array = np.min(runs, axis=0)
    return least


def _run(connection: Connection, team: Team, loops: list[Loop], seconds: float) -> Array:
    """Run every loop once, and return the cycles of its two programs. A loop that is illegal here gets NaN."""
    (hart,), refused = team.harts, []
    while team.next < team.programs:
        try:
            connection.run(team, seconds)
        except TimeoutError:
            raise KernelTimeout(f"calibration did not finish in {seconds:g} s. Raise `timeout`.") from None
        if team.trapped:
            number = hart.first // 2
            if hart.cause != ILLEGAL_INSTRUCTION or loops[number].mnemonic in _SPECIAL:
                raise ToolError(f"timing {loops[number].mnemonic} trapped with mcause {hart.cause}")
            refused.append(number)
            hart.state, team.next = IDLE, 2 * (number + 1)  # go on with the next loop
    counted = np.zeros(team.programs, np.uint64)
    connection.read(team.timings, counted.data.cast("B"))
    timings = counted.astype(np.float64).reshape(-1, 2)
    timings[refused] = np.nan
    return timings
