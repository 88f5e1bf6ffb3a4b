"""Says when the tiles of several programs may be joined, and computed later than the programs would have.

Programs must behave as if they ran in ascending order. Joining keeps to that if the product's stores are the only
effects of the grid, if nothing that the grid loads is written by them, and if no two tiles write the same address. The
first two are checked here. The last depends on strides, so the kernel checks it at run time, with `is_one_to_one`.
Atomics that only add, or combine in some such way, may come in any order.

Tiles are joined only if they agree in their *keys*: the scalars of the program, beyond its origins, that the product
still needs. A batch's number is a key, and so is the part of K in a split-K grid.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.expressions import Atom, Expr, Opaque
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Value
from tritonrv.compiler.ir.types import I64, PTR, Type
from tritonrv.compiler.numerics.number import Num, where


@dataclass(frozen=True)
class StoreLayout:
    """A store whose address is `strides[ROWS] * row + strides[COLUMNS] * column + rest`, with scalars for all three."""

    size: int
    strides: tuple[Expr, Expr]
    rest: Expr

    def key_strides(self, keys: Sequence[Atom]) -> list[Expr] | None:
        """How far each key moves the address, unless that depends on a position or on a key."""
        strides = [self.rest.derivative(key) for key in keys]
        known = [stride for stride in strides if stride is not None]
        is_linear = len(known) == len(keys) and all(set(each.atoms()).isdisjoint(keys) for each in [*known, *self.strides])
        return known if is_linear else None


def store_layouts(product: Product) -> list[StoreLayout] | None:
    """One for each root whose order matters, or None if one of those is not evenly spaced along both axes."""
    positions = [Computed(Value(Type(I64)), -(1 << 60), 1 << 60) for _ in product.axes]
    b = ProductBuilder(Block(), product.loc)
    reindexer = Reindexer(b, product, {axis: position.expr for axis, position in enumerate(positions)})
    layouts = []
    for root in product.roots:
        if isinstance(root, ops.AtomicRmw) and plain_combiner(root):
            continue
        address = reindexer.substitute(product.indexer.address(root, product.index), is_address=True)
        rows, columns = (address.derivative(position) for position in positions)
        if rows is None or columns is None:
            return None
        rest = address - rows * positions[ROWS].expr - columns * positions[COLUMNS].expr
        if not all(isinstance(atom, Opaque) for expr in (rows, columns, rest) for atom in expr.atoms()):
            return None
        layouts.append(StoreLayout(root.dtype.size, (rows, columns), rest))
    return layouts


def obstacle_to_growth(product: Product, grid: ops.While, aliasing: Aliasing, scalars: Collection[Value]) -> str | None:
    """Why each program must compute its own tile. `scalars` are those that the product needs."""
    for op in grid.walk():
        if op.has_own_effect and op not in product.roots:
            if product.indexer.is_in_fallback(op):
                return "each program checks a loaded index against overflow"
            return "the program does more than store this product"
        if isinstance(op, ops.Load) and op not in product.in_place and aliasing.aliasing_writes(op):
            return f"a store may overlap {aliasing.describe(op)}, which a later program may read"
    if store_layouts(product) is None:
        return "its stores are not evenly spaced, so those of two programs might collide"
    if any(scalar.dtype is PTR for scalar in set(grid.defined_inside()).intersection(scalars)):
        return "each program has a pointer of its own, which is not an argument plus an offset"
    return None


def key_atoms(product: Product, keys: Sequence[Value]) -> list[Atom]:
    return [product.indexer.opaque(Element(key)) for key in keys]


def is_one_to_one(b: ProductBuilder, size: int, strides: Sequence[Num], spans: Sequence[Num]) -> Num:
    """Whether all the elements of a box have addresses of their own. Its last position on each axis is that axis's span.

    That is so if each stride steps over all that the strides no larger than it cover.
    """
    magnitudes = [stride.max(-stride) for stride in strides]
    result = Num(b, b.true())
    for axis, (magnitude, span) in enumerate(zip(magnitudes, spans, strict=True)):
        covered = b.number(size)
        for other, (other_magnitude, other_span) in enumerate(zip(magnitudes, spans, strict=True)):
            if other != axis:
                covered += where(other_magnitude <= magnitude, other_magnitude * other_span, 0)
        result &= span.eq(0) | (magnitude >= covered)
    return result
