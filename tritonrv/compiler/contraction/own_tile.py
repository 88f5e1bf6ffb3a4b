"""The part of a product's result that one program stores, and the place in the program where it does."""

from tritonrv.compiler.contraction.blocking import Interval, Rectangle
from tritonrv.compiler.contraction.builder import ProductBuilder
from tritonrv.compiler.contraction.product import Axis, Product
from tritonrv.compiler.ir.nodes import Block
from tritonrv.compiler.numerics.number import where


def own_tile(b: ProductBuilder, product: Product) -> Rectangle:
    """The current program's tile, cut by the product's edges. An empty one may end before it starts."""

    def interval(axis: Axis) -> Interval:
        start, stop = b.number(0), b.number(axis.var.extent)
        for edge in [edge.expr for edge in product.edges if edge.expr.variables <= {axis.var}]:
            coefficient = edge.coefficient(axis.var) or 0
            rest = b.number(b.integer(edge - axis.var.expr * coefficient))  # the edge is: coefficient * var + rest >= 0
            if coefficient > 0:
                start = start.max(-rest)
            else:
                stop = stop.min(rest + 1) if coefficient else where(rest >= 0, stop, 0)
        origin = b.number(b.integer(axis.origin))
        return origin + start.min(axis.var.extent), origin + stop.max(0)

    rows, columns = map(interval, product.axes)
    return rows, columns


def replace_roots(product: Product, new: Block) -> None:
    """Puts a block's ops where the last root stands, and removes all the roots."""
    old = product.block.ops
    after_roots = old.index(product.roots[-1]) + 1
    old[:after_roots] = [op for op in old[:after_roots] if op not in product.roots] + new.ops
