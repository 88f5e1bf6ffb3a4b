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
        if isinstance(op, ops.Load) and op not in product.old_values and aliasing.aliasing_writes(op):
            return f"a store may overlap {aliasing.describe(op)}, which a later program may read"
    if not all(layout.can_be_checked for layout in store_layouts(product)):
        return "its store's addresses are loaded, or uneven along both axes, so those of two programs might collide"
    if any(scalar.dtype is PTR for scalar in set(grid.defined_inside()).intersection(scalars)):
        return "each program has a pointer of its own, which is not an argument plus an offset"
    keys = [value for value in grid.defined_inside() if value in scalars]
    can_tell_keys_apart = all(layout.key_strides(keys) is not None for layout in store_layouts(product))
    if keys_change_within_program(product, grid, keys) and not can_tell_keys_apart:
        return "the tiles of one program differ in a scalar, such as a scale, that does not move their addresses"
    return None


def keys_change_within_program(product: Product, grid: ops.While, keys: Collection[Value]) -> bool:
    """If so, a round must not end at each new key, as every round runs that program again from its start."""
    around_roots = [op for op in grid.walk() if isinstance(op, (ops.For, ops.While)) and product.roots[0] in op.walk()]
    own_loops = [op for op in around_roots if op is not grid and not (isinstance(op, ops.For) and op.max_trips)]
    return any(not set(loop.defined_inside()).isdisjoint(keys) for loop in own_loops)
