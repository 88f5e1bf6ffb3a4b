"""Carries a scalar offset through a loop, in place of a tile that only moves by a scalar.

    for (p = start) { load(p); yield addptr(p, step) }
    ->  for (moved = 0) { load(addptr(start, moved)); yield moved + step }

The tile then has an index expression, and needs no memory. The rewrite is always sound, since both sides wrap alike.
"""

from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import I64, PTR

_Move = ops.Add | ops.Sub | ops.AddPtr


def carry_offsets(kernel: Kernel) -> Kernel:
    # Rewriting an inner loop is what shows that the loop around it moves the tile too.
    while any(_moving_tiles(loop) for loop in kernel.body.find(ops.Control)):
        kernel = simplify(rewrite(kernel, _rewrite_loop))
    return kernel


def _moves(start: Value, end: Value) -> list[_Move] | None:
    """The ops that lead from `start` to `end`, last first, if each adds a scalar."""
    moves = []
    while end is not start:
        move = end.op
        if not isinstance(move, _Move):
            return None
        end, amount = move.operands
        if amount.shape:
            return None
        moves.append(move)
    return moves


def _moving_tiles(loop: Op) -> dict[int, list[_Move]]:
    """The moves of each carried tile that only moves, by the tile's position among the carried values."""
    if isinstance(loop, ops.For):
        carried = loop.carried
    elif isinstance(loop, ops.While) and loop.passes_on_unchanged:
        carried = loop.body.args
    else:
        return {}
    found = {}
    for position, (tile, yielded) in enumerate(zip(carried, loop.body.yields, strict=True)):
        if tile.shape and not tile.dtype.is_float and (moves := _moves(tile, yielded)) is not None:
            found[position] = moves
    return found


def _rewrite_loop(b: Rewriter, loop: Op, operands: list[Value]) -> Sequence[Value] | None:
    if not isinstance(loop, (ops.For, ops.While)) or not (moving := _moving_tiles(loop)):
        return None
    starts = [b.new[init] for init in loop.inits]
    inits = list(starts)
    for position in moving:
        inits[position] = b.const(0, I64 if starts[position].dtype is PTR else starts[position].dtype)
    types = [init.type for init in inits]

    def as_tiles(carried: Sequence[Value]) -> list[Value]:
        return [_moved(b, starts[at], value) if at in moving else value for at, value in enumerate(carried)]

    def next_values(carried: Sequence[Value], yielded: Sequence[Value]) -> list[Value]:
        return [_advance(b, carried[at], moving[at]) if at in moving else value for at, value in enumerate(yielded)]

    regions: list[Block]
    if isinstance(loop, ops.For):
        with b.region(loop.counter.type, *types) as body:
            counter, *carried = body.args
            body.yields = next_values(carried, b.inline(loop.body, [counter, *as_tiles(carried)]))
        operands, regions = [b.new[bound] for bound in loop.bounds] + inits, [body]
    else:
        with b.region(*types) as test:
            condition, *_ = b.inline(loop.test, as_tiles(test.args))
            test.yields = [condition, *test.args]
        with b.region(*types) as body:
            body.yields = next_values(body.args, b.inline(loop.body, as_tiles(body.args)))
        operands, regions = inits, [test, body]
    return as_tiles(b.emit(loop.name, operands, types, regions, **loop.attrs).results)


def _moved(b: Builder, tile: Value, offset: Value) -> Value:
    """The offset of a tile of pointers is in bytes."""
    return b.apply("addptr", tile, offset, size=1) if tile.dtype is PTR else b.apply("add", tile, offset)


def _advance(b: Rewriter, offset: Value, moves: list[_Move]) -> Value:
    for move in moves:
        if isinstance(move, ops.AddPtr):
            elements = b.new[move.offset]
            elements = elements if elements.dtype is I64 else b.apply("sext", elements, dtype=I64)
            offset = b.apply("add", offset, b.apply("mul", elements, b.const(move.size, I64)))
        else:
            offset = b.apply(move.name, offset, b.new[move.right])
    return offset
