"""Chooses whether a nest takes several rows at once, and how many.

A dot is computed as outer products: one vector of the right operand meets one scalar of the left for each row. So the
more rows have their sums in registers, the more often each loaded vector is used. A lazy loop that works like a dot,
such as a direct convolution, gains in the same way. So does a transposing store, whose rows can go out as segments.
"""

from collections.abc import Sequence

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Var, variables_of
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.schedule import RegisterTile
from tritonrv.compiler.schedule.nest_analysis import NestAnalysis
from tritonrv.machine.cost_model import MAX_SEGMENT_FIELDS, CostModel, OuterProducts
from tritonrv.machine.registers import COUNTS, MAX_LMUL, REGISTERS, count_at_lmul, group, previous_power_of_two

# Each row of a dot needs a scalar register for its address in the left operand, and each of the eight unrolled steps
# one for its address in the right. With the loops' counters and bounds, more rows than this would spill.
MAX_ROWS = 11
# A load's immediate offset spans 4096 bytes. So rows that are a small constant apart share an address, four or more to
# each, and their number is limited by the registers for their scalars.
LARGEST_SHARED_STRIDE = 1024
MAX_ROWS_THAT_SHARE_ADDRESSES = 16
ROWS_AFTER_A_TALL_BLOCK = 4
SPARE_GROUPS = 2  # for the masks and products of a loop that is not a dot


def outer_product_rows(nest: NestAnalysis, strides: LaneStrides) -> Var | None:
    """The variable whose rows all load the same vectors in a lazy loop, as the rows of a dot do."""
    indexer = nest.indexer
    if not all(isinstance(root, ops.Store) for root in nest.roots):
        return None
    iterations = {indexer.iteration(loop) for loop, _ in indexer.lazy_ops(nest.inputs, ops.For)}
    vector_indices = [
        index
        for load, index in indexer.lazy_ops(nest.inputs, ops.Load)
        if iterations & indexer.iterations_around(load.result) and strides.lane in variables_of(index)
    ]
    if not vector_indices:
        return None
    unsuitable = _variables_of_runs(strides).union(*map(variables_of, vector_indices))
    return next((var for var in reversed(nest.variables.values()) if var not in unsuitable), None)


def choose_register_tile(nest: NestAnalysis, rows: Var | None, columns: int, costs: CostModel) -> RegisterTile:
    """The cheapest vector length and number of rows, among those whose totals fit in the registers."""
    indexer = nest.indexer
    dots = [dot for dot, _ in indexer.lazy_ops(nest.inputs, ops.Dot)]
    tiles = [value for value, _ in indexer.reach(nest.inputs) if value.shape]
    in_vectors = [tile for tile in tiles if tile.dtype.is_float or tile.defined_by(ops.AnyDot, ops.Control)]
    widest = _widest(in_vectors)
    total_bits = dots[0].result.dtype.bits if dots else _widest(_in_innermost_loops(nest, in_vectors) or in_vectors)
    operand_bits = dots[0].right.dtype.bits if dots else total_bits
    work = OuterProducts(rows.extent if rows else 1, columns, operand_bits, total_bits, is_dot=bool(dots))
    totals = [total_bits if dots else max(_widest([total]), total_bits) for total in _totals(nest, dots)]
    count, height = cheapest_tile(work, costs, widest, totals, _max_rows(nest, dots, rows))
    if rows is None:
        return RegisterTile(None, (1,), count)
    return RegisterTile(nest.axis_of(rows), _block_heights(height, rows), count)


def cheapest_tile(
    work: OuterProducts, costs: CostModel, widest_bits: int = 0, totals: Sequence[int] = (), max_rows: int = MAX_ROWS
) -> tuple[int, int]:
    """The count and the height. `widest_bits` is given if the nest has vectors of wider elements than its totals.

    If a row holds several totals, `totals` has the bits of each one's elements.
    """
    longest = count_at_lmul(max(widest_bits, work.total_bits), MAX_LMUL)
    choices = []
    for count in [count for count in COUNTS if count <= longest]:
        registers_for_rows = REGISTERS - _spare_registers(work, count)
        rows_that_fit = registers_for_rows // sum(group(bits, count) for bits in totals or [work.total_bits])
        for height in range(1, max(min(rows_that_fit, max_rows, work.rows), 1) + 1):
            # Of equal costs, the shortest vector wins, then a height that leaves no rows over, then the tallest.
            preference = costs.register_tile(work, count, height), count, work.rows % height > 0, -height
            choices.append((preference, count, height))
    _, count, height = min(choices)
    return count, height


