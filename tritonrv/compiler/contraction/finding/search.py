"""Searches a kernel for the stores of a matrix product."""

from collections.abc import Sequence
from dataclasses import replace

from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.contraction.finding.hazards import check_hazards
from tritonrv.compiler.contraction.finding.origins import with_origins
from tritonrv.compiler.contraction.finding.periods import period_along
from tritonrv.compiler.contraction.finding.sums import SumFinder
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Axis, Output, Product, Refusal
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.compiler.options import Options
from tritonrv.machine.target import Target

MAX_ROOTS = 4
MAX_STORES_SEARCHED = 16  # Each search may cover the whole kernel, so this keeps compile time linear.


def may_hold_product(kernel: Kernel) -> bool:
    """A quick test, at any level of the tile IR, that spares most kernels the search."""
    for op in kernel.body.walk():
        reduces_matrix = isinstance(op, ops.Reduce) and len(op.domain) > 1
        carries_matrix = isinstance(op, ops.For) and any(len(result.shape) > 1 for result in op.results)
        if isinstance(op, ops.Dot) or reduces_matrix or carries_matrix:
            return True
    return False


def find_product(kernel: Kernel, target: Target, options: Options) -> tuple[Product, ops.While]:
    """The product, and the grid's loop round it. Raises `Refusal` unless there is just one, and it can be blocked."""
    indexer, positions = Indexer(kernel), Positions(kernel)
    outputs = [op for op in kernel.body.walk() if isinstance(op, Output) and not indexer.is_in_fallback(op)]
    if len(outputs) > MAX_STORES_SEARCHED:
        raise Refusal(f"the kernel has more than {MAX_STORES_SEARCHED} stores")

    def finder_for(root: Output) -> SumFinder:
        return SumFinder(indexer, positions, root, target, options.fp_fusion)

    with_matrix_shape = [op for op in outputs if sum(length != 1 for length in op.domain) in (1, 2)]
    roots = [root for root in with_matrix_shape if finder_for(root).totals_of([root])]
    _check_roots(roots, positions)
    finder = finder_for(roots[0])
    totals = finder.totals_of(roots)
    axes = Axis(finder.rows), Axis(finder.columns)
    product = Product(indexer, positions.block_of(roots[0]), tuple(roots), finder.index, axes, tuple(totals))
    old_values = check_hazards(kernel, product, Aliasing(kernel, options.overlapping), positions)

    grid, *_ = positions.loops_around(roots[0])
    assert isinstance(grid, ops.While)
    rows, columns = (
        replace(axis, period=max(period_along(axis.var, term.factors[number], indexer) for term in product.terms))
        for number, axis in zip((ROWS, COLUMNS), with_origins(product, set(grid.defined_inside())), strict=True)
    )
    return replace(product, axes=(rows, columns), old_values=tuple(old_values)), grid


def _check_roots(roots: Sequence[Output], positions: Positions) -> None:
    if not roots:
        raise Refusal("its sums are not stored as a matrix: they are reduced, reshaped or kept in fp16 on the way")
    if len({(root.domain, positions.block_of(root)) for root in roots}) > 1 or len(roots) > MAX_ROOTS:
        raise Refusal("the kernel stores several products, or stores one in several ways")
