"""Gives each nest its `Schedule`.

A nest with a dot runs its vectors along the dot's columns, and gets a register tile of the dot's rows. For any other
nest, each axis is proposed as the vector's, with the loop order and the cache blocks that suit it best. The cost model
picks the cheapest, with memory counted, and also sizes a register tile. The rest follows from those choices.

Fusion has left no dependence between two points of a nest, so its loops may come in any order, with two exceptions. The
axis of a reduction or a scan stays innermost, and an atomic must take its elements in row-major order.
"""

from dataclasses import dataclass, replace

from tritonrv.compiler.analysis.demand import find_demand
from tritonrv.compiler.analysis.dependence import IndexedAccess
from tritonrv.compiler.analysis.expressions import Index, Var
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op
from tritonrv.compiler.ir.schedule import Reduction, RegisterTile, Schedule
from tritonrv.compiler.ir.types import F64
from tritonrv.compiler.options import Options
from tritonrv.compiler.schedule import register_tile
from tritonrv.compiler.schedule.flattening import choose_flattened_axes
from tritonrv.compiler.schedule.inner_loops import schedule_inner_loops
from tritonrv.compiler.schedule.locality import improve_locality
from tritonrv.compiler.schedule.nest_analysis import NestAnalysis
from tritonrv.compiler.schedule.reductions import choose_reduction, max_count_for, needs_longest_strip_first
from tritonrv.compiler.schedule.traffic import may_be_contiguous
from tritonrv.machine.cost_model import (
    COUNT_FOR_COMPARING_AXES,
    MAX_COUNT_FOR_UNKNOWN_RUNS,
    MAX_SEGMENT_FIELDS,
    TYPICAL_BITS,
    AccessPattern,
    CostModel,
)
from tritonrv.machine.registers import MAX_LMUL, capacity, next_power_of_two
from tritonrv.machine.target import Target


@dataclass(frozen=True)
class _Proposal:
    """One way to vectorise a nest."""

    strides: LaneStrides  # along the vector axis
    segment_rows: Var | None


def schedule_nests(kernel: Kernel, target: Target, options: Options, costs: CostModel) -> Kernel:
    """Changes the kernel in place."""
    indexer = Indexer(kernel)
    demand: dict[Op, list[Condition]] = {}
    if options.enables("bounds") and options.enables("demand"):
        demand = find_demand(kernel, indexer, Aliasing(kernel, options.overlapping))
    for op in kernel.body.find(ops.Nest):
        needed = demand.get(op, [])
        # What is needed is known by the axis, so a nest that skips some of its work keeps its axes apart.
        flattened = choose_flattened_axes(op, indexer) if options.enables("flatten_axes") and not needed else ()
        schedule = _Planner(NestAnalysis(indexer, op, flattened, needed), target, options, costs).plan()
        masks_as_bounds = options.enables("bounds") and not indexer.mixes_lanes(op)
        skips_unread = any(demand.get(each) for each in op.walk())
        op.schedule = replace(schedule, flattened=flattened, masks_as_bounds=masks_as_bounds, skips_unread=skips_unread)
    schedule_inner_loops(kernel, options.enables("bounds"))
    return kernel


