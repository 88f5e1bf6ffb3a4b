"""Finds a dot's *epilogue*: the tiles that are computed from its result element by element, and their reductions.

An epilogue that meets no other matrix can run along either axis, and its tiles can lie in scratch in either order.
`schedule/transposed_dots.py` uses that freedom.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.tile_graph import TileGraph
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value

TRANSPOSE = (1, 0)  # as the order of a `permute`
MAX_TILES_FOLLOWED = 256  # in one search, so that compile time stays linear


@dataclass
class Epilogue:
    tiles: list[Value]  # The product comes first.
    reductions: list[ops.Reduce] = field(default_factory=list)
    dots: list[ops.Dot] = field(default_factory=list)  # those whose left operand is one of the tiles


def transpose_of(tile: Value) -> Value | None:
    """The matrix that was transposed to give this one, if there is one."""
    permute = tile.defined_by(ops.Permute)
    return permute.source if permute and permute.order == TRANSPOSE else None


def column_major_tiles(kernel: Kernel, graph: TileGraph) -> set[Value]:
    """The tiles that are computed from the transpose of a dot, and that nothing needs in row-major order."""
    permuted_dots = [op.result for op in kernel.body.find(ops.Permute) if op.source.defined_by(ops.Dot)]
    if not permuted_dots:
        return set()
    uses = Uses(kernel.body)
    epilogues = [free_epilogue(product, uses, graph) for product in permuted_dots if transpose_of(product)]
    return {tile for epilogue in epilogues if epilogue for tile in epilogue.tiles}


def free_epilogue(product: Value, uses: Uses, graph: TileGraph) -> Epilogue | None:
    """The epilogue of a matrix, or None if it would need a strided access to run in column-major order.

    So it may read no other matrix. It may end only in reductions, in the left operands of dots, which are read as
    scalars, and in right operands that are transposed.
    """
    epilogue, found = Epilogue([product]), {product}
    other_inputs: list[Value] = []
    for tile in epilogue.tiles:  # The list grows as the search goes on.
        for user in uses.users(tile):
            if isinstance(user, ops.Elementwise) and len(found) < MAX_TILES_FOLLOWED:
                epilogue.tiles += [result for result in user.results if result not in found]
                found.update(user.results)
                other_inputs += user.operands
            elif isinstance(user, ops.Reduce) and plain_combiner(user):
                epilogue.reductions.append(user)
            elif isinstance(user, ops.Dot) and tile not in (user.right, user.addend):
                epilogue.dots.append(user)
            elif not _is_transposed_right_operand(user, uses):
                return None
    return None if reads_a_matrix(other_inputs, graph, besides=found) else epilogue


def reads_a_matrix(tiles: list[Value], graph: TileGraph, besides: Collection[Value] = ()) -> bool:
    """Whether one of these matrices may depend on data that differs along both of its axes."""
    seen, pending = set(besides), list(tiles)
    while pending:
        tile = pending.pop()
        # A matrix that is broadcast is the same all along one of its axes.
        if tile in seen or tile.defined_by(ops.Broadcast) or not graph.reads_data(tile):
            continue
        op = tile.defined_by(ops.Elementwise)
        if not op or len(seen) - len(besides) > MAX_TILES_FOLLOWED:
            return True
        seen.add(tile)
        pending += op.operands
    return False


def _is_transposed_right_operand(op: Op, uses: Uses) -> bool:
    if not isinstance(op, ops.Permute) or op.order != TRANSPOSE:
        return False
    return all(isinstance(user, ops.Dot) and user.right is op.result for user in uses.users(op.result))
