"""A nest with its schedule put in terms of loop variables and strides, as the code that writes its loops needs it."""

from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.codegen.scope import Context
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import Lanes
from tritonrv.compiler.schedule.nest_analysis import NestAnalysis


class ScheduledNest(NestAnalysis):
    def __init__(self, context: Context, op: ops.Nest) -> None:
        assert op.schedule
        self.schedule = schedule = op.schedule
        needed = context.demand.get(op, []) if schedule.skips_unread else []
        super().__init__(context.indexer, op, schedule.flattened, needed)
        tile = schedule.register_tile
        self.row_variable = None if tile is None or tile.axis is None else self.variables[tile.axis]
        self.lane = None if schedule.vector_axis is None else self.variables[schedule.vector_axis]
        # The loops over the results, outermost first. The loop that reduces or scans lies inside them.
        self.loops = [var for axis in schedule.loop_order if (var := self.variables[axis]) is not self.combined]
        self.lane_strides: LaneStrides | None = None
        self.versioned_strides: dict[Expr, int] = {}
        if self.lane:
            with_runs = schedule.ends_strips_at_runs
            self.lane_strides = self.strides(self.lane, self.row_variable, with_runs, schedule.masks_as_bounds)
            if schedule.stride_test == "before_loop":
                self.versioned_strides = self.unknown_strides(self.lane_strides)

    def new_lanes(self, count: int | None = None) -> Lanes:
        """The vector length for one strip-mined loop. Without a `count`, LMUL selection will choose it."""
        assert self.lane_strides
        longest_strip = self.lane_strides.longest_strip
        if self.schedule.cache_block:
            longest_strip = min(longest_strip, self.schedule.cache_block)
        return Lanes(longest_strip, count or self.schedule.max_count, count or 0)
