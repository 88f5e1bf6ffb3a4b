"""Dependence analysis: whether one access may write bytes that another touches, and at which points of a loop.

Three passes ask. Fusion needs to know whether two roots may share a nest, coalescing whether a loop's iterations may
run as one, and materialisation whether a load may be put off until the root that uses it.
"""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tritonrv.compiler.analysis.expressions import Expr, Index, Var, variables_of
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op

ADDRESS_SPACE = 2**64  # Addresses that differ by this are the same.
MAX_WRITES_COMPARED = 32  # A load that must wait past more counts as overwritten, so that compile time stays linear.


@dataclass(frozen=True)
class IndexedAccess:
    """An access as a loop nest runs it: `index` is in terms of that nest's variables."""

    op: ops.Access
    index: Index

    @property
    def writes(self) -> bool:
        return not isinstance(self.op, ops.Load)

    @property
    def size(self) -> int:
        return self.op.dtype.size


class Dependence(Enum):
    NONE = auto()  # Neither access writes a byte that the other touches.
    SAME_POINT = auto()  # They meet only at the same point of the nest, so running them in order at each will do.
    ANY = auto()


def accesses_of(indexer: Indexer, root: Op, index: Index) -> list[IndexedAccess]:
    """The loads that a root pulls into its nest, then its own access if it is one."""
    loads = [IndexedAccess(load, at) for load, at in indexer.lazy_ops(indexer.inputs(root, index), ops.Load)]
    return [*loads, IndexedAccess(root, index)] if isinstance(root, ops.Access) else loads


class Dependences:
    def __init__(self, indexer: Indexer, aliasing: Aliasing) -> None:
        self.indexer, self.aliasing = indexer, aliasing

    def between(self, a: IndexedAccess, b: IndexedAccess, nest_index: Index | None) -> Dependence:
        """`nest_index` is the index of the nest that would run both, or None if they run in different nests."""
        if not self._may_overlap(a, b):
            return Dependence.NONE
        if nest_index is not None and self._meet_only_at_same_point(a, b, nest_index):
            return Dependence.SAME_POINT
        return Dependence.ANY

    def iterations_are_independent(self, loop: ops.For, indices: Mapping[ops.Root, Index]) -> bool:
        """Whether each root of a loop may run for all iterations before the next root runs for any.

        Each root's index covers all the iterations. A load that a store overwrites before a later root uses it would
        need a buffer as long as the whole loop, so that counts as a dependence.
        """
        position = {op: number for number, op in enumerate(loop.body.ops)}
        scalar_loads = [load for load in loop.body.find(ops.Load) if not load.result.shape]
        # Stores that go to the same addresses meet the same accesses, so they are tried as one.
        groups: dict[tuple[Expr, int], list[IndexedAccess]] = {}
        for root, index in indices.items():
            if isinstance(root, ops.Store):
                key = self.indexer.address(root, index), root.dtype.size
                groups.setdefault(key, []).append(IndexedAccess(root, index))

        def one_comes_between(stores: list[IndexedAccess], load: Op, root: Op) -> bool:
            following = bisect.bisect(stores, position[load], key=lambda store: position[store.op])
            return following < len(stores) and position[stores[following].op] < position[root]

        for store, *_ in groups.values():
            if any(self.aliasing.may_alias(store.op, load) for load in scalar_loads):
                return False
        for root, index in indices.items():
            for access in accesses_of(self.indexer, root, index):
                for stores in groups.values():
                    store = stores[0]
                    if not self.aliasing.may_alias(store.op, access.op):
                        continue
                    if access.op not in position or not self._meet_only_at_same_point(store, access, store.index):
                        return False
                    if not access.writes and one_comes_between(stores, access.op, root):
                        return False
        return True

    def _may_overlap(self, a: IndexedAccess, b: IndexedAccess) -> bool:
        """Whether one may write a byte that the other touches, anywhere in their tiles."""
        if not (a.writes or b.writes) or not self.aliasing.may_alias(a.op, b.op):
            return False
        offset_a, base_a = self.indexer.address(a.op, a.index).split(variables_of(a.index))
        offset_b, base_b = self.indexer.address(b.op, b.index).split(variables_of(b.index))
        least_gap, greatest_gap = (base_a - base_b).bounds
        if least_gap == greatest_gap != 0 and offset_a == offset_b and a.size == b.size:
            # Take the two tiles as one with a further axis. If that never meets itself, they interleave.
            which = Var(2)
            if is_one_to_one(offset_a + which.expr * least_gap, offset_a.variables | {which}, a.size):
                return False
            # They also interleave if every offset is a multiple of some period, and the gap is clear of its multiples.
            period = math.gcd(ADDRESS_SPACE, *offset_a.terms.values())
            if a.size <= least_gap % period <= period - a.size:
                return False
        least_distance = least_gap + offset_a.bounds[0] - offset_b.bounds[1]
        greatest_distance = greatest_gap + offset_a.bounds[1] - offset_b.bounds[0]
        may_wrap_around = max(-least_distance, greatest_distance) >= ADDRESS_SPACE // 2
        return may_wrap_around or (least_distance < b.size and greatest_distance > -a.size)

    def _meet_only_at_same_point(self, a: IndexedAccess, b: IndexedAccess, nest_index: Index) -> bool:
        address = self.indexer.address(a.op, a.index)
        is_same_element = a.size == b.size and address == self.indexer.address(b.op, b.index)
        return is_same_element and is_one_to_one(address, variables_of(nest_index), a.size)


