"""One cache block of a product's result: its sums in scratch, and the elementwise code that reads them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import ProductBuilder, Span
from tritonrv.compiler.contraction.product import Product
from tritonrv.compiler.contraction.reindexing import Coordinates, Reindexer
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.rewrite import clone
from tritonrv.compiler.ir.types import Type
from tritonrv.compiler.transforms.scratch import new_buffer, strided_pointers

# Gives a span of one axis of the product as positions in the whole result, for a tile that has them along some axis.
Positions = Callable[[int, Span, int], Expr]


class ResultBlock:
    """`axes` are the product's axes that its rows and its columns run along.

    A buffer is named by the element of the kernel that it holds for every position. Its sums lie panel by panel, so
    that those of one register tile are contiguous, and spread over all the sets of L1.
    """

    def __init__(
        self, b: ProductBuilder, product: Product, axes: tuple[int, int], positions: Positions,
        rows: Span, columns: Span, panel_width: int,
    ) -> None:  # fmt: skip
        self.b, self.product, self.positions = b, product, positions
        self.row_axis, self.column_axis = axes
        self.rows, self.columns, self.panel_width = rows, columns, min(panel_width, columns.limit)
        self._buffers: dict[Element, Value] = {}

    def for_panels(self, body: Callable[[Span], None]) -> None:
        if self.panel_width == self.columns.limit:
            body(self.columns)
        else:
            self.b.for_blocks(self.columns.start, self.columns.stop, self.panel_width, body)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The buffers that are made within a loop can't be used after it."""
        outer = dict(self._buffers)
        yield
        self._buffers = outer

    def allocate(self, tile: Element) -> None:
        self._buffers[tile] = new_buffer(self.b, self.rows.limit * self.columns.limit * tile.value.dtype.size)

    def share(self, tile: Element, other: Element) -> None:
        self._buffers[tile] = self._buffers[other]

    def load(self, tile: Element, rows: Span, panel: Span) -> Value:
        return self.b.load(self._pointers(tile, rows, panel), tile.value.dtype)

    def store(self, tile: Element, panel: Span, new: Value, condition: Value | None = None) -> None:
        self.b.store(self._pointers(tile, self.rows, panel), new, condition)

    def tile(self, element: Element, panel: Span, at: Coordinates) -> Value:
        """One panel of a tile of the kernel, which may use any of the sums in scratch."""
        value = self._reindexer(self.rows, panel, at).value(element)
        return self.b.broadcast(value, (self.rows.length, panel.length))

    def assign(self, tile: Element, element: Element, at: Coordinates) -> None:
        self.for_panels(lambda panel: self.store(tile, panel, self.tile(element, panel, at)))

    def write_roots(self, rows: Span, panel: Span, in_registers: Mapping[Element, Value], condition: Value) -> None:
        """Every value is computed before the first is stored, since one may need the old value of another."""
        b, index, shape = self.b, self.product.index, (rows.length, panel.length)
        reindexer = self._reindexer(rows, panel, Coordinates(given=in_registers))
        all_operands = []
        for root in self.product.roots:
            pointer = b.broadcast(reindexer.pointer(root, index), shape)
            value = b.broadcast(reindexer.value(element_of(root.value, index)), shape)
            mask = b.apply("and", reindexer.mask(root, index), condition)
            all_operands.append([pointer, value, b.broadcast(mask, shape) if mask.shape else mask])
        for root, operands in zip(self.product.roots, all_operands, strict=True):
            b.loc = root.loc
            types = [Type(result.dtype, shape) for result in root.results]
            b.emit(root.name, operands, types, [clone(region, root.loc) for region in root.regions], **root.attrs)

    def _reindexer(self, rows: Span, panel: Span, at: Coordinates) -> Reindexer:
        """It is given a load of every buffer. Those that it has no use for are dead code."""
        positions = {
            self.row_axis: self.positions(self.row_axis, rows, 0),
            self.column_axis: self.positions(self.column_axis, panel, 1),
        }
        in_scratch = {tile: self.load(tile, rows, panel) for tile in self._buffers}
        return Reindexer(self.b, self.product, replace(at, positions=positions, given={**in_scratch, **at.given}))

    def _pointers(self, tile: Element, rows: Span, panel: Span) -> Value:
        size, width = tile.value.dtype.size, self.panel_width
        first = (panel.start - self.columns.start) * self.rows.limit + (rows.start - self.rows.start) * width
        start = self.b.apply("addptr", self._buffers[tile], first.value, size=size)
        return strided_pointers(self.b, start, (rows.length, panel.length), (width * size, size))
