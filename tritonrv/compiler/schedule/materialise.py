"""Decides which tiles are computed once, where they stand, and kept in scratch.

    e = exp(x); total = reduce(e); store(out, e / total)
    ->  store(S, exp(x)); e = load(S); total = reduce(e); store(out, e / total)

Every other tile is computed again in each loop nest that needs it. A tile is kept when a store could change
what it reads before it is used, when it is a dot's operand that can't be read in place, or when computing
it again would cost more than the trip through memory. The results of roots are always kept.
"""

import bisect
import math

from tritonrv.compiler.analysis.aliasing import ACCESSES, Access, Aliasing
from tritonrv.compiler.analysis.dot_operands import ends_in_zeros, operands_to_pack
from tritonrv.compiler.analysis.expressions import Index, variables_of
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.tile_graph import ROOTS
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import ATOMICS, CONTROL, VIEWS
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import I1
from tritonrv.compiler.options import Options
from tritonrv.compiler.transforms.scratch import scratch_tile

# Costs count vector instructions on 32-bit elements. A contiguous load or store is one of them.
SLOW_OPS = {
    "fdiv": 60,
    "fsqrt": 60,
    "sdiv": 40,
    "udiv": 40,
    "srem": 40,
    "urem": 40,
    "lookup": 16,
    "map": 30,
    "frec7": 4,
}
SCATTERED_LOAD = 16
WORTH_KEEPING_ONCE = 2.5  # for a tile that would be computed many times over
MOST_WRITES_COMPARED = 32  # a load that must wait past more is just kept, so that compile time stays linear

_LINEAR = VIEWS | {"add", "sub", "mul", "shl", "addptr", "sext", "icmp"}

Demands = dict[tuple[Op, Index], bool]  # by root and index: whether it is computed many times over


def materialise_tiles(kernel: Kernel, options: Options) -> Kernel:
    kept = _Keeper(kernel, options).decide()

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
        if not any(result in kept for result in op.results):
            return None
        results = b.copy(op, operands).results
        homes = {at: scratch_tile(b, results[at].type) for at, old in enumerate(op.results) if old in kept}
        for at, home in homes.items():
            b.store(home, results[at]).attrs["remark"] = kept[op.results[at]]
        return [b.load(homes[at], result.dtype) if at in homes else result for at, result in enumerate(results)]

    return rewrite(kernel, rule) if kept else kernel


