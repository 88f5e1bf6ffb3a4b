"""Says when the tiles of several programs may be joined, and computed later than the programs would have.

Programs must behave as if they ran in ascending order. Joining keeps to that if the product's stores are the only
effects of the grid, if nothing that the grid loads is written by them, and if no two tiles write the same address. The
first two are checked here. The last depends on strides, so the kernel checks it at run time, with `StoreLayout`.
Atomics that only add, or combine in some such way, may come in any order.

Tiles are joined only if they agree in their *keys*: the scalars of the program, beyond its origins, that the product
still needs. A batch's number is a key, and so is the part of K in a split-K grid.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.expressions import Expr, Opaque
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder
from tritonrv.compiler.contraction.product import Output, Product
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Value
from tritonrv.compiler.ir.types import I1, I32, MAX_SYMBOLIC_LENGTH, PTR
from tritonrv.compiler.numerics.number import Num, where


@dataclass(frozen=True)
class Box:
    """The least and the greatest position of some tiles along the rows, the columns and each key."""

    lows: Sequence[Num]
    highs: Sequence[Num]
    keys: Sequence[Value] = ()

    @property
    def spans(self) -> list[Num]:
        return [high - low for low, high in zip(self.lows, self.highs, strict=True)]


class StoreLayout:
    """How a root's address changes along each axis. `strides` has None for an axis that is not evenly spaced."""

    def __init__(self, product: Product, root: Output) -> None:
        self.product, self.root = product, root
        trial = ProductBuilder(Block(), product.loc)
        positions = [Computed(trial.positions((2, 2), axis), -LARGEST_I64_INDEX, LARGEST_I64_INDEX) for axis in (0, 1)]
        reindexer = Reindexer(trial, product, {axis: position.expr for axis, position in enumerate(positions)})
        _, self.offset = reindexer.base_and_offset(root, product.index)
        reindexer.integer(self.offset)
        self.scalars = [value for op in trial.block.ops for value in op.operands]
        self.is_gathered = bool(reindexer.loaded)
        self.strides = [self._stride(axis, position) for axis, position in enumerate(positions)]

    @property
    def can_be_checked(self) -> bool:
        return any(self.strides) and not self.is_gathered

    def key_strides(self, keys: Sequence[Value]) -> list[Expr] | None:
        """How far each key moves the address, unless that depends on a position or on a key."""
        atoms = [self.product.indexer.opaque(Element(key)) for key in keys]
        strides = [stride for atom in atoms if (stride := self.offset.derivative(atom))]
        is_linear = all(isinstance(atom, Opaque) and atom not in atoms for each in strides for atom in each.atoms())
        return strides if is_linear and len(strides) == len(keys) and all(self.strides) else None

    def is_one_to_one(self, b: ProductBuilder, box: Box) -> Num:
        """Whether all the elements of the box have addresses of their own. Keys without strides must not vary."""
        compute = Reindexer(b, self.product, {}).integer
        if not all(self.strides):
            (even_axis, stride), = ((axis, stride) for axis, stride in enumerate(self.strides) if stride)
            return self._lines_stay_apart(b, box, even_axis, b.number(compute(stride)))
        strides = [b.number(compute(stride)) for stride in [*self.strides, *(self.key_strides(box.keys) or [])] if stride]
        return _strides_nest(b, self.root.dtype.size, strides, box.spans[: len(strides)])

    def _stride(self, axis: int, position: Computed) -> Expr | None:
        stride = self.offset.derivative(position)
        if stride is None or not all(isinstance(atom, Opaque) for atom in stride.atoms()):
            return None
        others = [atom.value for atom in self.offset.atoms() if isinstance(atom, Computed) and atom is not position]
        return None if any(value.shape and value.shape[axis] != 1 for value in others) else stride

    def _lines_stay_apart(self, b: ProductBuilder, box: Box, even_axis: int, stride: Num) -> Num:
        """For a store such as a convolution's, whose pixels are split into an image, a row and a column.

        Each position on the uneven axis starts a *line* of elements that are `stride` apart. Take the line's offset as
        `stride * quotient + remainder`. Two lines can meet only if their remainders overlap and their quotients are
        within a line's length. So none meet if each line has the quotient of the one before it and a greater remainder,
        or else a quotient that is greater by more than that length.
        """
        axis, size = 1 - even_axis, self.root.dtype.size
        pairs = b.span(box.lows[axis], box.spans[axis].min(MAX_SYMBOLIC_LENGTH), MAX_SYMBOLIC_LENGTH)
        first = Computed(box.lows[even_axis].value, -LARGEST_I64_INDEX, LARGEST_I64_INDEX).expr
        position = b.coordinate(pairs, axis=0, lowest=-LARGEST_I64_INDEX)
        fails, parts = Num(b, b.const(0, I1)), []
        for line in (position, position + 1):
            reindexer = Reindexer(b, self.product, {axis: line, even_axis: first})
            offset = b.number(reindexer.integer(reindexer.base_and_offset(self.root, self.product.index)[1]))
            quotient = offset.apply("udiv", stride)
            remainder = offset - quotient * stride
            fails |= (offset < 0) | (remainder > stride - size)
            parts.append((quotient, remainder))
        (quotient, remainder), (next_quotient, next_remainder) = parts
        is_beside = next_quotient.eq(quotient) & (next_remainder - remainder >= size)
        fails |= ~(is_beside | (next_quotient - quotient > box.spans[even_axis]))
        flags = b.broadcast(b.resize(fails.value, I32), (pairs.length, 1))
        none_fails = Num(b, b.reduce("or", b.reshape(flags, (pairs.length,)), axis=0)).eq(0)
        return none_fails & (stride >= size) & pairs.size.eq(box.spans[axis])


def store_layouts(product: Product) -> list[StoreLayout]:
    """One for each root whose order matters."""
    ordered = [root for root in product.roots if not (isinstance(root, ops.AtomicRmw) and plain_combiner(root))]
    return [StoreLayout(product, root) for root in ordered]


def obstacle_to_growth(product: Product, grid: ops.While, aliasing: Aliasing, scalars: Collection[Value]) -> str | None:
    """Why each program must compute its own tile. `scalars` are those that the product needs."""
    for op in grid.walk():
        if op.has_own_effect and op not in product.roots:
            if product.indexer.is_in_fallback(op):
                return "each program checks a loaded index against overflow"
            return "the program does more than store this product"
        if isinstance(op, ops.Load) and op not in product.in_place and aliasing.aliasing_writes(op):
            return f"a store may overlap {aliasing.describe(op)}, which a later program may read"
    if not all(layout.can_be_checked for layout in store_layouts(product)):
        return "the addresses of its stores are loaded, or uneven along both axes, so those of two programs might collide"
    if any(scalar.dtype is PTR for scalar in set(grid.defined_inside()).intersection(scalars)):
        return "each program has a pointer of its own, which is not an argument plus an offset"
    return None


def _strides_nest(b: ProductBuilder, size: int, strides: Sequence[Num], spans: Sequence[Num]) -> Num:
    """Whether each stride steps over all that the strides no larger than it cover. An axis of one position has none."""
    magnitudes = [stride.max(-stride) for stride in strides]
    result = Num(b, b.true())
    for axis, (magnitude, span) in enumerate(zip(magnitudes, spans, strict=True)):
        covered = b.number(size)
        for other, (other_magnitude, other_span) in enumerate(zip(magnitudes, spans, strict=True)):
            if other != axis:
                covered += where(other_magnitude <= magnitude, other_magnitude * other_span, 0)
        result &= span.eq(0) | (magnitude >= covered)
    return result