class Overwrites:
    """Says whether memory may change between where a lazy op stands and where a root would really evaluate it."""

    def __init__(self, kernel: Kernel, dependences: Dependences, positions: Positions) -> None:
        self.dependences, self.positions = dependences, positions
        # After one of these, another hart may have changed any of the user's memory.
        self._barriers = [
            op for op in kernel.body.walk() if isinstance(op, ops.Fence) or (isinstance(op, ops.Atomic) and op.shared)
        ]

    def may_intervene(self, op: Op, consumers: Sequence[tuple[Op, Index]]) -> bool:
        """Whether a write may come between what `op` loads and one of the roots that need it, each at some index."""
        loads = [inner for inner in op.walk() if isinstance(inner, ops.Load)]
        if not loads:
            return False
        last_roots: dict[Index, Op] = {}  # whatever comes before an earlier root comes before these too
        for root, index in sorted(consumers, key=lambda consumer: self._last_point_before(op, consumer[0])):
            last_roots[index] = root
        return any(self._is_overwritten(op, loads, root, index) for index, root in last_roots.items())

    def _loop_around_only(self, root: Op, op: Op) -> Op | None:
        """The outermost loop that repeats `root` but not `op`."""
        around_op = self.positions.loops_around(op)
        return next((loop for loop in self.positions.loops_around(root) if loop not in around_op), None)

    def _last_point_before(self, op: Op, root: Op) -> int:
        """The last point in the text that can run between `op` and some run of `root`."""
        loop = self._loop_around_only(root, op)
        return self.positions.end_of[loop] if loop else self.positions.of[root]

    def _is_overwritten(self, op: Op, loads: list[ops.Load], root: Op, index: Index) -> bool:
        aliasing, position_of = self.dependences.aliasing, self.positions.of.__getitem__

        def in_between(candidates: Sequence[Op]) -> slice:
            start = bisect.bisect(candidates, position_of(op), key=position_of)
            stop = bisect.bisect(candidates, self._last_point_before(op, root), key=position_of)
            return slice(start, min(stop, start + MAX_WRITES_COMPARED + 1))

        reads_user_memory = not all(map(aliasing.buffer, loads))
        if reads_user_memory and any(barrier is not root for barrier in self._barriers[in_between(self._barriers)]):
            return True
        writes: list[ops.Access] = []
        for load in loads:
            candidates = aliasing.aliasing_writes(load)
            writes += candidates[in_between(candidates)]
        if not writes or not isinstance(op, (ops.Load, ops.If)) or len(writes) > MAX_WRITES_COMPARED:
            return bool(writes)
        indexer = self.dependences.indexer
        reached = indexer.reach_within(op, index) if isinstance(op, ops.If) else [Element(op.result, index)]
        reads = [IndexedAccess(load, at) for value, at in reached for load in loads if value is load.result]
        for write in writes:
            store = IndexedAccess(write, indexer.identity(write.pointer.shape))
            is_same_nest = write is root and not self._loop_around_only(root, op)
            nest_index = store.index if is_same_nest else None
            if any(self.dependences.between(read, store, nest_index) is Dependence.ANY for read in reads):
                return True
        return False


def is_one_to_one(address: Expr, variables: frozenset[Var], size: int) -> bool:
    """Whether elements of `size` bytes at different values of the variables are sure not to overlap.

    That is so if each stride, from the smallest up, steps over all that the smaller ones span.
    """
    strides = sorted((abs(address.coefficient(var) or 0), var.high) for var in variables)
    span = size
    for stride, last_position in strides:
        if stride < span:
            return False
        span += stride * last_position
    return span <= ADDRESS_SPACE
