"""Says why the programs of a product must each compute their own tile."""

from collections.abc import Collection

from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.contraction.growth.collisions import store_layouts
from tritonrv.compiler.contraction.product import Product
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import PTR


def obstacle_to_growth(product: Product, grid: ops.While, aliasing: Aliasing, scalars: Collection[Value]) -> str | None:
    """`scalars` are those that the product needs. The user reads the answer after "since"."""
    for op in grid.walk():
        if op.has_own_effect and op not in product.roots:
            if product.indexer.is_in_fallback(op):
                return "each program checks a loaded index against overflow"
            return "the program does more than store this product"
        if isinstance(op, ops.Load) and op not in product.in_place and aliasing.aliasing_writes(op):
            return f"a store may overlap {aliasing.describe(op)}, which a later program may read"
    if not all(layout.can_be_checked for layout in store_layouts(product)):
        return "its store's addresses are loaded, or uneven along both axes, so those of two programs might collide"
    if any(scalar.dtype is PTR for scalar in set(grid.defined_inside()).intersection(scalars)):
        return "each program has a pointer of its own, which is not an argument plus an offset"
    return None
