"""Finds the parts of scratch tiles that nothing will read, so that the nests that write them can stop short.

    store(S, dot(a, b)); store(out, load(S), mask=row < m)    ->    the first nest too runs only while row < m

A block of 64 rows that holds three tokens then costs what three do. Sound because a bound passes to a buffer only
if every nest that reads the buffer keeps within that bound, and its scalars are the same for all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tritonrv.compiler.analysis.aliasing import Access, Aliasing
from tritonrv.compiler.analysis.expressions import Expr, Opaque, Var, variables_of
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import ATOMICS, CONTROL

Digit = tuple[int, int]  # an axis of a buffer, by its stride in bytes and its length
Bound = tuple[Digit, int, Expr]  # slope * position + rest >= 0


@dataclass
class _Nest:
    op: Op
    loads: list[Access]
    stores: list[Access]
    axes: frozenset[Var]  # those that it may leave out parts of


def find_bounds(kernel: Kernel, indexer: Indexer, aliasing: Aliasing) -> dict[Op, list[Condition]]:
    """For each nest, and each store to scratch, conditions on one axis each outside which it is not needed."""
    if not any(op.name == "buffer" for op in kernel.body.walk()):
        return {}
    return _Demand(kernel, indexer, aliasing).solve()


class _Demand:
    def __init__(self, kernel: Kernel, indexer: Indexer, aliasing: Aliasing) -> None:
        self.indexer, self.aliasing = indexer, aliasing
        self.nests: list[_Nest] = []
        self.whole: set[Value | None] = {None}  # buffers that are needed whole; None is the user's memory
        self.positions = Positions(kernel)
        self.nest_of: dict[Value, Op] = {}  # for the result of a reduction, which can be used once its nest has ended
        self._survey(kernel.body)
        self.stores_to: dict[Value | None, list[Access]] = {}
        for store in (store for nest in self.nests for store in nest.stores):
            self.stores_to.setdefault(aliasing.buffer(store.op), []).append(store)

    def _survey(self, block: Block) -> None:
        for op in block.ops:
            if op.name == "nest":
                self._add_nest(op)
            elif op.name in CONTROL and not op.attrs.get("lazy"):
                for region in op.regions:
                    self._survey(region)
            elif op.name == "report":
                self.whole.update(self.aliasing.origins(op.operands[3]))
            elif op.name in ("load", "reshape") and not op.result.shape:
                self.whole.update(self.aliasing.buffer(access.op) for access in self.aliasing.of_root(op, ()))

    def _add_nest(self, nest: Op) -> None:
        index, roots = self.indexer.identity(nest.attrs["shape"]), nest.regions[0].ops
        self.nest_of.update((result, nest) for root in roots for result in root.results)
        accesses = [access for root in roots for access in self.aliasing.of_root(root, index)]
        axis = next((root.attrs["axis"] for root in roots if "axis" in root.attrs), None)
        free = index if axis is None else index[:axis] + index[axis + 1 :]
        accesses += [Access(store, free) for region in nest.regions[1:] for store in region.ops]
        acts = any(op.name in ATOMICS or op.name == "report" for op in nest.walk())
        loads, stores = ([access for access in accesses if access.writes == writes] for writes in (False, True))
        self.nests.append(_Nest(nest, loads, stores, frozenset() if acts else variables_of(free)))

    def _digits(self, access: Access) -> dict[Var, Digit] | None:
        """Which of a buffer's axes each variable runs along, if the access covers the buffer plainly."""
        buffer = self.aliasing.buffer(access.op)
        if buffer is None or buffer.op is None:
            return None
        offset = self.indexer.address(access.op, access.index) - self.indexer.form(buffer, ())
        digits = {var: (offset.coefficient(var) or 0, var.extent) for var in offset.variables}
        span = access.size
        for stride, length in sorted(digits.values()):
            span = span * length if stride == span else -1
        return digits if span == buffer.op.attrs["size"] and len(offset.terms) == len(digits) else None

    def solve(self) -> dict[Op, list[Condition]]:
        """Start from 'nothing is needed' and widen until it settles, so that tiles carried round a loop have bounds."""
        needs: dict[Value | None, set[Bound]] = {buffer: set() for buffer in self.whole}
        bounds: dict[Op, set[Expr]] = {}
        changed, unread = True, False
        while changed or not unread:
            # Last come the nests whose results nothing reads. They run whole, and may load addresses.
            changed, unread = False, unread or not changed
            for nest in reversed(self.nests):
                limits = self._limits(nest, needs)
                if limits is None and not unread:
                    continue
                limits = limits or set()
                bounds[nest.op] = limits
                for load in [each for each in nest.loads if not self._is_forwarded(each, nest)]:
                    buffer, digits = self.aliasing.buffer(load.op), self._digits(load) or {}
                    passed = {
                        (digit, slope, form - var.expr * slope)
                        for form in limits
                        for var, digit in digits.items()
                        if (slope := form.coefficient(var) or 0) and buffer and self._is_steady(form, buffer)
                    }
                    passed &= needs.get(buffer, passed)
                    changed |= passed != needs.get(buffer)
                    needs[buffer] = passed
        for nest in self.nests:
            bounds.update((store.op, self._needed(nest, store, needs) or set()) for store in nest.stores)
        return {
            nest: [Condition(form) for form in sorted(forms, key=lambda form: sorted(form.terms.items()))]
            for nest, forms in bounds.items()
        }

    def _is_forwarded(self, load: Access, nest: _Nest) -> bool:
        """Whether the nest reads what it has just stored itself, which then never comes from memory."""
        buffer, address = self.aliasing.buffer(load.op), self.indexer.address(load.op, load.index)
        stores = self.stores_to.get(buffer, [])
        return (
            bool(buffer)
            and len(stores) == 1
            and stores[0] in nest.stores
            and self.indexer.address(stores[0].op, stores[0].index) is address
        )

    def _limits(self, nest: _Nest, needs: dict[Value | None, set[Bound]]) -> set[Expr] | None:
        """The bounds that all the nest's stores keep to, or None while none of them is known to be needed."""
        limits: set[Expr] | None = None if nest.stores and nest.axes else set()
        for store in nest.stores:
            own = self._needed(nest, store, needs)
            if own is not None:
                own = {form for form in own if form.variables <= nest.axes}
                limits = own if limits is None else limits & own
        return limits

    def _needed(self, nest: _Nest, store: Access, needs: dict[Value | None, set[Bound]]) -> set[Expr] | None:
        buffer = self.aliasing.buffer(store.op)
        if buffer is None:
            forms = [guard.expr for guard in self.indexer.guards(store.op, store.index)]
            return {form for form in forms if len(form.variables) == 1 and form.coefficient(*form.variables)}
        if buffer not in needs:
            return None
        return {
            var.expr * slope + rest
            for digit, slope, rest in needs[buffer]
            for var, own in (self._digits(store) or {}).items()
            if own == digit and self._is_known_at(rest, nest.op)
        }

    def _is_steady(self, form: Expr, buffer: Value) -> bool:
        """Whether the form's scalars stay the same throughout the buffer's life."""
        positions = self.positions

        def is_made_outside(scalar: Value) -> bool:
            return positions.encloses(positions.block_of(self.nest_of.get(scalar, scalar)), buffer)

        return _all_scalars(form, is_made_outside)

    def _is_known_at(self, form: Expr, nest: Op) -> bool:
        positions = self.positions

        def is_made_before(scalar: Value) -> bool:
            maker = self.nest_of.get(scalar, scalar)
            return positions.of[maker] < positions.of[nest] and positions.encloses(positions.block_of(maker), nest)

        return _all_scalars(form, is_made_before)


def _all_scalars(form: Expr, test: Callable[[Value], bool]) -> bool:
    """An element of a tile never passes: it is read where it is used, and an earlier nest would read it too soon."""
    unknowns = [atom for atom in form.atoms() if not isinstance(atom, Var)]
    return all(isinstance(atom, Opaque) and not atom.value.shape and test(atom.value) for atom in unknowns)