def _max_rows(nest: NestAnalysis, dots: list[ops.Dot], rows: Var | None) -> int:
    """How many rows the scalar registers suffice for, by the addresses that the loop along K needs."""
    if not dots or rows is None:
        return MAX_ROWS
    depths = {nest.indexer.depth(dot) for dot in dots}
    strides = [address.coefficient(rows) for address in nest.addresses.values() if depths & address.variables]
    share_addresses = all(stride is not None and abs(stride) <= LARGEST_SHARED_STRIDE for stride in strides)
    return MAX_ROWS_THAT_SHARE_ADDRESSES if share_addresses else MAX_ROWS


def _block_heights(tallest: int, rows: Var) -> tuple[int, ...]:
    """The tallest block, a smaller one, and single rows, since a mask may cut the rows short anywhere.

    The smaller one takes what the tallest leaves over of the whole axis. If that is unknown, or no more than one row,
    it is half as tall. So 128 rows in sevens give (7, 2, 1), and in eights (8, 4, 1). After a very tall
    block it is kept short, so that the code stays small and a mask leaves few single rows.
    """
    left_over = None if rows.symbol else rows.extent % tallest
    smaller = left_over if left_over is not None and left_over > 1 else (tallest + 1) // 2
    if tallest > MAX_ROWS:
        smaller = min(smaller, ROWS_AFTER_A_TALL_BLOCK)
    return tuple(sorted({tallest, smaller, 1}, reverse=True))


def _widest(tiles: Sequence[Value]) -> int:
    return max(8 * tile.dtype.size for tile in tiles)  # a mask is priced as bytes


def _in_innermost_loops(nest: NestAnalysis, tiles: Sequence[Value]) -> list[Value]:
    """The tiles that those loops compute or carry. A quantised product, say, sums in 16 bits there and in 32 around."""
    loops = [loop for loop, index in nest.indexer.lazy_ops(nest.inputs, ops.For) if index]
    innermost = [loop for loop in loops if not loop.body.find(ops.For)]
    carried = [value for loop in innermost for value in loop.body.yields if value.shape]
    return carried + [tile for tile in tiles if any(nest.indexer.is_inside(tile, loop) for loop in innermost)]


def _totals(nest: NestAnalysis, dots: list[ops.Dot]) -> list[Value]:
    """The vectors that each row holds. A dot that adds to another, and a loop that carries one, use the same."""
    loops = [loop for loop, index in nest.indexer.lazy_ops(nest.inputs, ops.For) if index]
    carried = [value for loop in loops for value in loop.body.yields if value.shape]
    first_dots = [dot.result for dot in dots if not dot.addend.defined_by(ops.Dot)]
    return first_dots + [tile for tile in carried if not tile.defined_by(ops.Dot, ops.For)]


def _spare_registers(work: OuterProducts, count: int) -> int:
    """The registers for the shared vector, which may also be there in its narrow form, and for other work."""
    for_one_total = group(work.total_bits, count)
    for_widening = 2 * group(work.operand_bits, count) if work.operand_bits < work.total_bits else 0
    return max(for_one_total, for_widening) + (0 if work.is_dot else SPARE_GROUPS * for_one_total)


def segment_rows(nest: NestAnalysis, strides: LaneStrides, masks_as_bounds: bool) -> Var | None:
    """The variable along which the nest's one store is contiguous, if the store is strided along the lanes."""
    store = nest.roots[0]
    if len(nest.roots) > 1 or not isinstance(store, ops.Store):
        return None
    # A segment can't be masked, so each condition of the mask must become the bound of one loop.
    for guard in nest.indexer.guards(store, nest.index):
        variables = guard.expr.variables
        if not masks_as_bounds or len(variables) > 1 or not guard.expr.is_affine_in(variables):
            return None
    address, size = nest.indexer.address(store, nest.index), store.dtype.size
    if strides.of(address) in (None, ZERO, Expr.of(size)):
        return None
    unsuitable = _variables_of_runs(strides) | {strides.lane}
    contiguous = [var for var in nest.variables.values() if address.coefficient(var) == size]
    return next((var for var in contiguous if var not in unsuitable), None)


def segment_tile(nest: NestAnalysis, rows: Var) -> RegisterTile:
    """A mask such as `channel < 3` leaves fewer rows than the axis has, and a taller segment would never run."""
    limits = [limit + 1 for guard in nest.common_guards() if (limit := (guard.expr + rows.expr).constant) and limit > 0]
    return RegisterTile(nest.axis_of(rows), (min(rows.extent, MAX_SEGMENT_FIELDS, *limits), 1), segments=True)


def max_count_of_segments(fields: int, bits: int) -> int:
    """All the fields of a segment together may take up only eight registers."""
    largest_lmul = previous_power_of_two(MAX_LMUL // fields)
    return count_at_lmul(bits, largest_lmul)


def _variables_of_runs(strides: LaneStrides) -> frozenset[Var]:
    """Rows that are taken at once share a strip, so where the strip ends must not depend on the row."""
    return variables_of(atom.expr for atom in strides.runs)
