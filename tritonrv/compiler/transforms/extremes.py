"""Recognises the combiners that only pick the larger or the smaller of two values, however they are written.

    reduce(x) { select(a > b or a != a, a, b) }                ->    select(any(x != x), NaN, max(x))
    reduce(x, i) { the larger x; of equals, the smaller i }    ->    m = max(x); min(select(x == m, i, MAX))

RVV has instructions for the right-hand sides, while any other combiner needs a tree of slides.

The rewrite is sound because a region that only compares and selects can tell nothing about its arguments but their
order. Running it once on each possible order therefore proves what it does for all values.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.combiners import identity_of
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import I1, I8, INTEGERS, PTR

# By an op's name, or by the relation that a comparison's predicate ends in.
_OPERATORS: dict[str, Callable[..., float]] = {
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "select": lambda c, a, b: a if c else b,
    "eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge,
}  # fmt: skip
_SMALL, _LARGE = 1.0, 2.0
_ORDERS_OF_INDICES = ((0, 1), (1, 0), (0, 0))


@dataclass(frozen=True)
class _Extreme:
    combiner: str  # the plain op that picks the same value, NaN aside
    nan_wins: bool = False


def recognise_extremes(kernel: Kernel) -> Kernel:
    found = {reduction: extreme for reduction in kernel.body.find(ops.Reduce) if (extreme := _classify(reduction))}

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
        return _replace(b, operands, op.axis, found[op]) if isinstance(op, ops.Reduce) and op in found else None

    return simplify(rewrite(kernel, rule)) if found else kernel


def _classify(reduction: ops.Reduce) -> _Extreme | None:
    region, tiles = reduction.combiner, reduction.tiles
    call = region.yields[0].defined_by(ops.Math)
    if call and len(tiles) == 1 and set(call.arguments) == set(region.args):
        combiner = {"maximum": "fmax", "minimum": "fmin"}.get(call.function)
        return _Extreme(combiner, nan_wins=True) if combiner else None
    has_indices = len(tiles) == 2 and tiles[1].dtype.kind == "int"
    if not (has_indices or len(tiles) == 1) or any(tile.dtype in (I1, PTR) for tile in tiles):
        return None
    if not _only_compares(region):
        return None

    if _prefers(region, _LARGE, _SMALL):
        direction = "max"
    elif _prefers(region, _SMALL, _LARGE):
        direction = "min"
    else:
        return None
    if not tiles[0].dtype.is_float:
        return _Extreme(f"s{direction}")
    # If a NaN wins from one side only, the combiner isn't commutative, and any of its answers will do.
    with_nan = (_run(region, (_SMALL, 0), (math.nan, 1)), _run(region, (math.nan, 0), (_SMALL, 1)))
    nan_wins = all(math.isnan(results[0]) for results in with_nan)
    return None if nan_wins and not _prefers(region, math.nan, _SMALL) else _Extreme(f"f{direction}", nan_wins)


def _only_compares(region: Block) -> bool:
    """Whether the region does no more than compare like with like as signed, combine the answers, and select."""
    tile_count = len(region.yields)
    tile_of = {arg: position % tile_count for position, arg in enumerate(region.args)}  # whose element a value is
    for op in region.ops:
        if isinstance(op, ops.ICmp) and op.predicate.startswith("u"):
            return False
        if isinstance(op, (ops.Comparison, ops.Select)) and op.operands[-1].dtype is not I1:
            first, second = op.operands[-2:]
            if first not in tile_of or tile_of[first] != tile_of.get(second):
                return False
            if isinstance(op, ops.Select):
                tile_of[op.result] = tile_of[first]
        elif not isinstance(op, (ops.And, ops.Or, ops.Xor, ops.Select)) or op.result.dtype is not I1:
            return False
        truth_values = [value for value in op.operands if value.dtype is I1 and value.constant is None]
        if any(value.op not in region.ops for value in truth_values):
            return False  # it depends on something from outside
    return [tile_of.get(value) for value in region.yields] == list(range(tile_count))


def _prefers(region: Block, winner: float, loser: float) -> bool:
    """Whether the combiner picks `winner` from either side, with its index, and the smaller index of two winners."""
    for i, j in _ORDERS_OF_INDICES:
        trials = [((winner, i), (loser, j), i), ((loser, i), (winner, j), j), ((winner, i), (winner, j), min(i, j))]
        for earlier, later, winning_index in trials:
            results = _run(region, earlier, later)
            expected = [winner, winning_index][: len(results)]
            if repr(results) != repr(expected):  # as text, so that a NaN equals a NaN
                return False
    return True


def _run(region: Block, earlier: tuple[float, int], later: tuple[float, int]) -> list[float]:
    """Runs the combiner on two pairs of a value and an index. A combiner of one tile ignores the indices."""
    tile_count = len(region.yields)
    values = dict(zip(region.args, [*earlier[:tile_count], *later[:tile_count]], strict=True))
    for op in region.ops:
        apply = _OPERATORS[op.predicate[-2:] if isinstance(op, ops.Comparison) else op.name]
        values[op.result] = apply(*(values.get(operand, operand.constant) for operand in op.operands))
    return [values[value] for value in region.yields]


def _replace(b: Builder, tiles: Sequence[Value], axis: int, extreme: _Extreme) -> list[Value]:
    values = tiles[0]
    best = b.reduce(extreme.combiner, values, axis)
    if extreme.nan_wins:
        nans = b.apply("zext", _is_nan(b, values), dtype=I8)
        has_nan = b.apply("trunc", b.reduce("or", nans, axis), dtype=I1)
        best = b.apply("select", has_nan, b.const(math.nan, values.dtype), best)
    return [best] if len(tiles) == 1 else _with_index(b, best, values, tiles[1], axis)


def _with_index(b: Builder, best: Value, values: Value, indices: Value, axis: int) -> list[Value]:
    """The extreme, and the smallest index at which it stands."""
    with_axis = b.reshape(best, (*best.shape[:axis], 1, *best.shape[axis:])) if best.shape else best
    best_everywhere = b.broadcast(with_axis, values.shape)

    def first_where(is_hit: Value) -> Value:
        no_index = b.const(identity_of("smin", indices.dtype), indices.dtype)
        return b.reduce("smin", b.apply("select", is_hit, indices, no_index), axis)

    if not values.dtype.is_float:
        return [best, first_where(b.apply("icmp", values, best_everywhere, predicate="eq"))]
    is_equal = b.apply("fcmp", values, best_everywhere, predicate="oeq")
    both_are_nan = b.apply("and", _is_nan(b, values), _is_nan(b, best_everywhere))
    index = first_where(b.apply("or", is_equal, both_are_nan))

    # The combiner takes -0 and +0 for a tie, and so keeps the first. `fmax` and `fmin` order them, so the sign of an
    # extreme of zero may need mending.
    is_zero = b.apply("fcmp", best, b.const(0, values.dtype), predicate="oeq")
    with b.region() as mend_sign:
        bits = [b.apply("bitcast", tile, dtype=INTEGERS[values.dtype.bits]) for tile in (values, best_everywhere)]
        first_of_that_sign = first_where(b.apply("icmp", *bits, predicate="eq"))
        other_zero_wins = b.apply("and", is_zero, b.apply("icmp", first_of_that_sign, index, predicate="ne"))
        mend_sign.yields = [b.apply("select", other_zero_wins, b.apply("fneg", best), best)]
    mended = b.emit("if", [b.any_element(is_zero)], [best.type], [mend_sign, Block(yields=[best])], rare=True)
    return [mended.result, index]


def _is_nan(b: Builder, value: Value) -> Value:
    return b.apply("fcmp", value, value, predicate="une")
