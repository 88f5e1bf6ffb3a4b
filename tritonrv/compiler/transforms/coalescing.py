"""Coalescing: runs all the iterations of a loop as one long tile, so that a small BLOCK does not mean short vectors.

    for start in range(0, n, 64): total += reduce(load(x + start + iota[64]))
    ->  extent(64 * iterations) [symbol=n0]; total += reduce(load(x + iota[n0]))

The two loops that are coalesced are the kernel's own and the implicit one along the tile. This has nothing to do with a
GPU's coalescing of memory accesses. The grid is such a loop too, so neighbouring programs become one tile. To *stretch*
a tile is to give its sliding axis the symbolic length.

The pass applies to a loop with a constant step whose only roots are stores and reductions, and that holds no dot and no
volatile load. It is sound when all of these hold, and `_analyse` checks them in this order:

1. Everything that the roots read only slides along one axis, and the reductions run along that axis.
2. The loop carries only induction variables and the totals of those reductions. A 16-bit sum may not be regrouped.
3. No iteration touches memory that another one writes. So a store whose stride is unknown, and might be 0, is refused.
4. Each tile has at most one sliding axis, whose index is the sliding position itself and not a function of it.

Also, no integer may overflow just for having been stretched. Those that might are first widened to 64 bits.

An axis holds at most 2**31 elements, so an outer loop is left that takes that many at a time. Its step is below 2**62
and the old loop's bounds are at most 2**60, so its counter can't wrap.
"""

from dataclasses import dataclass, field, replace

from tritonrv.compiler.analysis.combiners import may_regroup, plain_combiner
from tritonrv.compiler.analysis.dependence import Dependences
from tritonrv.compiler.analysis.expressions import Index, variables_of
from tritonrv.compiler.analysis.indexing import Indexer, fits
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.sliding import Sliding
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import clone
from tritonrv.compiler.ir.types import I64, MAX_SYMBOLIC_LENGTH, PTR, Symbol, Type
from tritonrv.compiler.options import Options
from tritonrv.compiler.recursion import Recursive, solve
from tritonrv.compiler.transforms.widening import widen_operands
from tritonrv.machine.cost_model import MAX_REPEATED_OPS

# A tile from before the loop is copied at the new length, which is possible only for these.
_COPYABLE = (ops.Elementwise, ops.View, ops.Const, ops.Iota)


@dataclass
class _Coalescing:
    """A loop that can be coalesced, and how."""

    loop: ops.For
    sliding: Sliding
    roots: dict[ops.Root, Index]  # each with an index that has `sliding.position` on its sliding axis
    stretched_ops: dict[Op, Index] = field(default_factory=dict)  # the other ops in the loop that have such an axis

    def sliding_axis(self, index: Index) -> int | None:
        return next((axis for axis, at in enumerate(index) if self.sliding.position in at.variables), None)


def coalesce_loops(kernel: Kernel, options: Options) -> Kernel:
    """Changes the kernel in place. Inner loops come first."""
    indexer = Indexer(kernel)
    dependences = Dependences(indexer, Aliasing(kernel, options.overlapping))
    symbols_made = len(kernel.body.find(ops.Extent))
    for block in reversed(kernel.body.blocks()):
        for loop in [op for op in block.ops if isinstance(op, ops.For) and _is_candidate(op)]:
            if plan := _analyse_and_widen(kernel, loop, dependences):
                before = Builder(Block(), loop.loc)
                _stretch_tiles(before, plan, Symbol(symbols_made), indexer)
                _replace_loop(before, plan, Symbol(symbols_made))
                position = block.ops.index(loop)
                block.ops[position : position + 1] = before.block.ops
                symbols_made += 1
                indexer.refresh(loop)
    return kernel


def _is_candidate(loop: ops.For) -> bool:
    """Whether the loop has a constant step, and holds only lazy ops, scalar ops, and stores and reductions of tiles."""
    if loop.lazy or not 0 < (loop.step.constant or 0) < MAX_SYMBOLIC_LENGTH:
        return False
    roots = {op for op in loop.body.ops if isinstance(op, (ops.Store, ops.Reduce)) and op.domain}

    def is_allowed(op: Op) -> bool:
        if isinstance(op, (ops.For, ops.If)):
            return op.lazy or not any(result.shape for result in op.results)
        if isinstance(op, ops.Load):
            return not op.volatile
        if isinstance(op, ops.Reshape):
            return bool(op.result.shape)
        return op in roots or isinstance(op, _COPYABLE)

    return bool(roots) and all(map(is_allowed, loop.body.walk()))  # what inner loops hold must be allowed too


def _analyse_and_widen(kernel: Kernel, loop: ops.For, dependences: Dependences) -> _Coalescing | None:
    """Widening changes no value, so it does no harm if the loop then turns out not to be coalesced after all."""
    indexer, plan = dependences.indexer, _analyse(loop, dependences)
    too_narrow = _ops_needing_i64(plan, indexer) if plan else set()
    if not too_narrow:
        return plan
    widen_operands(kernel, {op for op in too_narrow if isinstance(op, ops.AddPtr) or indexer.looks_into(op)}, indexer)
    indexer.refresh(loop)
    plan = _analyse(loop, dependences)
    return plan if plan and not _ops_needing_i64(plan, indexer) else None


