"""Carries a scalar through a loop in place of a tile that only moves by a scalar.

    for (p = start) { load(p); yield addptr(p, step) }
    ->  for (moved = 0) { load(addptr(start, moved)); yield moved + step }

The tile stays a form in its indices, and needs no memory. Sound always: both sides wrap alike.
"""

from collections.abc import Sequence

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import I64, PTR, Type


def carry_offsets(kernel: Kernel) -> Kernel:
    # Rewriting an inner loop is what shows that the loop around it moves the tile too.
    while any(_sliding(op) for op in kernel.body.walk()):
        kernel = simplify(rewrite(kernel, _rewrite_loop))
    return kernel


def _moves(value: Value, start: Value) -> list[Op] | None:
    """The ops that lead from `start` to `value`, if each adds a scalar."""
    moves = []
    while value is not start:
        op = value.made_by("add", "sub", "addptr")
        if not op or op.operands[1].shape:
            return None
        moves.append(op)
        value = op.operands[0]
    return moves


def _sliding(op: Op) -> dict[int, list[Op]]:
    """The moves of each carried tile that only moves, by its position."""
    if op.name == "for":
        args = op.regions[0].args[1:]
    elif op.name == "while" and op.regions[0].yields[1:] == op.regions[0].args:
        args = op.regions[1].args
    else:
        return {}
    tiles = [(at, arg) for at, arg in enumerate(args) if arg.shape and not arg.dtype.is_float]
    found = {at: _moves(op.regions[-1].yields[at], arg) for at, arg in tiles}
    return {at: moves for at, moves in found.items() if moves is not None}


def _shifted(b: Builder, tile: Value, offset: Value) -> Value:
    return b.apply("addptr", tile, offset, size=1) if tile.dtype is PTR else b.apply("add", tile, offset)


def _rewrite_loop(b: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | None:
    sliding = _sliding(op)
    if not sliding:
        return None
    bounds, starts = operands[: len(operands) - len(op.results)], operands[-len(op.results) :]
    inits = [
        b.const(0, I64 if start.dtype is PTR else start.dtype) if at in sliding else start
        for at, start in enumerate(starts)
    ]

    def tiles(carried: Sequence[Value]) -> list[Value]:
        return [_shifted(b, starts[at], value) if at in sliding else value for at, value in enumerate(carried)]

    def advance(offset: Value, moves: list[Op]) -> Value:
        for move in moves:
            step = b.new[move.operands[1]]
            if move.name == "addptr":
                wide = step if step.dtype is I64 else b.apply("sext", step, dtype=I64)
                step = b.apply("mul", wide, b.const(move.attrs["size"], I64))
            offset = b.apply("sub" if move.name == "sub" else "add", offset, step)
        return offset

    types = [init.type for init in inits]
    regions: list[Block] = []
    if op.name == "while":
        with b.region(*types) as before:
            before.yields = [b.inline(op.regions[0], tiles(before.args))[0], *before.args]
        regions.append(before)
    counter = [Type(bounds[0].dtype)] if bounds else []
    with b.region(*counter, *types) as body:
        carried = body.args[len(counter) :]
        yields = b.inline(op.regions[-1], body.args[: len(counter)] + tiles(carried))
        body.yields = [advance(carried[at], sliding[at]) if at in sliding else value for at, value in enumerate(yields)]
    return tiles(b.emit(op.name, bounds + inits, types, [*regions, body], **op.attrs).results)