class _Planner:
    def __init__(self, nest: NestAnalysis, target: Target, options: Options, costs: CostModel) -> None:
        self.nest, self.indexer = nest, nest.indexer
        self.target, self.options, self.costs = target, options, costs
        self.variables = list(nest.variables.values())

    def plan(self) -> Schedule:
        nest = self.nest
        if not self.variables:
            return self._scalar("")
        if why_scalar := self._why_scalar():
            return self._scalar(why_scalar)
        if packed_dots := self.indexer.lazy_ops(nest.inputs, ops.PackedDot):
            return self._with_packed_dots(*packed_dots[0])
        if dots := self.indexer.lazy_ops(nest.inputs, ops.Dot):
            # `materialise.py` has kept dots out of the nests of reductions and atomics, so any loop order will do.
            assert all(isinstance(root, ops.Store) for root in nest.roots)
            if self.indexer.is_in_fallback(nest.op):
                return self._scalar("this is a fallback, where a vector dot would cost much code and scratch")
            # Other dots in the nest are right with any schedule, and fast if they are indexed like the first.
            dot, index_of_dot = dots[0]
            rows, columns = index_of_dot[-2].variable, index_of_dot[-1].variable
            if columns and columns in self.variables:
                strides = self._strides(columns, rows)
                return self._vector(strides, dot.tile) if dot.tile else self._with_outer_products(strides, rows)
        if isinstance(first := nest.roots[0], ops.Reduce) and first.tile:
            return self._with_inner_products(first.tile)

        if isinstance(nest.roots[0], ops.Atomic):
            return self._vector(self._strides(self.variables[-1]))
        if len(self.variables) == 1:
            return self._complete(self._propose(self.variables[0]))
        last_axis_first = self.variables[::-1]  # so that it wins a tie
        priced = [self._with_best_locality(self._propose(lane)) for lane in last_axis_first]
        schedule, _ = min(priced, key=lambda each: each[1])
        return schedule

    def _complete(self, proposal: _Proposal) -> Schedule:
        strides = proposal.strides
        if self.options.enables("outer_products") and (rows := register_tile.outer_product_rows(self.nest, strides)):
            return self._with_outer_products(strides, rows)
        return self._with_segments(strides, proposal.segment_rows) if proposal.segment_rows else self._vector(strides)

    def _with_best_locality(self, proposal: _Proposal) -> tuple[Schedule, float]:
        """The proposal's schedule, and its modelled cycles."""
        schedule, cycles_an_element = self._complete(proposal), self._cost_of_an_element(proposal)
        if not self.options.enables("locality"):
            return schedule, cycles_an_element
        return improve_locality(self.nest, schedule, cycles_an_element, self.costs)

    def _scalar(self, why: str) -> Schedule:
        reduction = choose_reduction(self.nest, None, self.target.vlen)
        return Schedule(self._loop_order(), reduction=reduction, why_scalar=why)

    def _why_scalar(self) -> str:
        root = self.nest.roots[0]
        if not self.target.fp64_vectors and self._computes_in_fp64():
            return f"{self.target.name} has no fp64 vectors"
        if not isinstance(root, ops.Atomic):
            return ""
        if root.shared:
            return "RVV has no atomic instructions, and other harts may be running"
        stride = self.indexer.address(root, self.nest.index).coefficient(self.variables[-1])
        return "" if stride else "the lanes of this atomic may collide"

    def _computes_in_fp64(self) -> bool:
        """Whether a tile is in fp64, or a scalar in a combiner or a `map`, as those run on whole vectors."""
        tiles = [value for value, _ in self.indexer.reach(self.nest.inputs) if value.shape]
        with_regions = [*self.nest.roots, *(op for tile in tiles if (op := tile.defined_by(ops.Map)))]
        in_regions = [value for op in with_regions for value in op.defined_inside()]
        return any(value.dtype is F64 for value in tiles + in_regions)

    def _strides(self, lane: Var, rows: Var | None = None) -> LaneStrides:
        strips_may_end_early = not (lane is self.nest.combined and needs_longest_strip_first(self.nest))
        with_runs = strips_may_end_early and self.options.enables("runs")
        return self.nest.strides(lane, rows, with_runs, self.options.enables("bounds"))

    def _propose(self, lane: Var) -> _Proposal:
        strides = self._strides(lane)
        if not self.options.enables("segments"):
            return _Proposal(strides, None)
        return _Proposal(strides, register_tile.segment_rows(self.nest, strides, self.options.enables("bounds")))

    def _cost_of_an_element(self, proposal: _Proposal) -> float:
        """A rough price, good for comparing axes: all elements count as 32 bits, and all lazy loops as one deep."""
        nest, costs, strides = self.nest, self.costs, proposal.strides
        length = min(strides.longest_strip, capacity(COUNT_FOR_COMPARING_AXES, self.target.vlen))
        count = costs.count_for(length)
        strip_cost = costs.strip_overhead(runs=len(strides.runs))
        for access in nest.addresses:
            depth = 1 if not access.writes and self.indexer.iterations_around(access.op.result) else 0
            strip_cost += costs.in_inner_loops(self._cost_of_access(access, proposal, count), depth)
        tiles = [value for value, _ in self.indexer.reach(nest.inputs) if value.shape]
        float_ops = sum(tile.dtype.is_float and isinstance(tile.op, ops.Elementwise) for tile in tiles)
        strip_cost += (float_ops + len(nest.roots)) * costs.arithmetic(count)
        if strides.lane is not nest.combined:
            return strip_cost / length
        if isinstance(nest.roots[0], ops.Scan):
            return (strip_cost + costs.scan_across_lanes(length)) / length
        return strip_cost / length + costs.end_of_row_reduction() / strides.lane.extent

    def _cost_of_access(self, access: IndexedAccess, proposal: _Proposal, count: int) -> float:
        address = self.nest.addresses[access]
        stride = proposal.strides.of(address)
        interleaved_strides = {length * access.size: length for length in range(2, MAX_LMUL + 1)}
        if stride is None:
            pattern = AccessPattern.INDEXED
        elif stride.constant in (0, access.size):
            pattern = AccessPattern.CONTIGUOUS if stride.constant else AccessPattern.UNIFORM
        elif access.writes and proposal.segment_rows:
            fields = min(proposal.segment_rows.extent, MAX_SEGMENT_FIELDS)
            return self.costs.segment_store(fields, TYPICAL_BITS, count) / fields
        elif stride.constant in interleaved_strides and self.options.enables("interleaving"):
            return self.costs.field_of_records(interleaved_strides[stride.constant], access.writes, count)
        elif stride.constant is None and may_be_contiguous(access, address, proposal.strides.lane):
            pattern = AccessPattern.PERHAPS_CONTIGUOUS
        else:
            pattern = AccessPattern.STRIDED
        return self.costs.access(pattern, access.writes, count=count)

    def _with_outer_products(self, strides: LaneStrides, rows: Var | None) -> Schedule:
        tile = register_tile.choose_register_tile(self.nest, rows, strides.longest_strip, self.costs)
        return self._vector(strides, tile)

    def _with_packed_dots(self, dot: ops.PackedDot, index: Index) -> Schedule:
        """With a matrix instruction, the whole tile is held in registers unless a microkernel says otherwise."""
        rows, lanes = (position.variable for position in index)
        assert lanes
        strides = self.nest.strides(lanes, rows, with_runs=False, masks_as_bounds=False)
        if dot.tile:
            return self._vector(strides, dot.tile)
        if not dot.instruction.is_matrix:
            return self._with_outer_products(strides, rows)
        axis, heights = (self.nest.axis_of(rows), (rows.extent, 1)) if rows else (None, (1,))
        return self._vector(strides, RegisterTile(axis, heights, next_power_of_two(self.costs.count_for(lanes.extent))))

    def _with_inner_products(self, tile: RegisterTile) -> Schedule:
        assert self.nest.combined
        rows = None if tile.axis is None else self.nest.variables[tile.axis]
        schedule = self._vector(self._strides(self.nest.combined, rows), tile)
        return replace(schedule, reduction=Reduction("inner_products"))

    def _with_segments(self, strides: LaneStrides, rows: Var) -> Schedule:
        tile, store = register_tile.segment_tile(self.nest, rows), self.nest.roots[0]
        assert isinstance(store, ops.Store)
        max_count = register_tile.max_count_of_segments(tile.heights[0], 8 * store.dtype.size)
        schedule = self._vector(strides, tile)
        return replace(schedule, max_count=min(schedule.max_count, max_count))

    def _vector(self, strides: LaneStrides, tile: RegisterTile | None = None) -> Schedule:
        nest, vlen = self.nest, self.target.vlen
        vector_axis, rows_axis = nest.axis_of(strides.lane), tile.axis if tile else None
        schedule = Schedule(
            self._loop_order(rows_axis, vector_axis),
            vector_axis=vector_axis,
            register_tile=tile,
            reduction=choose_reduction(nest, strides, vlen),
            ends_strips_at_runs=bool(strides.runs),
            stride_test="before_loop" if rows_axis is None and nest.unknown_strides(strides) else "at_access",
        )
        if schedule.reduction and (max_count := max_count_for(schedule.reduction, nest, vlen)):
            return replace(schedule, max_count=max_count)
        if not all(isinstance(run.divisor, int) for run in strides.runs.values()):
            return replace(schedule, max_count=MAX_COUNT_FOR_UNKNOWN_RUNS)
        return schedule

    def _loop_order(self, rows_axis: int | None = None, vector_axis: int | None = None) -> tuple[int, ...]:
        """The innermost loops are the register tile's, the vector's and the combined one. The rest keep their order."""
        special = dict.fromkeys([rows_axis, vector_axis, self.nest.op.combined_axis])  # the last two may be the same
        innermost = [axis for axis in special if axis is not None]
        return (*(axis for axis in self.nest.variables if axis not in innermost), *innermost)