def _analyse(loop: ops.For, dependences: Dependences) -> _Coalescing | None:
    indexer = dependences.indexer
    plan = _find_sliding_axes(loop, indexer)
    if not plan or not _carries_only_totals(plan) or not dependences.iterations_are_independent(loop, plan.roots):
        return None
    stretched_ops = _find_stretched_ops(plan, indexer)
    if stretched_ops is None or _repeats_too_much(plan, indexer):
        return None
    return replace(plan, stretched_ops=stretched_ops)


def _find_sliding_axes(loop: ops.For, indexer: Indexer) -> _Coalescing | None:
    """Tries each dimension of the first root as BLOCK, until every root has an axis of that length that slides."""
    roots = [op for op in loop.body.ops if isinstance(op, ops.Root)]
    if sum(isinstance(root, ops.Reduce) for root in roots) > len(loop.carried):
        return None  # each reduction needs a total to go into
    for block_length in dict.fromkeys(length for length in roots[0].domain if isinstance(length, int) and length > 1):
        sliding = Sliding(indexer, loop, block_length)
        indices = {root: index for root in roots if (index := _sliding_index(root, sliding, indexer))}
        if len(indices) == len(roots):
            return _Coalescing(loop, sliding, indices)
    return None


def _sliding_index(root: ops.Root, sliding: Sliding, indexer: Indexer) -> Index | None:
    for axis in [root.axis] if isinstance(root, ops.Reduce) else range(len(root.domain)):
        index = sliding.index(root.domain, axis)
        if root.domain[axis] == sliding.block_length and all(map(sliding.slides, indexer.inputs(root, index))):
            return index
    return None


def _carries_only_totals(plan: _Coalescing) -> bool:
    """Whether each carried value is an induction variable or the total of one reduction, which nothing else sees."""
    loop, uses = plan.loop, Uses(plan.loop.body)
    unclaimed = {root.results[0]: plain_combiner(root) for root in plan.roots if isinstance(root, ops.Reduce)}
    for total, new_total in zip(loop.carried, loop.body.yields, strict=True):
        if plan.sliding.is_induction_variable(total):
            continue
        update = new_total.defined_by(ops.Binary)
        if not update or total not in update.operands:
            return False
        part = update.right if update.left is total else update.left
        combiner = unclaimed.pop(part, None)
        if combiner != update.name or not may_regroup(update.name, total.dtype):
            return False
        if any(uses.count(value) != 1 for value in (total, part, new_total)):
            return False
    return not unclaimed


def _find_stretched_ops(plan: _Coalescing, indexer: Indexer) -> dict[Op, Index] | None:
    """The ops in the loop whose tiles have a sliding axis, or None if some tile can't be stretched."""
    sliding = plan.sliding
    axis_of: dict[Value, int | None] = {}
    stretched_ops = {}
    for root, root_index in plan.roots.items():
        for value, index in indexer.reach(indexer.inputs(root, root_index)):
            axis, is_inside = plan.sliding_axis(index), value in sliding.inside
            if is_inside and axis_of.setdefault(value, axis) != axis:
                return None  # it is used in two ways
            if axis is None:
                continue
            is_just_the_position = index[axis] == sliding.position.expr and plan.sliding_axis(index[axis + 1 :]) is None
            if not is_just_the_position or value.shape[axis] != sliding.block_length or value in sliding.loop_args:
                return None
            if not is_inside and not value.defined_by(*_COPYABLE):
                return None
            if is_inside and value.op:
                stretched_ops[value.op] = index
    return stretched_ops


def _repeats_too_much(plan: _Coalescing, indexer: Indexer) -> bool:
    """A stretched tile can't be materialised, so one that is broadcast would be computed again for each row."""
    for root, root_index in plan.roots.items():
        arithmetic = indexer.lazy_ops(indexer.inputs(root, root_index), ops.FloatArithmetic)
        stretched = [index for _, index in arithmetic if plan.sliding_axis(index) is not None]
        if sum(variables_of(index) != variables_of(root_index) for index in stretched) > MAX_REPEATED_OPS:
            return True
    return False


