"""Decides which tiles are *materialised*: computed once, where they stand, into a scratch buffer.

    e = exp(x); total = reduce(e); store(out, e / total)
    ->  store(S, exp(x)); e = load(S); total = reduce(e); store(out, e / total)

Every other tile is computed again in each loop nest that needs it. A tile is materialised

- if it is the result of a root;
- if a store could change what it reads before it is used, which is what makes laziness sound;
- if it is an operand of a dot that can't be read in place; or
- if computing it at each use would cost more than the trip through memory.

A buffer is row-major, unless its tile is computed from a dot that `transposed_dots.py` has turned round.

The pass walks the kernel backwards, so that all the consumers of a tile are known when the tile is reached. A tile that
is materialised becomes the one consumer of its own operands, and any other passes its consumers on to them.
"""

import math
from typing import NamedTuple

from tritonrv.compiler.analysis.dependence import Dependences, Overwrites
from tritonrv.compiler.analysis.dot_epilogues import TRANSPOSE, column_major_tiles, transpose_of
from tritonrv.compiler.analysis.dot_operands import ends_in_zeros, operands_to_pack
from tritonrv.compiler.analysis.expressions import Index, variables_of
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import I1, Type
from tritonrv.compiler.options import Options
from tritonrv.compiler.transforms.scratch import scratch_tile
from tritonrv.machine.cost_model import AccessPattern, CostModel

# The instruction that each slow op is priced as. Any other is priced as ordinary arithmetic.
_SLOW_OPS: dict[type[Op], str] = {
    ops.FDiv: "vfdiv.vv", ops.FSqrt: "vfsqrt.v", ops.FRec7: "vfrec7.v", ops.FRsqrt7: "vfrsqrt7.v",
    ops.SDiv: "vdiv.vv", ops.UDiv: "vdivu.vv", ops.SRem: "vrem.vv", ops.URem: "vremu.vv",
}  # fmt: skip
# The ops that the index analysis may look into even if their operands are loaded data.
_INDEX_OPS = (ops.View, ops.Add, ops.Sub, ops.Mul, ops.Shl, ops.AddPtr, ops.SExt, ops.ICmp)


class _Consumer(NamedTuple):
    """An op that runs where it stands, and the index at which it needs some tile."""

    op: Op
    at: Index


# For each consumer: whether it needs each element many times over, as in a loop or through a broadcast.
_Consumers = dict[_Consumer, bool]


def materialise_tiles(kernel: Kernel, options: Options, costs: CostModel) -> Kernel:
    chooser = _Chooser(kernel, options, costs)
    chosen, column_major = chooser.choose(), chooser.column_major

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
        if isinstance(op, ops.Dot):  # packing would hide this, so it is noted now
            results = b.copy(op, operands, ends_in_zeros=ends_in_zeros(op, chooser.indexer)).results
        elif any(result in chosen for result in op.results):
            results = b.copy(op, operands).results
        else:
            return None
        new = dict(zip(op.results, results, strict=True))
        pointers = {tile: _buffer_for(b, tile.type, tile in column_major) for tile in op.results if tile in chosen}
        for tile in pointers:
            b.store(pointers[tile], new[tile], remark=chosen[tile])
        return [b.load(pointers[old], old.dtype) if old in pointers else new[old] for old in op.results]

    return rewrite(kernel, rule) if chosen or kernel.body.find(ops.Dot) else kernel


def _buffer_for(b: Rewriter, tile: Type, is_column_major: bool) -> Value:
    """Pointers to the elements of a new buffer."""
    if not is_column_major:
        return scratch_tile(b, tile)
    return b.permute(scratch_tile(b, Type(tile.dtype, tile.shape[::-1])), TRANSPOSE)


