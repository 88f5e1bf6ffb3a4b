"""Checks that a product may be computed where its roots stand, in blocks, and in any order.

That is sound if nothing in the kernel writes what the product reads, if nothing else writes where it does, and if
nothing between its roots could tell that they all move to the last one. There is one exception: the epilogue may read
the very element that a root then writes, as in C += A B. That is an *update*.
"""

from collections.abc import Sequence

from tritonrv.compiler.analysis.expressions import Index
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.contraction.product import Output, Product, Recurrence, Refusal
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Value


def check_hazards(kernel: Kernel, product: Product, aliasing: Aliasing, positions: Positions) -> list[ops.Load]:
    """Raises `Refusal` at any hazard but an update. Returns the loads of the old values."""
    uses = Uses(kernel.body)
    if any(uses.count(result) for root in product.roots for result in root.results):
        raise Refusal("the kernel uses what its atomic gives back")
    if not all(_ends_only_in(product.roots, total.result.value, uses) for total in product.totals):
        raise Refusal("its result is used by something other than a store, such as a reduction")
    _check_other_effects(kernel, product, aliasing, positions)

    in_loops = [factor for term in product.terms for factor in term.factors]
    in_loops += [total.updated for total in product.all_totals if isinstance(total, Recurrence)]
    in_loops += [total.start for total in product.all_totals if total.start and total not in product.totals]
    in_loops += [Element(bound) for loop in product.loops for bound in loop.op.operands if not bound.shape]
    for load, _ in _loads_under(in_loops, product):
        if aliasing.aliasing_writes(load):
            raise Refusal(f"a store may overlap {aliasing.describe(load)}, which it multiplies")

    old_values = _loads_of_old_values(product, aliasing, positions)
    if not all(_ends_only_in(product.roots, load.result, uses) for load in old_values):
        raise Refusal("the kernel has another use for the old values of its result")
    return old_values


def _check_other_effects(kernel: Kernel, product: Product, aliasing: Aliasing, positions: Positions) -> None:
    """Refuses what could observe the roots' order. A fallback does not count, as it runs in place of other code."""
    effects = [op for op in kernel.body.walk() if op.has_own_effect and not product.indexer.is_in_fallback(op)]
    others = [op for op in effects if op not in product.roots]
    if any(isinstance(op, (ops.Fence, ops.Atomic, ops.Load)) for op in others):
        raise Refusal("the kernel also has an atomic, a barrier or a volatile load, which orders its accesses")
    for root in product.roots:
        if any(write is not root and write in effects for write in aliasing.aliasing_writes(root)):
            raise Refusal(f"another store may overlap {aliasing.describe(root)}")
    between_roots = range(positions.of[product.roots[0]], positions.of[product.roots[-1]])
    if any(positions.of[op] in between_roots for op in others):
        raise Refusal("something else happens between its stores")
    for load in (load for load in kernel.body.find(ops.Load) if positions.of[load] in between_roots):
        earlier_roots = [root for root in product.roots if positions.of[root] < positions.of[load]]
        if any(write in earlier_roots for write in aliasing.aliasing_writes(load)):
            raise Refusal(f"it reads {aliasing.describe(load)} back between its stores")


def _loads_of_old_values(product: Product, aliasing: Aliasing, positions: Positions) -> list[ops.Load]:
    indexer = product.indexer

    def is_updated_by(write: ops.Access, load: ops.Load, index: Index) -> bool:
        if write not in product.roots or not isinstance(write, ops.Store) or write.dtype.size != load.dtype.size:
            return False
        comes_first = positions.block_of(load) is product.block and positions.of[load] < positions.of[write]
        return comes_first and indexer.address(write, product.index) is indexer.address(load, index)

    starts = [total.start for total in product.totals if total.start]
    stored = [element for root in product.roots for element in indexer.inputs(root, product.index)]
    old_values = []
    for load, index in _loads_under(starts + stored, product):
        writes = [write for write in aliasing.aliasing_writes(load) if not indexer.is_in_fallback(write)]
        if not all(is_updated_by(write, load, index) for write in writes):
            raise Refusal(f"a store may overlap {aliasing.describe(load)}, which its result depends on")
        old_values += [load] if writes else []
    return old_values


def _loads_under(elements: Sequence[Element], product: Product) -> list[tuple[ops.Load, Index]]:
    """The loads that will be made again: those of tiles, and those of scalars in the product's loops."""
    in_loops = {value for loop in product.loops for value in loop.inside}
    totals = {total.result.value for total in product.all_totals}
    loads, pending, seen = [], list(elements), set(elements)
    while pending:
        value, index = pending.pop()
        op = value.op
        if not op or value in totals or not (value.shape or value in in_loops) or op.regions:
            continue
        if isinstance(op, ops.Load):
            loads.append((op, index))
        further = [element for element in product.indexer.inputs(op, index) if element not in seen]
        pending += further
        seen.update(further)
    return loads


def _ends_only_in(roots: Sequence[Output], tile: Value, uses: Uses) -> bool:
    """Whether all that is computed from the tile goes to these roots, so that it is dead once they are gone."""
    pending, seen = [tile], {tile}
    while pending:
        for user in uses.users(pending.pop()):
            if user in roots:
                continue
            is_lazy = isinstance(user, (ops.Elementwise, ops.View, ops.Dot, ops.Load)) and bool(user.results[0].shape)
            if not (is_lazy or isinstance(user, ops.For)) or user.has_effects():
                return False
            further = [result for result in user.results if result.shape and result not in seen]
            pending += further
            seen.update(further)
    return True
