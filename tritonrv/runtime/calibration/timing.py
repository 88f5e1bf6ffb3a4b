"""Running loops on a board, and reading their cycles.

Each loop runs as two programs of a grid, with few iterations and with many. The difference between their cycles leaves
out all the setting up.
"""

import contextlib

import numpy as np

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.errors import Error, KernelTimeout, ToolError
from tritonrv.image.harness import HARNESS_BYTES, render
from tritonrv.image.loader import FINISH, STUB_BYTES, load_object
from tritonrv.machine.board import PAGE
from tritonrv.runners.base import Connection
from tritonrv.runners.team import IDLE, ILLEGAL_INSTRUCTION, Hart, Team
from tritonrv.runtime.calibration.loops import SPECIAL, Loop
from tritonrv.runtime.settings import Settings

_STRIDE = 16  # bytes, so that the strided accesses of any VLEN stay in a first-level cache


def time_loops(
    loops: list[Loop], iterations: tuple[int, int], repeats: int, settings: Settings, data_bytes: int = 0
) -> Array:
    """Return the least cycles of each loop for each number of iterations, or NaN if the core refuses the loop.

    The loops' memory starts on a page, and has room for one strided access, or for `data_bytes` if that is more.
    """
    board, target = settings.board, settings.target
    bodies = {body: number for number, body in enumerate(dict.fromkeys(loop.body for loop in loops))}
    rows = [(bodies[loop.body], loop.vtype_bits) for loop in loops]
    source = render("calibration.S.j2", bodies=list(bodies), rows=rows, iterations=iterations, stride=_STRIDE)
    code = load_object(settings.tools.assemble(source, target.isa))
    start, programs = board.ram_start + HARNESS_BYTES, 2 * len(loops)
    memory = (start + len(code.data) + PAGE - 1) // PAGE * PAGE
    largest_vlen = target.vlen if target.exact_vlen else 32 * target.vlen  # VLEN ranges from 128 to 32 times that
    timings = memory + max(_STRIDE * largest_vlen, data_bytes) + PAGE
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
            if hart.cause != ILLEGAL_INSTRUCTION or loops[number].mnemonic in SPECIAL:
                raise ToolError(f"timing {loops[number].mnemonic} trapped with mcause {hart.cause}")
            refused.append(number)
            hart.state, team.next = IDLE, 2 * (number + 1)  # go on with the next loop
    counted = np.zeros(team.programs, np.uint64)
    connection.read(team.timings, counted.data.cast("B"))
    timings = counted.astype(np.float64).reshape(-1, 2)
    timings[refused] = np.nan
    return timings
