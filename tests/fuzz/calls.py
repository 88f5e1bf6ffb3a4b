"""Calls a kernel as firmware does: compiled as for `tritonrv export`, or in ranges of programs.

It can also give a matrix product a plan that was made for other sizes. A device has no options for any of that, so
these context managers patch the runtime. They work round any launch.
"""

import random
import struct
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

from tritonrv.compiler.contraction.planning.planner import Sizes
from tritonrv.compiler.ir import interpreter
from tritonrv.machine.dot_instructions import DOT_INSTRUCTIONS_BY_NAME
from tritonrv.machine.product_costs import ProductCosts
from tritonrv.runners.team import Team
from tritonrv.runtime import job
from tritonrv.runtime import program as compiling
from tritonrv.runtime.execution import Execution
from tritonrv.runtime.program import compile_program

FIRST_PROGRAM_OFFSET = 16  # of `first` in `struct team`, which templates/harts.h.j2 declares


@contextmanager
def called_like_firmware(exported=False, ranges=None, plan_seed=None):
    with ExitStack() as patches:
        if exported:
            patches.enter_context(mock.patch.object(job, "compile_for_launch", _compile_for_export))
        if plan_seed is not None:
            patches.enter_context(mock.patch.object(compiling, "_plan_product", partial(_any_plan, plan_seed)))
        if ranges:
            patches.enter_context(_in_ranges(ranges))
        yield


def _any_plan(seed, forecast, arguments, grid, target):
    """Return one of the plans that were proposed for other sizes, in place of the best for these. All must be right.

    A dot or a matrix instruction is taken wherever one is proposed.
    """
    rng = random.Random(seed)
    sizes = Sizes(*(rng.choice([1, 3, 9, 40, 200, 2000]) for _ in range(3)))
    plans = [plan for plan, _ in forecast.planner.proposals(sizes, ProductCosts(target))]
    names = sorted({plan.microkernel for plan in plans})
    microkernel = rng.choice([name for name in names if name in DOT_INSTRUCTIONS_BY_NAME] or names)
    plan = rng.choice([plan for plan in plans if plan.microkernel == microkernel])
    return (replace(plan, joins_tiles=rng.random() < 0.9),)


def _compile_for_export(program, options, target, tools, arguments, grid):
    """The caller may have several harts and checks nothing. As with `--overlap`, no pointers are known to be equal."""
    options = replace(options, concurrent=True, host_checks=False, identical=())
    return options, compile_program(program, options, target, tools)


@dataclass
class _TeamForRange(Team):
    first: int = 0

    def pack(self):
        data = bytearray(super().pack())
        struct.pack_into("<Q", data, FIRST_PROGRAM_OFFSET, self.first)
        return bytes(data)


@contextmanager
def _in_ranges(ranges):
    """Run only the programs from `first` to `last - 1`, for each such pair in turn, with the same scratch.

    The interpreter behind `check=True` follows suit.
    """
    run_to_end, interpret = Execution._run_to_end, interpreter.interpret

    def run_each(execution, connection, team, quiet):
        for first, last in ranges:
            last = min(last, team.programs)  # To explain a fault, the runtime runs ever shorter prefixes of the grid.
            part = _TeamForRange(team.harts, team.slots, team.grid, last, team.chunk_size, first=first)
            if failure := run_to_end(execution, connection, part, quiet):
                return failure
        return None

    def interpret_each(*arguments, programs=None, **options):
        chosen = [number for number in programs_in(ranges) if programs is None or number in programs]
        interpret(*arguments, programs=chosen, **options)

    with (
        mock.patch.object(Execution, "_run_to_end", run_each),
        mock.patch.object(interpreter, "interpret", interpret_each),
    ):
        yield


def programs_in(ranges):
    return [number for first, last in ranges for number in range(first, last)]
