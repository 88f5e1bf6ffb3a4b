"""Random Triton kernels, compared exactly with the interpreter. `__main__.py` says how to make a long run.

`writer`, `extremes`, `addresses`, `values` and `statements` write a kernel, each on top of the one before. They work
from the stores backwards, so little of a kernel is dead. Floats hold small integers, which makes every order of a sum
exact; only the kernels of `long_sums` are judged by an error bound.
`product_grids`, `product_operands` and `products` write a second family of kernels, the matrix products. `families`
picks a seed's family and how its kernel is called, which may be as firmware `calls` it.
`judge` turns away the few kernels that still have more than one right answer, and `shrink` shortens a failing one.
"""
