"""Gives each nest its `Schedule`.

A nest with a dot runs its vectors along the dot's columns, and gets a register tile of the dot's rows. For any other
nest, one schedule is proposed for each axis that could be the vector's, and the cost model picks the cheapest.

Every order of a nest's loops is legal, since fusion has left no dependence between two points of a nest. The exception
is an atomic, whose elements must be taken in row-major order.
"""

from dataclasses import dataclass, replace

from tritonrv.compiler.analysis.demand import find_demand
from tritonrv.compiler.analysis.dependence import IndexedAccess
from tritonrv.compiler.analysis.expressions import Var
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op
from tritonrv.compiler.ir.schedule import RegisterTile, Schedule
from tritonrv.compiler.ir.types import F64
from tritonrv.compiler.options import Options
from tritonrv.compiler.schedule import register_tile
from tritonrv.compiler.schedule.flattening import choose_flattened_axes
from tritonrv.compiler.schedule.nest_analysis import NestAnalysis
from tritonrv.compiler.schedule.reductions import choose_reduction, max_count_for, needs_longest_strip_first
from tritonrv.compiler.schedule.unrolling import choose_unrolling
from tritonrv.machine.cost_model import TYPICAL_BITS, AccessPattern, CostModel
from tritonrv.machine.registers import capacity, count_at_lmul
from tritonrv.machine.target import Target

# A run of unknown length may be short, and a long register group costs the same however few of its lanes are used.
MAX_COUNT_FOR_UNKNOWN_RUNS = count_at_lmul(TYPICAL_BITS, 4)
# Axes are compared at no more than this length, beyond which a longer strip gains little.
COUNT_FOR_COMPARING_AXES = count_at_lmul(TYPICAL_BITS, 2)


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
        skips_unread = any(demand.get(each) for each in op.walk())
        op.schedule = replace(
            schedule, flattened=flattened, masks_as_bounds=options.enables("bounds"), skips_unread=skips_unread
        )
    choose_unrolling(kernel)
    return kernel


class _Planner:
    def __init__(self, nest: NestAnalysis, target: Target, options: Options, costs: CostModel) -> None:
        self.nest, self.indexer = nest, nest.indexer
        self.target, self.options, self.costs = target, options, costs
        self.variables = list(nest.variables.values())

    def plan(self) -> Schedule:
        nest = self.nest
        dots = self.indexer.lazy_ops(nest.inputs, ops.Dot)
        why_scalar = self._why_scalar() if self.variables else ""
        if why_scalar or not self.variables or (dots and self.indexer.is_in_fallback(nest.roots[0])):
            reduction = choose_reduction(nest, None, self.target.vlen)
            return Schedule(self._loop_order(), reduction=reduction, why_scalar=why_scalar)
        if dots:
            _, (*_, row, column) = dots[0]
            if column.variable and column.variable in self.variables:
                return self._with_outer_products(self._strides(column.variable, row.variable), row.variable)

        lanes = self.variables[-1:] if isinstance(nest.roots[0], ops.Atomic) else self.variables[::-1]
        proposals = [self._propose(lane) for lane in lanes]
        best = min(proposals, key=self._cost_of_an_element) if len(proposals) > 1 else proposals[0]
        if self.options.enables("outer_products") and (rows := register_tile.outer_product_rows(nest, best.strides)):
            return self._with_outer_products(best.strides, rows)
        return self._with_segments(best.strides, best.segment_rows) if best.segment_rows else self._vector(best.strides)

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
        nest, costs, strides = self.nest, self.costs, proposal.strides
        length = min(strides.longest_strip, capacity(COUNT_FOR_COMPARING_AXES, self.target.vlen))
        count = costs.count_for(length)
        strip = costs.strip_overhead(runs=len(strides.runs))
        for access in nest.addresses:
            is_in_lazy_loop = not access.writes and self.indexer.iterations_around(access.op.result)
            strip += costs.in_inner_loops(self._cost_of_access(access, proposal, count), 1 if is_in_lazy_loop else 0)
        tiles = [value for value, _ in self.indexer.reach(nest.inputs) if value.shape]
        float_ops = sum(tile.dtype.is_float and isinstance(tile.op, ops.Elementwise) for tile in tiles)
        strip += (float_ops + len(nest.roots)) * costs.arithmetic(count)
        if strides.lane is not nest.combined:
            return strip / length
        if isinstance(nest.roots[0], ops.Scan):
            return (strip + costs.scan_across_lanes(length)) / length
        return strip / length + costs.end_of_row_reduction() / strides.lane.extent

    def _cost_of_access(self, access: IndexedAccess, proposal: _Proposal, count: int) -> float:
        stride = proposal.strides.of(self.nest.addresses[access])
        if stride is None:
            pattern = AccessPattern.INDEXED
        elif stride.constant in (0, access.size):
            pattern = AccessPattern.CONTIGUOUS if stride.constant else AccessPattern.UNIFORM
        elif access.writes and proposal.segment_rows:
            fields = min(proposal.segment_rows.extent, register_tile.MAX_FIELDS)
            return self.costs.segment_store(fields, TYPICAL_BITS, count) / fields
        elif stride.constant is None and proposal.strides.lane in self.nest.index[-1].variables:
            pattern = AccessPattern.PERHAPS_CONTIGUOUS
        else:
            pattern = AccessPattern.STRIDED
        return self.costs.access(pattern, access.writes, count=count)

    def _with_outer_products(self, strides: LaneStrides, rows: Var | None) -> Schedule:
        tile = register_tile.choose_register_tile(self.nest, rows, strides.longest_strip, self.costs)
        return self._vector(strides, tile)

    def _with_segments(self, strides: LaneStrides, rows: Var) -> Schedule:
        tile, store = register_tile.segment_tile(self.nest, rows), self.nest.roots[0]
        assert isinstance(store, ops.Store)
        max_count = register_tile.max_count_of_segments(tile.rows[0], 8 * store.dtype.size)
        return replace(self._vector(strides, tile), max_count=max_count)

    def _vector(self, strides: LaneStrides, tile: RegisterTile | None = None) -> Schedule:
        nest, vlen = self.nest, self.target.vlen
        vector_axis, rows_axis = nest.axis_of(strides.lane), tile.axis if tile else None
        schedule = Schedule(
            self._loop_order(rows_axis, vector_axis),
            vector_axis=vector_axis,
            register_tile=tile,
            reduction=choose_reduction(nest, strides, vlen),
            ends_strips_at_runs=bool(strides.runs),
            versions_strides=rows_axis is None and bool(nest.unknown_strides(strides)),
        )
        if schedule.reduction and (max_count := max_count_for(schedule.reduction, nest, vlen)):
            return replace(schedule, max_count=max_count)
        if not all(isinstance(run.divisor, int) for run in strides.runs.values()):
            return replace(schedule, max_count=MAX_COUNT_FOR_UNKNOWN_RUNS)
        return schedule

    def _loop_order(self, rows_axis: int | None = None, vector_axis: int | None = None) -> tuple[int, ...]:
        """The innermost loops are the register tile's, the vector's and the combined one. The rest keep their order."""
        special = dict.fromkeys([rows_axis, vector_axis, self.nest.op.combined_axis])
        innermost = [axis for axis in special if axis is not None]
        return (*(axis for axis in self.nest.variables if axis not in innermost), *innermost)
