"""Running the loops, and turning their cycles into a cost table.

Each loop is two programs of a grid, a short run and a long one, whose difference leaves out all the setting up.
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
        lines += [] if self.real else ["# They mean nothing: they were taken on a simulator, which has no cycles."]
        texts = {"core": self.core, "source": self.source, "gaps_from": [GAPS_FROM]}
        lines += [
            f"version = {VERSION}",
            *(f"{key} = {json.dumps(text, ensure_ascii=False)}" for key, text in texts.items()),
        ]
        lines += [f"{key} = {cycles}" for key, cycles in self.general.items()]
        lines += ["", "[scalar]", *(f'"{name}" = {cycles}' for name, cycles in self.scalar.items()), "", "[vector]"]
        for name, row in self.vector.items():
            lines.append(f'"{name}" = {{ {", ".join(f"{vtype} = {cycles}" for vtype, cycles in row.items())} }}')
        return "\n".join(lines) + "\n"


def measure_costs(settings: Settings) -> Costs:
    target, real = settings.target, settings.runner.counts_cycles(settings.board)
    loops = list(loops_for(target))
    passes, repeats = ((2, 52), 3) if real else ((1, 2), 1)
    timings = _time(loops, passes, repeats, settings)
    cycles = (timings[:, 1] - timings[:, 0]) / (passes[1] - passes[0]) / UNROLL
    if not timings[0, 1] > 0:
        advice = "It needs a real board, with kernel.perf_event_paranoid at 1 or less."
        raise Error(f"{settings.board.name} has no cycle counter here." + f" {advice}" * settings.board.linux)
    costs = Costs(
        core=f"{target.name} at VLEN {target.vlen}" if real else "simulator, whose figures mean nothing",
        source=f"tritonrv calibrate, on {settings.board.name} through {settings.runner.version}",
        real=real,
    )
    special = {}
    for loop, gross in zip(loops, cycles.tolist(), strict=True):
        net = round(max(gross - float(cycles[0]), _LEAST_CYCLES), 1)
        if np.isnan(gross):
            costs.refused.append(loop.mnemonic + f" at {loop.vtype_name}" * (loop.mnemonic[0] == "v"))
        elif loop.mnemonic in (EMPTY, ROUND_TRIP, *WHOLE_REGISTERS):
            special[loop.mnemonic] = net
        elif loop.mnemonic[0] == "v":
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


def _time(loops: list[Loop], passes: tuple[int, int], repeats: int, settings: Settings) -> Array:
    """The least cycles of each loop for each number of passes, or NaN if the core refuses it."""
    board, target = settings.board, settings.target
    bodies = {body: number for number, body in enumerate(dict.fromkeys(loop.body for loop in loops))}
    rows = [(bodies[loop.body], loop.vtype_bits) for loop in loops]
    source = render("calibration.S.j2", bodies=list(bodies), rows=rows, passes=passes, stride=_STRIDE)
    code = load_object(settings.tools.assemble(source, target.isa))
    start, programs = board.ram_start + HARNESS_BYTES, 2 * len(loops)
    memory = start + len(code.data)
    timings = memory + _STRIDE * target.vlen * (1 if target.exact_vlen else 32) + PAGE
    if (ram_bytes := timings + 8 * programs - board.ram_start) > board.ram_size:
        raise Error(f"calibration needs {ram_bytes:,} bytes, but the board {board.name} has {board.ram_size:,}")
    with contextlib.closing(settings.runner.connect(target, board, settings.tools, ram_bytes)) as connection:
        connection.write(start + STUB_BYTES, memoryview(code.at(start))[STUB_BYTES:])
        runs = []
        for _ in range(repeats):
            hart = Hart(start + code.symbols["run_loop"], start + FINISH, stack_top=0, scratch=memory)
            runs.append(_run(connection, Team([hart], 0, 0, programs, 1, timings=timings), loops, settings.timeout))
    least: Array = np.min(runs, axis=0)
    return least


def _run(connection: Connection, team: Team, loops: list[Loop], seconds: float) -> Array:
    (hart,), refused = team.harts, []
    while team.next < team.programs:
        try:
            connection.run(team, seconds)
        except TimeoutError:
            raise KernelTimeout(f"calibration did not finish in {seconds:g} s. Raise `timeout`.") from None
        if team.trapped:
            number = hart.first // 2
            if hart.cause != ILLEGAL_INSTRUCTION or loops[number].mnemonic in (EMPTY, ROUND_TRIP, *WHOLE_REGISTERS):
                raise ToolError(f"timing {loops[number].mnemonic} trapped with mcause {hart.cause}")
            refused.append(number)
            hart.state, team.next = IDLE, 2 * number + 2
    counted = np.zeros(team.programs, np.uint64)
    connection.read(team.timings, counted.data.cast("B"))
    timings = counted.astype(np.float64).reshape(-1, 2)
    timings[refused] = np.nan
    return timings
