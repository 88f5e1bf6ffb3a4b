"""Finds the parts of scratch tiles that nothing will read, so that the nests that write them can stop short.

    store(S, dot(a, b)); store(out, load(S), mask=row < m)    ->    the first nest too runs only while row < m

A block of 64 rows that holds three tokens then costs what three rows do. This is a backward dataflow analysis, like
Halide's bounds inference. Limits flow from a nest's stores to the nest, from the nest to the buffers that it loads, and
from a buffer to the stores that fill it.

It is sound because a limit passes to a buffer only if every nest that reads the buffer keeps within that limit, and if
its scalars have the same values for all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tritonrv.compiler.analysis.dependence import IndexedAccess, accesses_of
from tritonrv.compiler.analysis.expressions import Expr, Opaque, Var, variables_of
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value


class _BufferAxis(NamedTuple):
    """A buffer has no shape of its own, so an axis is known by its stride in bytes and its length."""

    stride: int
    length: int


class _BufferLimit(NamedTuple):
    """Only the positions on `axis` with `coefficient * position + rest >= 0` are read."""

    axis: _BufferAxis
    coefficient: int
    rest: Expr


@dataclass
class _NestAccesses:
    nest: ops.Nest
    loads: list[IndexedAccess]
    stores: list[IndexedAccess]
    trimmable: frozenset[Var]  # the axes of which the nest may leave out parts


def find_demand(kernel: Kernel, indexer: Indexer, aliasing: Aliasing) -> dict[Op, list[Condition]]:
    """For each nest and each store in one, the conditions outside which it is not needed. Each bounds one axis."""
    if not kernel.body.find(ops.Buffer):
        return {}
    return _Demand(kernel, indexer, aliasing).solve()


class _Demand:
    def __init__(self, kernel: Kernel, indexer: Indexer, aliasing: Aliasing) -> None:
        self.indexer, self.aliasing = indexer, aliasing
        self.positions = Positions(kernel)
        self.nests: list[_NestAccesses] = []
        self.nest_of: dict[Value, Op] = {}  # for the result of a reduction, which can be used once its nest has ended
        # A buffer that is missing here is not known to be read at all. One with no limits is read whole.
        self.limits_of: dict[Value | None, set[_BufferLimit]] = {}
        self._survey(kernel.body)

    def solve(self) -> dict[Op, list[Condition]]:
        """Starts from "nothing is needed" and widens that, so that tiles which are carried round a loop have limits."""
        limits: dict[Op, set[Expr]] = {}
        # Last come the nests whose results nothing reads. They run whole, and may load addresses that must be valid.
        for include_unread in (False, True):
            changed = True
            while changed:
                changed = False
                for accesses in reversed(self.nests):
                    found = self._limits_of_nest(accesses)
                    if found is not None or include_unread:
                        limits[accesses.nest] = found or set()
                        changed |= self._pass_to_buffers(accesses, found or set())
        for accesses in self.nests:
            for store in accesses.stores:
                limits[store.op] = self._limits_of_store(store, accesses.nest) or set()
        return {op: [Condition(expr) for expr in sorted(exprs, key=_stable_order)] for op, exprs in limits.items()}

    def _survey(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, ops.Nest):
                self._add_nest(op)
            elif isinstance(op, ops.Control) and not op.lazy:
                for region in op.regions:
                    self._survey(region)
            elif isinstance(op, ops.Report):
                self.limits_of.update((buffer, set()) for buffer in self.aliasing.origins(op.data))
            elif isinstance(op, (ops.Load, ops.Reshape)) and not op.result.shape:
                loads = accesses_of(self.indexer, op, ())
                self.limits_of.update((self.aliasing.buffer(load.op), set()) for load in loads)

    def _add_nest(self, nest: ops.Nest) -> None:
        index, axis = self.indexer.identity(nest.shape), nest.combined_axis
        other_axes = index if axis is None else index[:axis] + index[axis + 1 :]
        self.nest_of.update((result, nest) for root in nest.roots for result in root.results)
        accesses = [access for root in nest.roots for access in accesses_of(self.indexer, root, index)]
        accesses += [IndexedAccess(store, other_axes) for store in nest.epilogue.find(ops.Store)]
        must_run_whole = nest.body.find(ops.Atomic, ops.Report) or self.indexer.mixes_lanes(nest)
        loads = [access for access in accesses if not access.writes]
        stores = [access for access in accesses if access.writes]
        trimmable = frozenset() if must_run_whole else variables_of(other_axes)
        self.nests.append(_NestAccesses(nest, loads, stores, trimmable))

    def _limits_of_nest(self, accesses: _NestAccesses) -> set[Expr] | None:
        """The limits that all the nest's stores keep to, or None while none of them is known to be needed."""
        common: set[Expr] | None = None if accesses.stores and accesses.trimmable else set()
        for store in accesses.stores:
            limits = self._limits_of_store(store, accesses.nest)
            if limits is not None:
                limits = {expr for expr in limits if expr.variables <= accesses.trimmable}
                common = limits if common is None else common & limits
        return common

    def _limits_of_store(self, store: IndexedAccess, nest: ops.Nest) -> set[Expr] | None:
        """A store to the user's memory is limited by its mask, and one to a buffer by what is read of that."""
        buffer = self.aliasing.buffer(store.op)
        if buffer is None:
            guards = [guard.expr for guard in self.indexer.guards(store.op, store.index)]
            return {expr for expr in guards if len(expr.variables) == 1 and expr.coefficient(*expr.variables)}
        if buffer not in self.limits_of:
            return None
        return {
            var.expr * limit.coefficient + limit.rest
            for limit in self.limits_of[buffer]
            for var, axis in self._buffer_axes(store).items()
            if axis == limit.axis and self._is_known_before(limit.rest, nest)
        }

    def _pass_to_buffers(self, accesses: _NestAccesses, limits: set[Expr]) -> bool:
        """Notes what a nest with these limits reads of each buffer. Returns whether that was news."""
        changed = False
        for load in accesses.loads:
            buffer = self.aliasing.buffer(load.op)
            if buffer is None or self._is_forwarded(load, accesses):
                continue
            of_this_load = {
                _BufferLimit(axis, coefficient, expr - var.expr * coefficient)
                for var, axis in self._buffer_axes(load).items()
                for expr in limits
                if (coefficient := expr.coefficient(var)) and self._is_invariant_for(expr, buffer)
            }
            of_all_loads = of_this_load & self.limits_of.get(buffer, of_this_load)
            changed |= of_all_loads != self.limits_of.get(buffer)
            self.limits_of[buffer] = of_all_loads
        return changed

    def _buffer_axes(self, access: IndexedAccess) -> dict[Var, _BufferAxis]:
        """The buffer's axis that each variable runs along. It is empty unless the access covers the buffer exactly."""
        buffer = self.aliasing.buffer(access.op)
        assert buffer and isinstance(buffer.op, ops.Buffer)
        offset = self.indexer.address(access.op, access.index) - self.indexer.expr(Element(buffer))
        axes = {var: _BufferAxis(offset.coefficient(var) or 0, var.extent) for var in offset.variables}
        covered = access.size
        for axis in sorted(axes.values()):
            if axis.stride != covered:
                return {}
            covered *= axis.length
        return axes if covered == buffer.op.size and len(offset.terms) == len(axes) else {}

    def _is_forwarded(self, load: IndexedAccess, accesses: _NestAccesses) -> bool:
        """Whether the nest reads what it has just stored itself, which then never comes from memory."""
        writes = self.aliasing.aliasing_writes(load.op)
        address = self.indexer.address(load.op, load.index)
        own_stores = [store for store in accesses.stores if writes == [store.op]]
        return any(self.indexer.address(store.op, store.index) is address for store in own_stores)

    def _is_invariant_for(self, expr: Expr, buffer: Value) -> bool:
        """Whether the expression's scalars stay the same throughout the buffer's life."""

        def is_defined_outside(scalar: Value) -> bool:
            block = self.positions.block_of(self.nest_of.get(scalar, scalar))
            return self.positions.encloses(block, buffer)

        return _has_only_scalars_that(expr, is_defined_outside)

    def _is_known_before(self, expr: Expr, nest: Op) -> bool:
        def dominates_nest(scalar: Value) -> bool:
            definition = self.nest_of.get(scalar, scalar)
            comes_first = self.positions.of[definition] < self.positions.of[nest]
            return comes_first and self.positions.encloses(self.positions.block_of(definition), nest)

        return _has_only_scalars_that(expr, dominates_nest)


def _has_only_scalars_that(expr: Expr, test: Callable[[Value], bool]) -> bool:
    """An element of a tile never passes: it is read where it is used, and an earlier nest would read it too soon."""
    unknowns = [atom for atom in expr.atoms() if not isinstance(atom, Var)]
    return all(isinstance(atom, Opaque) and not atom.value.shape and test(atom.value) for atom in unknowns)


def _stable_order(expr: Expr) -> list[tuple[tuple[int, ...], int]]:
    return sorted((tuple(atom.serial for atom in monomial), number) for monomial, number in expr.terms.items())