class _Chooser:
    def __init__(self, kernel: Kernel, options: Options, costs: CostModel) -> None:
        self.costs = costs
        self.ops = list(kernel.body.walk())
        self.indexer = Indexer(kernel)
        self.aliasing = Aliasing(kernel, options.overlapping)
        self.positions = Positions(kernel)
        self.overwrites = Overwrites(kernel, Dependences(self.indexer, self.aliasing), self.positions)
        self.column_major = column_major_tiles(kernel, self.indexer)
        self.index_arithmetic = self._find_index_arithmetic()
        self.cost_of: dict[Value, float] = {}
        for op in self.ops:
            self.cost_of.update(dict.fromkeys(op.results, self._cost(op)))
        self.chosen: dict[Value, Remark | None] = {}
        self.consumers_of: dict[Value, _Consumers] = {}

    def choose(self) -> dict[Value, Remark | None]:
        """The tiles to materialise, each with what to tell the user about it."""
        # By their ends, so that an op comes before those inside it, which learn from it what is needed of them.
        for op in sorted(self.ops, key=self.positions.end_of.__getitem__, reverse=True):
            consumers = self._decide(op)
            if isinstance(op, ops.Dot):
                self._pack_operands(op)
            if not isinstance(op, ops.Control) or op.lazy:
                self._pass_to_inputs(op, consumers)
        return self.chosen

    def _decide(self, op: Op) -> _Consumers:
        """Decides about the op's results, and returns who then evaluates the op."""
        tiles = [result for result in op.results if result in self.consumers_of]
        if not self.indexer.is_lazy(op):
            self.chosen.update(dict.fromkeys(tiles))
            domain = op.domain if isinstance(op, ops.Root) else ()
            # An atomic may well be scalar code, so it pays to compute its operands apart, as vectors.
            return {_Consumer(op, self.indexer.identity(domain)): isinstance(op, ops.Atomic)}

        consumers: _Consumers = {}
        for tile in tiles:
            _add_consumers(consumers, self.consumers_of[tile])
        if not tiles or self.indexer.iterations_around(tiles[0]):  # a lazy loop can hold no store
            return consumers
        may_be_overwritten = self.overwrites.may_intervene(op, list(consumers))
        is_packed = any(tile in self.chosen for tile in tiles)
        if not (may_be_overwritten or is_packed or self._is_worth_a_buffer(op, consumers)):
            return consumers
        remark = None
        if may_be_overwritten and isinstance(op, ops.Load) and not self.aliasing.buffer(op):
            remark = Remark(op.loc, "scratch", "a store may overwrite this tile before it is used")
        for tile in tiles:
            self.chosen.setdefault(tile, remark)
        return {_Consumer(op, self.indexer.identity(tiles[0].shape)): False}

    def _pack_operands(self, dot: ops.Dot) -> None:
        for operand, reason in operands_to_pack(dot, self.indexer).items():
            if not self.indexer.iterations_around(operand):
                source = transpose_of(operand)  # in column-major order, that is the same as the operand in row-major
                packed = source if source and source in self.column_major else operand
                self.chosen[packed] = Remark(dot.loc, "packed", f"an operand of this dot is copied first: {reason}")

    def _pass_to_inputs(self, op: Op, consumers: _Consumers) -> None:
        loop_depth = len(self.positions.loops_around(op))
        for consumer, many_times_over in consumers.items():
            for tile, index in self.indexer.inputs(op, consumer.at):
                if not tile.shape or not tile.op:
                    continue
                is_yielded_by_loop = isinstance(op, ops.For) and tile not in op.operands
                is_used_in_deeper_loop = loop_depth + is_yielded_by_loop > len(self.positions.loops_around(tile.op))
                is_broadcast = not variables_of(consumer.at) <= variables_of(index)
                is_repeated = many_times_over or is_used_in_deeper_loop or is_broadcast
                _add_consumers(self.consumers_of.setdefault(tile, {}), {_Consumer(consumer.op, index): is_repeated})

    def _is_worth_a_buffer(self, op: Op, consumers: _Consumers) -> bool:
        if not all(result.type.is_static for result in op.results):
            return False  # a buffer's size must be known at compile time
        many_times_over = any(consumers.values())
        if isinstance(op, (ops.AnyDot, ops.Control)):
            if len(consumers) > 1 or many_times_over:
                return True
            (consumer,) = consumers
            return any(isinstance(inner, ops.AnyDot) for inner in op.walk()) and not _can_hold_register_tile(consumer)
        if isinstance(op, ops.View) or op.results[0] in self.index_arithmetic:
            return False
        return self.costs.is_worth_a_buffer(self.cost_of[op.results[0]], len(consumers), many_times_over)

    def _find_index_arithmetic(self) -> set[Value]:
        """The tiles behind addresses and masks. None gets a buffer, where it would lose its index expression."""
        pending: list[Value] = []
        for op in self.ops:
            if isinstance(op, ops.Access):
                pending += [op.pointer, op.mask] if isinstance(op, ops.MaskedAccess) else [op.pointer]
        found: set[Value] = set()
        while pending:
            tile = pending.pop()
            source = tile.op
            if not source or not tile.shape or tile in found or tile.dtype.is_float:
                continue
            joins_masks = isinstance(source, ops.And) and tile.dtype is I1
            if isinstance(source, _INDEX_OPS) or joins_masks or not self.indexer.reads_data(tile):
                found.add(tile)
                pending += source.operands
        return found

    def _cost(self, op: Op) -> float:
        """The cost of computing one strip of the op's tile from memory, were no other tile materialised."""
        costs = self.costs
        if self.indexer.is_lazy(op) and isinstance(op, (ops.AnyDot, ops.Control)):
            return math.inf
        if not op.results or not op.results[0].shape:
            return 0.0
        if isinstance(op, ops.Root):  # its result will be read from a buffer
            return costs.access(AccessPattern.CONTIGUOUS)
        if isinstance(op, ops.Load):
            return self._cost_of_load(op)
        if isinstance(op, ops.Select) and op.condition in self.index_arithmetic:  # it will become a loop's bound
            return self.cost_of.get(op.if_true, 0.0) + self.cost_of.get(op.if_false, 0.0)
        of_operands = sum(self.cost_of.get(operand, 0.0) for operand in dict.fromkeys(op.operands))
        if isinstance(op, (ops.View, ops.Iota, ops.Bitcast)) or op.results[0] in self.index_arithmetic:
            return of_operands
        if isinstance(op, ops.Lookup):
            return of_operands + costs.access(AccessPattern.INDEXED)
        if isinstance(op, ops.Map):
            depth = 1 if op.body.find(ops.For, ops.While) else 0
            return of_operands + costs.in_inner_loops(len(list(op.body.walk())) * costs.arithmetic(), depth)
        return of_operands + (costs.vector(_SLOW_OPS[type(op)]) if type(op) in _SLOW_OPS else costs.arithmetic())

    def _cost_of_load(self, load: ops.Load) -> float:
        index = self.indexer.identity(load.result.shape)
        address = self.indexer.address(load, index)
        has_no_stride = all(address.coefficient(var) is None for var in variables_of(index))
        if has_no_stride and self.cost_of.get(load.pointer):  # its addresses come from data
            return self.costs.access(AccessPattern.INDEXED)
        return self.costs.contiguous_load(load.dtype.size)


def _add_consumers(known: _Consumers, further: _Consumers) -> None:
    for consumer, many_times_over in further.items():
        known[consumer] = many_times_over or known.get(consumer, False)


def _can_hold_register_tile(consumer: _Consumer) -> bool:
    """Only the nest of a store can, and only if it indexes the dot plainly. A materialised op becomes such a store."""
    is_plain = all(position.constant is not None or position.variable for position in consumer.at)
    return is_plain and not isinstance(consumer.op, (ops.Combining, ops.Atomic, ops.Reshape))
