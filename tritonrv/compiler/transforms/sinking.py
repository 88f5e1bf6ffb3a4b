"""Moves the reduction of a tile of running totals into the loop that accumulates them.

    reduce(for (totals) { yield totals + chunk })    ->    for (total) { yield total + reduce(chunk) }

That alone would be slower, so it is done only where the chunk slides along the reduced axis. `coalescing.py` can then
replace the whole loop by one reduction of a long tile.

The rewrite only reassociates. It trades many partial sums for one, which `codegen/loops/summation.py` makes up for.
"""

from dataclasses import dataclass

from tritonrv.compiler.analysis.combiners import identity_of, may_regroup, plain_combiner
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.sliding import Sliding
from tritonrv.compiler.analysis.tile_graph import element_of
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify

_NOT_IDEMPOTENT = ("add", "fadd", "xor")  # These would count a start other than zero once for each of the totals.


@dataclass(frozen=True)
class _Accumulation:
    """A carried tile that takes in one chunk in each iteration, where `mask` holds."""

    reduction: ops.Reduce
    combiner: str
    factors: list[Value]  # the chunk itself, or the two tiles that it is the product of
    mask: Value | None


def sink_reductions(kernel: Kernel) -> Kernel:
    candidates = [reduction for reduction in kernel.body.find(ops.Reduce) if reduction.tiles[0].defined_by(ops.For)]
    if not candidates:
        return kernel
    uses, indexer = Uses(kernel.body), Indexer(kernel)
    found = {each.tiles[0]: accumulation for each in candidates if (accumulation := _match(each, uses, indexer))}

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
        if isinstance(op, ops.Reduce) and op.tiles[0] in found:
            return operands  # the new loop's result is reduced already
        if isinstance(op, ops.For) and any(result in found for result in op.results):
            return _sink(b, op, {at: found[result] for at, result in enumerate(op.results) if result in found})
        return None

    return simplify(rewrite(kernel, rule)) if found else kernel


def _match(reduction: ops.Reduce, uses: Uses, indexer: Indexer) -> _Accumulation | None:
    totals, combiner = reduction.tiles[0], plain_combiner(reduction)
    loop = totals.defined_by(ops.For)
    if not loop or (loop.step.constant or 0) <= 0 or uses.count(totals) != 1:
        return None
    if not combiner or not may_regroup(combiner, totals.dtype):
        return None
    position = loop.results.index(totals)
    carried, updated, start = loop.carried[position], loop.body.yields[position], loop.inits[position].constant
    if start is None or (start != 0 and combiner in _NOT_IDEMPOTENT) or uses.count(updated) != 1:
        return None

    mask = None
    if (select := updated.defined_by(ops.Select)) and select.if_false is carried:
        mask, updated = select.condition, select.if_true
    update = updated.op
    if isinstance(update, ops.Fma):
        accumulates = combiner == "fadd" and update.addend is carried
    else:
        accumulates = update is not None and update.name == combiner and carried in update.operands
    if not update or not accumulates or uses.count(updated) != 1 or uses.count(carried) != (2 if mask else 1):
        return None

    factors = [operand for operand in update.operands if operand is not carried]
    sliding = Sliding(indexer, loop, totals.static_shape[reduction.axis])
    index = sliding.index(totals.shape, reduction.axis)
    inputs = [*factors, mask] if mask else factors
    if not all(sliding.slides(element_of(value, index)) for value in inputs):
        return None
    return _Accumulation(reduction, combiner, factors, mask)


def _sink(b: Rewriter, loop: ops.For, accumulations: dict[int, _Accumulation]) -> list[Value]:
    """`accumulations` has the carried tiles to reduce, by their positions."""
    old_inits = [b.new[init] for init in loop.inits]
    inits = list(old_inits)
    for position, accumulation in accumulations.items():
        result = accumulation.reduction.result
        inits[position] = b.broadcast(b.const(inits[position].constant, result.dtype), result.shape)
    types = [init.type for init in inits]
    with b.region(loop.counter.type, *types) as body:
        counter, *carried = body.args
        # The old tiles of totals are dead, so any tile of the right shape can stand in for them.
        stand_ins = [old_inits[at] if at in accumulations else value for at, value in enumerate(carried)]
        body.yields = b.inline(loop.body, [counter, *stand_ins])
        for position, accumulation in accumulations.items():
            part = _reduce_chunk(b, accumulation)
            body.yields[position] = b.apply(accumulation.combiner, carried[position], part)
    b.loc = loop.loc
    return b.emit("for", [b.new[bound] for bound in loop.bounds] + inits, types, [body]).results


def _reduce_chunk(b: Rewriter, accumulation: _Accumulation) -> Value:
    reduction, factors = accumulation.reduction, [b.new[factor] for factor in accumulation.factors]
    b.loc = reduction.loc
    chunk = b.apply("fmul", *factors) if len(factors) == 2 else factors[0]
    if accumulation.mask:
        identity = b.const(identity_of(accumulation.combiner, chunk.dtype), chunk.dtype)
        chunk = b.apply("select", b.new[accumulation.mask], chunk, identity)
    return b.reduce(accumulation.combiner, b.broadcast(chunk, reduction.domain), reduction.axis)