class _Keeper:
    """Walks the kernel backwards, so that all the uses of a tile are known when it is reached."""

    def __init__(self, kernel: Kernel, options: Options) -> None:
        self.indexer = Indexer(kernel)
        self.aliasing = Aliasing(kernel, options, self.indexer)
        self.ops: list[Op] = []
        self.position: dict[Op, int] = {}
        self.end: dict[Op, int] = {}
        self.loops: dict[Op, tuple[Op, ...]] = {}
        self._number(kernel.body, ())
        # After one of these, another hart may have changed anything.
        self.barriers = [op for op in self.ops if op.name == "fence" or op.attrs.get("shared")]
        self.indices = self._find_indices()
        self.cost: dict[Value, float] = {}
        for op in self.ops:
            self.cost.update(dict.fromkeys(op.results, self._cost(op)))

    def decide(self) -> dict[Value, Remark | None]:
        kept: dict[Value, Remark | None] = {}
        demands: dict[Value, Demands] = {}
        # An op comes before those inside it, which learn from it what is wanted of them.
        for op in sorted(self.ops, key=lambda op: (-self.end[op], self.position[op])):
            wanted: Demands = {}
            for result in op.results:
                wanted.update((key, many or wanted.get(key, False)) for key, many in demands.get(result, {}).items())
            tiles = [result for result in op.results if result in demands]
            if not self.indexer.is_lazy(op):
                kept.update(dict.fromkeys(tiles))
                shape = op.operands[0].shape if op.name in ROOTS else ()
                wanted = {(op, self.indexer.identity(shape)): op.name in ATOMICS}
            elif tiles and tiles[0] not in self.indexer.within:
                changes = self._may_change(op, wanted)
                if changes or any(tile in kept for tile in tiles) or self._is_costly(op, wanted):
                    remark = Remark(op.loc, "scratch", "a store may overwrite this tile before it is used")
                    user_memory = op.name == "load" and not self.aliasing.buffer(op)
                    kept.update(
                        (tile, remark if changes and user_memory else None) for tile in tiles if tile not in kept
                    )
                    wanted = {(op, self.indexer.identity(tiles[0].shape)): False}
            if op.name == "dot":
                op.attrs["ends_in_zeros"] = ends_in_zeros(op, self.indexer)  # packing would hide it
                for operand, reason in operands_to_pack(op, self.indexer).items():
                    if operand not in self.indexer.within:
                        kept[operand] = Remark(op.loc, "packed", f"an operand of this dot is copied first: {reason}")
            for (root, index), many in wanted.items():
                for value, place in (
                    self.indexer.inputs(op, index) if op.name not in CONTROL or op.attrs.get("lazy") else ()
                ):
                    if value.shape and value.op:
                        inside = len(self.loops[op]) + (op.name == "for" and value not in op.operands)
                        again = inside > len(self.loops[value.op]) or not variables_of(index) <= variables_of(place)
                        here = demands.setdefault(value, {})
                        here[root, place] = here.get((root, place), False) or many or again
        return kept

    def _number(self, block: Block, loops: tuple[Op, ...]) -> None:
        for op in block.ops:
            self.position[op], self.loops[op] = len(self.ops), loops
            self.ops.append(op)
            for region in op.regions if op.name in CONTROL else ():
                self._number(region, loops if op.name == "if" else (*loops, op))
            self.end[op] = len(self.ops) - 1

    def _find_indices(self) -> set[Value]:
        """The arithmetic behind addresses and masks. In scratch it would lose its form, so it is never kept.

        What reads data has a form only as far as sums, products and comparisons go.
        """
        data: set[Value] = set()
        for op in self.ops:
            if op.regions or op.name == "load" or any(operand in data for operand in op.operands):
                data.update(result for result in op.results if result.shape)
            data.update(arg for region in op.regions for arg in region.args if arg.shape)
        accesses = [op for op in self.ops if op.name in ACCESSES]
        pending = [op.operands[at] for op in accesses for at in (0, 1 if op.name == "load" else 2)]
        found: set[Value] = set()
        while pending:
            value = pending.pop()
            maker = value.op
            if not maker or not value.shape or value in found or value.dtype.is_float:
                continue
            if value not in data or maker.name in _LINEAR or (maker.name == "and" and value.dtype is I1):
                found.add(value)
                pending += maker.operands
        return found

    def _cost(self, op: Op) -> float:
        """The cost of computing an element from memory, were nothing else kept."""
        if not op.results or not self.indexer.is_lazy(op):
            return 1.0 if op.name in ROOTS and op.results and op.results[0].shape else 0.0
        shape, dtype = op.results[0].shape, op.results[0].dtype
        if op.name == "dot" or op.name in CONTROL:
            return math.inf
        if not shape:
            return 0.0
        index = self.indexer.identity(shape)
        if op.name == "load":
            address = self.indexer.address(op, index)
            scattered = all(address.coefficient(var) is None for var in variables_of(index))
            return SCATTERED_LOAD if scattered and self.cost.get(op.operands[0]) else dtype.size / 4
        inputs = sum(self.cost.get(operand, 0.0) for operand in set(op.operands))
        if op.name == "select" and op.operands[0] in self.indices:
            return sum(self.cost.get(operand, 0.0) for operand in op.operands[1:])  # it will be a loop's bound
        free = op.name in VIEWS or op.name in ("iota", "bitcast") or op.results[0] in self.indices
        return inputs + (0 if free else SLOW_OPS.get(op.name, 1))

    def _is_costly(self, op: Op, wanted: Demands) -> bool:
        if not all(result.type.is_static for result in op.results):
            return False  # a merged tile would not fit
        if op.name == "dot" or op.name in CONTROL:
            (root, index), many = next(iter(wanted.items()))
            if len(wanted) > 1 or many:
                return True
            # Only a store's nest can be register-tiled, and only if it indexes the dot plainly.
            plain = all(position.constant is not None or position.variable for position in index)
            tiled = any(inner.name == "dot" for inner in op.walk())
            return tiled and not (plain and (root.name == "store" or root.name not in ROOTS) and root.name != "reshape")
        if op.name in VIEWS or op.results[0] in self.indices:
            return False
        cost = self.cost[op.results[0]]
        if any(wanted.values()):
            return cost > WORTH_KEEPING_ONCE
        return len(wanted) > 1 and cost * (len(wanted) - 1) > len(wanted) + 1

    def _may_change(self, op: Op, wanted: Demands) -> bool:
        """Whether a store could come between what the op loads and a root that wants it."""
        loads = [inner for inner in op.walk() if inner.name == "load"]
        if not loads:
            return False
        last_roots: dict[Index, Op] = {}  # whatever comes before an earlier root comes before these too
        for root, index in sorted(wanted, key=lambda demand: self._last_run(op, demand[0])):
            last_roots[index] = root
        return any(self._is_overwritten(op, loads, root, index) for index, root in last_roots.items())

    def _loop_around(self, op: Op, root: Op) -> Op | None:
        return next((loop for loop in self.loops[root] if loop not in self.loops[op]), None)

    def _last_run(self, op: Op, root: Op) -> int:
        """The position of the last op that can run between `op` and some run of `root`."""
        loop = self._loop_around(op, root)
        return self.end[loop] if loop else self.position[root]

    def _is_overwritten(self, op: Op, loads: list[Op], root: Op, index: Index) -> bool:
        def between(ops: list[Op]) -> list[Op]:
            ends = self.position[op], self._last_run(op, root)
            start, stop = (bisect.bisect(ops, end, key=self.position.__getitem__) for end in ends)
            return ops[start : min(stop, start + MOST_WRITES_COMPARED + 1)]

        reads_user_memory = not all(map(self.aliasing.buffer, loads))
        if reads_user_memory and any(barrier is not root for barrier in between(self.barriers)):
            return True
        writes = [write for load in loads for write in between(self.aliasing.writes_near(load))]
        if op.name != "load" or len(writes) > MOST_WRITES_COMPARED:
            return bool(writes)
        load = Access(op, index)
        for store in map(self.aliasing.whole, writes):
            is_same_nest = store.op is root and not self._loop_around(op, root)
            together = is_same_nest and self.aliasing.in_step(load, store, store.index)
            if not together and self.aliasing.conflict(load, store):
                return True
        return False
