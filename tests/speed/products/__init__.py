"""A catalogue of matrix products, as people write them for GPUs.

Each entry of `PRODUCTS` is called as `product(m, n, k, blocks=(rows, columns, depth))`. It launches one kernel on the
active device, for an [m, k] by [k, n] product, and checks the result against numpy. Most entries also take the
operands' `dtype`, and a `layout`, which `support.operands` explains. An entry that has no use for one of the block
sizes, such as a matrix-vector product, ignores it.
"""

from speed.products import addressing, epilogues, gathered, grids, quantised, split_k, sums

PRODUCTS = {
    name: product
    for kind in (grids, split_k, addressing, sums, epilogues, quantised, gathered)
    for name, product in kind.PRODUCTS.items()
}
