"""Orders a nest's outer loops, and cuts its vector axis into blocks, so that it fetches fewer cache lines twice.

A transpose reads along rows and writes down columns. Four rows at a time fill only a quarter of each line that they
write, and a long row touches so many lines that the first is gone before the next four rows come to it:

    for rows in fours: for strip in the row    ->    for block of 64 columns: for rows in fours: for strip in the block

Each order and each block length is priced with the traffic that the cost model expects of it. All are legal, by the
rule that `loops.py` gives.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from tritonrv.compiler.analysis.expressions import variables_of
from tritonrv.compiler.ir.schedule import Schedule
from tritonrv.compiler.schedule.nest_analysis import NestAnalysis
from tritonrv.compiler.schedule.traffic import Loop, assumed_length, streams_of
from tritonrv.machine.cost_model import COUNT_FOR_COMPARING_AXES, CostModel
from tritonrv.machine.registers import capacity

MAX_LOOPS_TO_PERMUTE = 4  # Only the innermost few of the outer loops are permuted, so that the search stays small.
BLOCK_LENGTHS_IN_STRIPS = (8, 4, 2, 1)


def improve_locality(
    nest: NestAnalysis, schedule: Schedule, cycles_an_element: float, costs: CostModel
) -> tuple[Schedule, float]:
    """The best variant of a vector schedule, and its modelled cycles with memory counted.

    `cycles_an_element` is the price of the instructions alone, which the variants share apart from their loops.
    """
    as_given = cost_with_memory(nest, schedule, cycles_an_element, costs)
    variants = [
        (each, cost_with_memory(nest, each, cycles_an_element, costs)) for each in _variants(nest, schedule, costs)
    ]
    best, cost = min(variants, key=lambda variant: variant[1], default=(schedule, as_given))
    return (best, cost) if costs.is_worth_reordering(as_given, cost) else (schedule, as_given)


def cost_with_memory(nest: NestAnalysis, schedule: Schedule, cycles_an_element: float, costs: CostModel) -> float:
    elements = math.prod(map(assumed_length, nest.variables.values()))
    issue_cycles = cycles_an_element * elements
    # The vector loop starts anew for each block of each group of rows. A block of a single strip needs no such loop.
    if schedule.cache_block and schedule.cache_block > _strip_length(schedule, costs):
        rows_at_once = schedule.register_tile.heights[0] if schedule.register_tile else 1
        issue_cycles += costs.loop_starts(elements / rows_at_once / schedule.cache_block)
    loops = loops_of(nest, schedule, costs)
    return costs.with_memory(issue_cycles, [loop.trip_count for loop in loops], streams_of(nest.addresses, loops))


def loops_of(nest: NestAnalysis, schedule: Schedule, costs: CostModel) -> list[Loop]:
    """The loops in the order in which the schedule touches memory, down to single elements."""
    assert schedule.vector_axis is not None
    tile, lane = schedule.register_tile, nest.variables[schedule.vector_axis]
    covered = min(schedule.cache_block or assumed_length(lane), assumed_length(lane))
    strip = min(_strip_length(schedule, costs), covered)
    loops = [Loop(lane, math.ceil(assumed_length(lane) / covered), covered)]
    within_iteration = []
    for axis in schedule.loop_order:
        var = nest.variables[axis]
        length = covered if var is lane else assumed_length(var)
        at_once = strip if var is lane else tile.heights[0] if tile and axis == tile.axis else 1
        loops.append(Loop(var, math.ceil(length / at_once), at_once))
        within_iteration.append(Loop(var, at_once))
    if tile and tile.segments:
        within_iteration.reverse()  # each lane stores all its rows before the next lane stores any
    # The loop of a dot, and a lazy loop, lie inside the nest's own.
    inner = variables_of(nest.addresses.values()).difference(nest.variables.values())
    loops += [Loop(var, assumed_length(var)) for var in sorted(inner)]
    return [loop for loop in loops + within_iteration if loop.trip_count > 1]


def _strip_length(schedule: Schedule, costs: CostModel) -> int:
    """LMUL is not known yet, unless a register tile has fixed it."""
    fixed = schedule.register_tile.count if schedule.register_tile else None
    return capacity(fixed or min(schedule.max_count, COUNT_FOR_COMPARING_AXES), costs.vlen)


def _variants(nest: NestAnalysis, schedule: Schedule, costs: CostModel) -> Iterator[Schedule]:
    assert schedule.vector_axis is not None
    tile, lane = schedule.register_tile, nest.variables[schedule.vector_axis]
    first_fixed = schedule.loop_order.index(tile.axis if tile and tile.axis is not None else schedule.vector_axis)
    first_permuted = max(first_fixed - MAX_LOOPS_TO_PERMUTE, 0)
    outermost, innermost = schedule.loop_order[:first_permuted], schedule.loop_order[first_fixed:]

    blocks: list[int | None] = [None]
    if lane is not nest.combined and schedule.loop_order[0] != schedule.vector_axis:
        lengths = [strips * _strip_length(schedule, costs) for strips in BLOCK_LENGTHS_IN_STRIPS]
        blocks += [length for length in lengths if length < assumed_length(lane)]
    for order in itertools.permutations(schedule.loop_order[first_permuted:first_fixed]):
        for block in blocks:
            variant = replace(schedule, loop_order=(*outermost, *order, *innermost), cache_block=block)
            if variant != schedule:
                yield variant