def _ops_needing_i64(plan: _Coalescing, indexer: Indexer) -> set[Op]:
    """The ops that would widen or compare an integer which might overflow only because it has been stretched.

    An operand that slides takes just the values that it took in the loop. One that doesn't, like `iota * stride` in
    `(x + start * stride) + iota * stride`, takes new ones, about which its `no_wrap` mark says nothing.
    """

    def is_safe(operand: Element) -> bool:
        dtype = operand.value.dtype
        if dtype.kind != "int" or plan.sliding_axis(operand.at) is None or plan.sliding.slides(operand):
            return True
        return fits(indexer.expr(operand), dtype)

    inputs = [element for root, index in plan.roots.items() for element in indexer.inputs(root, index)]
    readers: set[Op] = set()
    for op, index in indexer.lazy_ops(inputs, ops.SExt, ops.ZExt, ops.AddPtr, ops.ICmp):
        wraps_with_its_offset = isinstance(op, ops.AddPtr) and op.offset.dtype is I64
        if not wraps_with_its_offset and not all(map(is_safe, indexer.inputs(op, index))):
            readers.add(op)
    return readers


def _stretch_tiles(before: Builder, plan: _Coalescing, length: Symbol, indexer: Indexer) -> None:
    """Tiles in the loop are stretched in place. Those from before it may have other users, so they are copied."""
    copies: dict[tuple[Op, int], Op] = {}

    def stretched_type(tile: Value, axis: int) -> Type:
        return Type(tile.dtype, (*tile.shape[:axis], length, *tile.shape[axis + 1 :]))

    def stretched(element: Element) -> Recursive[Element, Value]:
        value, op, axis = element.value, element.value.op, plan.sliding_axis(element.at)
        if axis is None or op is None or value in plan.sliding.inside:
            return value
        if (op, axis) not in copies:
            operands = yield indexer.inputs(op, element.at)
            before.loc = op.loc
            types = [stretched_type(result, axis) for result in op.results]
            regions = [clone(region, op.loc) for region in op.regions]
            copies[op, axis] = before.emit(op.name, operands, types, regions, **op.attrs)
        return copies[op, axis].results[op.results.index(value)]

    indices: dict[Op, Index] = dict([*plan.roots.items(), *plan.stretched_ops.items()])
    known: dict[Element, Value] = {}
    new_inputs = {
        op: [solve(element, stretched, known) for element in indexer.inputs(op, index)] for op, index in indices.items()
    }
    for op, inputs in new_inputs.items():
        regions = op.regions if isinstance(op, ops.Control) else []
        remaining = iter(inputs)  # an op's inputs are its operands, and then what each of its regions yields
        for values in (op.operands, *(region.yields for region in regions)):
            values[:] = [next(remaining) for _ in values]
        axis = plan.sliding_axis(indices[op])
        assert axis is not None
        defined = [] if isinstance(op, ops.Reduce) else op.results + [arg for region in regions for arg in region.args]
        for tile in [value for value in defined if value.shape]:
            tile.type = stretched_type(tile, axis)


def _replace_loop(before: Builder, plan: _Coalescing, length: Symbol) -> None:
    """Appends the loop with a longer step, or just its body if a single iteration is sure to cover all the old ones."""
    loop, body, block_length = plan.loop, plan.loop.body, plan.sliding.block_length
    old_counter, old_step = loop.counter, loop.step.constant
    max_old_iterations = MAX_SYMBOLIC_LENGTH // block_length
    loop.start, loop.stop = (
        before.resize(bound, I64) if bound.constant is None else before.const(bound.constant, I64)
        for bound in (loop.start, loop.stop)
    )
    loop.step = before.const(old_step * max_old_iterations, I64)
    # A loop with `max_trips` runs at least once, so its body can stand alone if there are no results to hand on.
    runs_once = loop.max_trips is not None and loop.max_trips <= max_old_iterations and not loop.results
    counter = body.args[0] = loop.start if runs_once else Value(Type(I64))

    b = Builder(Block(), loop.loc)
    rounded_up = b.apply("add", b.apply("sub", loop.stop, counter), b.const(old_step - 1, I64))
    old_iterations = b.apply("udiv", rounded_up, b.const(old_step, I64))
    if not runs_once:
        old_iterations = b.apply("umin", old_iterations, b.const(max_old_iterations, I64))
    b.emit("extent", [b.apply("mul", old_iterations, b.const(block_length, I64))], symbol=length)
    if old_counter.dtype is not I64:
        counter = b.apply("trunc", counter, dtype=old_counter.dtype, lossless=True)
    body.replace_uses({old_counter: counter})
    b.block.ops += body.ops
    for position, carried in enumerate(loop.carried):
        if plan.sliding.is_induction_variable(carried):
            body.yields[position] = _extrapolated(b, carried, body.yields[position], old_iterations)
    body.ops = b.block.ops
    before.block.ops += body.ops if runs_once else [loop]


def _extrapolated(b: Builder, now: Value, after_one: Value, iterations: Value) -> Value:
    """The value of an induction variable after some iterations, given what it is after one."""
    if now.dtype is PTR:
        increment = b.apply("sub", b.apply("bitcast", after_one, dtype=I64), b.apply("bitcast", now, dtype=I64))
        return b.apply("addptr", now, b.apply("mul", increment, iterations), size=1)
    increment = b.apply("sub", after_one, now)
    return b.apply("add", now, b.apply("mul", increment, b.resize(iterations, now.dtype)))
