"""Writes the reductions whose combiner is a single op that RVV can reduce with, and the stores that share their nest.

Such a combiner has an identity, so the totals can start from that and take in the elements in any order.
"""

from collections.abc import Sequence
from functools import partial

from tritonrv.compiler.analysis.combiners import identity_of, plain_combiner
from tritonrv.compiler.analysis.expressions import Expr, variables_of
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.codegen import bounds
from tritonrv.compiler.codegen.bounds import Interval, LoopWriter
from tritonrv.compiler.codegen.builder import LoopBuilder, lowered_dtype
from tritonrv.compiler.codegen.loops.scheduled_nest import ScheduledNest
from tritonrv.compiler.codegen.loops.strips import in_strip, write_strips
from tritonrv.compiler.codegen.loops.summation import in_blocks
from tritonrv.compiler.codegen.position import ALL_LANES, FIRST_LANE, Part
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.codegen.values import memory
from tritonrv.compiler.codegen.values.elements import is_uniform_here
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.schedule import Reduction
from tritonrv.compiler.ir.types import F16, F32, I64, Lanes

MAX_INVARIANT_VECTORS = 2


class PlainReductions:
    """Every list of totals here has one for each of the nest's reductions, in their order."""

    def __init__(self, scope: Scope, nest: ScheduledNest, plan: Reduction) -> None:
        assert nest.combined
        self.scope, self.b, self.nest, self.plan, self.combined = scope, scope.b, nest, plan, nest.combined
        self.stores = [root for root in nest.roots if isinstance(root, ops.Store)]
        self.reductions = [root for root in nest.roots if isinstance(root, ops.Reduce)]
        self.combiners = [plain_combiner(reduction) or "" for reduction in self.reductions]
        self.identities = [self._identity(*pair) for pair in zip(self.reductions, self.combiners, strict=True)]
        guards = scope.indexer.guards_under(nest.inputs, [(store, nest.index) for store in self.stores])
        self.conditions = bounds.can_bound(scope, self.combined, guards)

    def sequential(self, part: Part) -> list[Value]:
        """The vector runs along another axis, or there is none. So each lane has totals of its own."""
        b = self.b
        self._load_invariant_vectors(part)

        def loop(outer: Scope, interval: Interval, totals: list[Value]) -> list[Value]:
            def body(position: Value, totals: list[Value]) -> list[Value]:
                return self._accumulate(outer.at(self.combined, position), part, totals)

            return b.loop(*interval, b.i64(1), totals, body)

        write = in_blocks(loop, self.plan.block, self.combiners) if self.plan.block else loop
        starts = [b.splat(identity, not part.is_scalar) for identity in self.identities]
        return bounds.split(self.scope, self.combined, self.conditions, starts, write, write)

    def across_lanes(self) -> list[Value]:
        """The vector runs along the row. Returns the row's totals as scalars."""
        lanes = self.nest.new_lanes()
        go_on = partial(self._add_strips, lanes)
        if self.plan.method == "each_strip":
            return self._cover_row(go_on, go_on)
        if self.plan.block:
            in_accurate_blocks = in_blocks(partial(self._add_block, lanes), self.plan.block, self.combiners)
            return self._cover_row(in_accurate_blocks, in_accurate_blocks)
        partial_totals = self._cover_row(lambda scope, interval, _: self._partial_totals(lanes, scope, interval), go_on)
        return self._horizontal(partial_totals)

    def _load_invariant_vectors(self, part: Part) -> None:
        """Reads, ahead of the loop along the combined axis, the strips that are the same in all its iterations.

        Each takes up a register group, so this is done only if they are few. No root of the nest can change one, since
        fusion lets a store meet a load only at the same point of the nest.
        """
        indexer, strides = self.scope.indexer, self.scope.position.strides
        loaded = [Element(load.result, index) for load, index in indexer.lazy_ops(self.nest.inputs, ops.Load)]
        vectors = [element for element in loaded if strides and not strides.is_uniform(element)]
        invariant = [
            element
            for element in vectors
            if variables_of(element.at) <= self.scope.position.counters.keys()
            and not indexer.iterations_around(element.value)
        ]
        for element in invariant if len(invariant) <= MAX_INVARIANT_VECTORS else ():
            self.scope.value(element, part)

    def _identity(self, reduction: ops.Reduce, combiner: str) -> Value:
        dtype = lowered_dtype(reduction.result.dtype)
        if self.plan.widens_fp16 and combiner == "fadd" and dtype is F16:
            dtype = F32
        return self.b.const(identity_of(combiner, dtype), dtype)

    def _term(self, scope: Scope, reduction: ops.Reduce, part: Part, total: Value) -> Value:
        """The reduction's operand, in the type of its total."""
        term = scope.value(Element(reduction.tiles[0], self.nest.index), part)
        return term if term.dtype is total.dtype else self.b.apply("fext", term, dtype=total.dtype)

    def _accumulate(self, scope: Scope, part: Part, totals: list[Value]) -> list[Value]:
        """Runs every root once. A total that is a scalar takes in the whole strip."""
        b, new_totals = self.b, list[Value]()
        for root in self.nest.roots:
            if isinstance(root, ops.Store):
                memory.store(scope, root, self.nest.index, part)
                continue
            position = len(new_totals)
            combiner, total = self.combiners[position], totals[position]
            term = self._term(scope, self.reductions[position], part, total)
            b.loc = root.loc
            if not part.is_scalar and not total.is_vector:
                operands = [b.splat(term), total, b.strip.vl]
                new_totals.append(b.scalar("vreduce", operands, total.dtype, combiner=combiner))
                continue
            if combiner == "fadd" and scope.context.fp_fusion and (product := term.defined_by(ops.FMul)):
                total = b.apply("fma", product.left, product.right, total)
            else:
                total = b.apply(combiner, total, term)
            new_totals.append(b.splat(total, not part.is_scalar))  # `total & 0` folds to a scalar
        return new_totals

    def _add_strips(self, lanes: Lanes, scope: Scope, interval: Interval, totals: list[Value]) -> list[Value]:
        """Takes an interval into totals that are vectors or scalars. A short strip leaves the other lanes alone."""

        def body(strip: Scope, totals: list[Value]) -> list[Value]:
            pairs = zip(self._accumulate(strip, ALL_LANES, totals), totals, strict=True)
            return [self.b.keep_tail(new, old) if old.is_vector else new for new, old in pairs]

        return write_strips(scope, self.nest, lanes, interval, totals, body)

    def _partial_totals(self, lanes: Lanes, scope: Scope, interval: Interval) -> list[Value]:
        """New vectors of totals that hold just this interval."""
        if not self.plan.peels_first_strip or scope.facts.is_in_remainder:
            return self._add_strips(lanes, scope, interval, self._splat_identities(lanes))
        start, *totals = self._first_strip(lanes, scope, interval)
        return self._add_strips(lanes, scope, Interval(start, interval.stop), totals)

    def _splat_identities(self, lanes: Lanes) -> list[Value]:
        with self.b.over(lanes, self.b.scalar("vlmax", (), I64, lanes=lanes)):
            return [self.b.splat(identity) for identity in self.identities]

    def _first_strip(self, lanes: Lanes, scope: Scope, interval: Interval) -> list[Value]:
        """Where to go on, then the totals so far. Taking a full strip as the totals saves a splat and a combine."""
        b, start = self.b, interval.start
        full_strip = b.scalar("capacity", (), I64, lanes=lanes)

        def take_strip() -> list[Value]:
            strip = in_strip(scope, self.nest, start, tested_strides={})
            with b.over(lanes, full_strip):
                totals = [b.splat(strip.value(operand, ALL_LANES)) for operand in self.nest.inputs]
            # Moving on only after the loads lets the position stay in one register.
            return [b.apply("add", start, b.scalar("capacity", (), I64, lanes=lanes)), *totals]

        is_too_short = b.compare("slt", b.apply("sub", interval.stop, start), full_strip)
        return b.branch(is_too_short, lambda: [start, *self._splat_identities(lanes)], take_strip, rare=True)

    def _horizontal(self, vectors: Sequence[Value]) -> list[Value]:
        b = self.b
        return [
            b.scalar("vreduce", [vector, identity, b.i64(0)], identity.dtype, combiner=combiner, whole=True)
            for combiner, vector, identity in zip(self.combiners, vectors, self.identities, strict=True)
        ]

    def _add_block(self, lanes: Lanes, scope: Scope, interval: Interval, totals: list[Value]) -> list[Value]:
        """Takes one block of a long row into totals that are scalars."""
        of_block = self._horizontal(self._partial_totals(lanes, scope, interval))
        return [self.b.apply(*operation) for operation in zip(self.combiners, totals, of_block, strict=True)]

    def _cover_row(self, main_part: LoopWriter, remainder: LoopWriter) -> list[Value]:
        """The elements that a mask leaves out still count, but usually they are all alike and need no loop."""
        scope, conditions = self.scope, self.conditions
        outside = scope.assuming_not_all(conditions)
        if conditions and self._is_uniform(outside):
            main = bounds.narrow(scope, self.combined, conditions)
            totals = main_part(scope.assuming(conditions), main, self.identities)
            return self._add_uniform_remainder(outside, main, totals)
        return bounds.split(scope, self.combined, conditions, self.identities, main_part, remainder)

    def _is_uniform(self, scope: Scope) -> bool:
        """Whether the nest writes no memory in this scope, and reduces the same scalar at every position."""
        indexer, index = scope.indexer, self.nest.index
        uniform_addresses: list[Expr] = []
        for root in self.nest.roots:
            if isinstance(root, ops.Reduce):
                if not is_uniform_here(scope, Element(root.tiles[0], index), uniform_addresses):
                    return False
            elif isinstance(root, ops.Store) and scope.facts.undecided(indexer.guards(root, index)) is not None:
                stores_uniform = is_uniform_here(scope, element_of(root.value, index), uniform_addresses)
                if not (memory.is_unread(scope, root) and stores_uniform):
                    return False
                uniform_addresses.append(indexer.address(root, index))
        return True

    def _add_uniform_remainder(self, scope: Scope, main: Interval, totals: list[Value]) -> list[Value]:
        """Computes one element of the remainder, and counts it as often as the remainder is long."""
        b, everything = self.b, bounds.whole(scope, self.combined)

        def add() -> list[Value]:
            start, stop = bounds.clamped(b, main, everything)
            length = b.apply("sub", everything.stop, b.apply("sub", stop, start))
            for store in self.stores:  # these write nothing, but hand their values to the loads that follow
                memory.store(scope, store, self.nest.index, FIRST_LANE)
            new_totals = []
            for reduction, combiner, total in zip(self.reductions, self.combiners, totals, strict=True):
                term = _repeated(b, combiner, self._term(scope, reduction, FIRST_LANE, total), length)
                if total.type.lanes:
                    with b.over(total.type.lanes, b.i64(1)):  # into its first lane
                        new_totals.append(b.keep_tail(b.apply(combiner, total, term), total))
                else:
                    new_totals.append(b.apply(combiner, total, term))
            return new_totals

        return b.branch(b.negate(bounds.covers(b, main, everything)), add, lambda: totals, rare=True)


def _repeated(b: LoopBuilder, combiner: str, value: Value, count: Value) -> Value:
    """What `count` copies of a scalar reduce to, for a count of at least one."""
    if combiner == "fadd" and value.constant != 0:
        wide = F32 if value.dtype.bits < F32.bits else value.dtype  # fp16 can't count far enough
        product = b.apply("fmul", b.apply("fext", value, dtype=wide), b.apply("sitofp", count, dtype=wide))
        return product if wide is value.dtype else b.apply("ftrunc", product, dtype=value.dtype, rounding="rne")
    if combiner == "add":
        return b.apply("mul", value, b.resize(count, value.dtype))
    if combiner == "xor":
        return b.apply("mul", value, b.resize(b.apply("and", count, b.i64(1)), value.dtype))
    return value
