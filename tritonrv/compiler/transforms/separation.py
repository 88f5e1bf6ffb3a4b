"""Gives a reduction of its own to each result of a joint reduction that is a plain sum, maximum or the like.

    reduce(x, y) { a + c, max(b, d) }    ->    reduce(x) { a + c }; reduce(y) { max(b, d) }

Only a plain reduction gets RVV's instructions, and the accuracy of `codegen/loops/summation.py`. The rewrite is sound
because such a result depends on no other. If some results are not plain, the joint reduction stays for those, and then
only the sums of floats are worth taking out of it.
"""

from tritonrv.compiler.analysis.combiners import PLAIN_COMBINERS
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite


def separate_reductions(kernel: Kernel) -> Kernel:
    def rule(b: Rewriter, op: Op, tiles: list[Value]) -> list[Value] | None:
        if not isinstance(op, ops.Reduce) or not (combiners := _separable_results(op)):
            return None
        results = list(b.copy(op, tiles).results)
        for position, combiner in combiners.items():
            results[position] = b.reduce(combiner, tiles[position], op.axis)
        return results

    return rewrite(kernel, rule) if any(map(_separable_results, kernel.body.find(ops.Reduce))) else kernel


def _separable_results(reduction: ops.Reduce) -> dict[int, str]:
    """The combiner of each result that is to be separated, by the result's position."""
    region, tile_count = reduction.combiner, len(reduction.tiles)
    if tile_count == 1:
        return {}
    plain = {}
    for position, yielded in enumerate(region.yields):
        op, own_args = yielded.defined_by(*PLAIN_COMBINERS), region.args[position::tile_count]
        if op and set(op.operands) == set(own_args):
            plain[position] = op.name
    if len(plain) == tile_count:
        return plain
    return {position: combiner for position, combiner in plain.items() if combiner == "fadd"}
