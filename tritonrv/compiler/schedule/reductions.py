"""Chooses how a nest reduces or scans. `ir/schedule.py` describes the methods."""

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.schedule import Reduction
from tritonrv.compiler.ir.types import F16, F32
from tritonrv.compiler.schedule.nest_analysis import NestAnalysis
from tritonrv.machine.cost_model import MAX_INSTRUCTIONS_TO_PEEL, SHORT_ROW_REGISTERS, STRIPS_TO_REPAY_A_TREE
from tritonrv.machine.registers import BITS_PER_COUNT, COUNTS, count_at_lmul

# A lane adds about this many floats one after another, at most. `codegen/loops/summation.py` says why.
CONSECUTIVE_TERMS = 128
SHORTEST_TREE_COUNT = 2  # One register of 32-bit elements. A shorter vector would be no cheaper to slide.


def needs_longest_strip_first(nest: NestAnalysis) -> bool:
    """Whether the nest would use the method "tree" along its lanes, where the first strip says which lanes are used."""
    first = nest.roots[0]
    return isinstance(first, ops.Reduce) and not plain_combiner(first)


def choose_reduction(nest: NestAnalysis, strides: LaneStrides | None, vlen: int) -> Reduction | None:
    """`strides` are those along the vector axis, if there is one."""
    if nest.combined is None:
        return None
    row_length = nest.combined.extent
    reductions = [root for root in nest.roots if isinstance(root, ops.Reduce)]
    sums = [reduction for reduction in reductions if plain_combiner(reduction) == "fadd"]
    # `numerics` leaves a sum in fp16 only if it is at most 16 full strips long. Scalar code and runs need fp32.
    has_long_strips = strides is not None and not strides.runs
    widens_fp16 = not has_long_strips and any(each.result.dtype is F16 for each in sums)

    if strides is None or strides.lane is not nest.combined:
        block = CONSECUTIVE_TERMS if sums and row_length > CONSECUTIVE_TERMS else None
        return Reduction("sequential", block, widens_fp16=widens_fp16)
    if not reductions:
        return Reduction("log_steps")
    if needs_longest_strip_first(nest):
        return Reduction("tree")

    total_bits = max([F32.bits if widens_fp16 else 0, *(each.result.dtype.bits for each in reductions)])
    short_row = SHORT_ROW_REGISTERS * vlen // total_bits
    peels = has_long_strips and len(reductions) == len(nest.roots) and _has_small_body(nest)
    if row_length <= short_row and not (peels and row_length == short_row and _is_never_cut_short(nest)):
        return Reduction("each_strip", widens_fp16=widens_fp16)
    # LMUL is not known yet, but is seldom under 2. So a strip is taken to be as long as a short row.
    block = CONSECUTIVE_TERMS * min(strides.longest_strip, short_row)
    is_long_sum = bool(sums) and row_length > block
    return Reduction("partial_totals", block if is_long_sum else None, peels_first_strip=peels, widens_fp16=widens_fp16)


def max_count_for(reduction: Reduction, nest: NestAnalysis, vlen: int) -> int | None:
    """The limit on the vector's length that a method has of its own."""
    assert nest.combined
    if reduction.method == "tree":
        lanes = nest.combined.extent // STRIPS_TO_REPAY_A_TREE
        return min(max(lanes * BITS_PER_COUNT // vlen, SHORTEST_TREE_COUNT), max(COUNTS))
    if reduction.method == "log_steps":  # the work for each element grows with the logarithm of the strip's length
        return count_at_lmul(max(result.dtype.bits for result in nest.roots[0].results), lmul=1)
    return None


def _is_never_cut_short(nest: NestAnalysis) -> bool:
    """Whether every row has its full length. If that fills a register group, it is cheaper to halve than to reduce."""
    assert nest.combined
    is_masked = any(nest.combined in guard.expr.variables for guard in nest.indexer.guards_under(nest.inputs))
    return not is_masked and not nest.combined.symbol


def _has_small_body(nest: NestAnalysis) -> bool:
    body = [value.op for value, _ in nest.indexer.reach(nest.inputs) if value.shape and value.op]
    work = [op for op in body if op.results[0].dtype.is_float or isinstance(op, ops.Load)]
    return len(work) <= MAX_INSTRUCTIONS_TO_PEEL and not any(op.regions for op in body)
