"""Writes the check, made at run time, that no two elements of some tiles are stored to the same address."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.expressions import ZERO, Expr, Opaque
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder
from tritonrv.compiler.contraction.product import Output, Product
from tritonrv.compiler.contraction.reindexing import Coordinates, Reindexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Value
from tritonrv.compiler.ir.types import I1, I32, MAX_SYMBOLIC_LENGTH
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
        reindexer = Reindexer(trial, product, Coordinates({axis: each.expr for axis, each in enumerate(positions)}))
        base, self.offset = reindexer.base_and_offset(root, product.index)
        trial.integer(self.offset)
        self.scalars = [value for op in trial.block.ops for value in op.operands]  # the check needs none but these
        self.is_gathered = bool(reindexer.loaded)
        has_one_base = not base.shape  # `tl.where` may choose among several
        self.strides = [self._stride(axis, each) if has_one_base else None for axis, each in enumerate(positions)]

    @property
    def can_be_checked(self) -> bool:
        return any(self.strides) and not self.is_gathered

    def key_strides(self, keys: Sequence[Value]) -> list[Expr] | None:
        """How far each key moves the address, unless one does not, or that depends on a position or on a key."""
        atoms = [self.product.indexer.opaque(Element(key)) for key in keys]
        strides = [stride for atom in atoms if (stride := self.offset.derivative(atom)) and stride is not ZERO]
        is_linear = all(isinstance(atom, Opaque) and atom not in atoms for each in strides for atom in each.atoms())
        return strides if is_linear and len(strides) == len(keys) and all(self.strides) else None

    def is_one_to_one(self, b: ProductBuilder, box: Box) -> Num:
        """Whether all the elements of the box have addresses of their own. Keys without strides must not vary."""
        if not all(self.strides):
            even_axis, stride = next((axis, stride) for axis, stride in enumerate(self.strides) if stride)
            return self._lines_stay_apart(b, box, even_axis, b.number(b.integer(stride)))
        exprs = [*self.strides, *(self.key_strides(box.keys) or [])]
        strides = [b.number(b.integer(stride)) for stride in exprs if stride]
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
            reindexer = Reindexer(b, self.product, Coordinates({axis: line, even_axis: first}))
            _, offset_of_line = reindexer.base_and_offset(self.root, self.product.index)
            offset = b.number(b.integer(offset_of_line))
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


def _strides_nest(b: ProductBuilder, size: int, strides: Sequence[Num], spans: Sequence[Num]) -> Num:
    """Whether each stride steps over all that the strides no larger than it cover. It needn't if its span is 0."""
    magnitudes = [stride.max(-stride) for stride in strides]
    result = Num(b, b.true())
    for axis, (magnitude, span) in enumerate(zip(magnitudes, spans, strict=True)):
        covered = b.number(size)
        for other, (other_magnitude, other_span) in enumerate(zip(magnitudes, spans, strict=True)):
            if other != axis:
                covered += where(other_magnitude <= magnitude, other_magnitude * other_span, 0)
        result &= span.eq(0) | (magnitude >= covered)
    return result
