"""Computes a `packed_dot` for all the rows of a register tile, which share the vector of the right operand."""

from dataclasses import replace

from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen.position import Part
from tritonrv.compiler.codegen.scope import Evaluation, Request, Scope
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I64, Lanes
from tritonrv.machine.dot_instructions import COUNT_OF_A_TILE, SUM_BITS
from tritonrv.machine.registers import MAX_LMUL, group


def evaluate_packed_dot(scope: Scope, dot: ops.PackedDot, request: Request) -> Evaluation:
    """Defines the result in every row of the register tile, and returns the one that was asked for."""
    b, index = scope.b, request.element.at
    assert index[-1].variable is scope.position.lane, "the schedule runs the vectors along a packed dot's last axis"
    left, right, addend = scope.indexer.inputs(dot, index)
    rows = scope.position.parts(index, is_scalar=False)
    starts = yield [scope.request(addend, row) for row in rows]
    with b.over(b.strip.lanes, _length_of_right(scope, dot)):
        vector = b.splat(scope.value(right, rows[0]))
    # LLVM's allocator gives up on one piece of assembly that fills the registers with groups of mixed sizes.
    is_matrix = dot.instruction.is_matrix
    at_once = MAX_LMUL // group(SUM_BITS, b.strip.lanes.count) if is_matrix else len(rows)
    for first in range(0, len(rows), at_once):
        some_rows = rows[first : first + at_once]
        if is_matrix:
            lefts = _in_single_registers(scope, dot, left, some_rows)
        else:
            lefts = yield [scope.request(left, row) for row in some_rows]
        b.loc = dot.loc
        sums = [b.splat(start) for start in starts[first : first + at_once]]
        operands, types = [vector, *lefts, *sums, b.strip.vl], [total.type for total in sums]
        new_sums = b.emit("packed_multiply_add", operands, types, kind=dot.kind, signed=dot.signed).results
        for row, total in zip(some_rows, new_sums, strict=True):
            scope.define(Element(dot.result, index), row, total)
    return scope.computed[request]


def _length_of_right(scope: Scope, dot: ops.PackedDot) -> Value:
    """If tiles fill the vector, that is said, since a load of whole registers needs no `vsetvli`."""
    b, lanes = scope.b, scope.b.strip.lanes
    full_length = lanes.count // COUNT_OF_A_TILE * dot.instruction.tile_lanes
    is_full = dot.instruction.is_matrix and dot.result.shape[-1] == full_length
    return b.scalar("capacity", [], I64, lanes=lanes) if is_full else b.strip.vl


def _in_single_registers(scope: Scope, dot: ops.PackedDot, left: Element, rows: list[Part]) -> list[Value]:
    """Each row's left operand as a vector of its own length, whose lanes run along its words.

    The scope is not forked, so that another dot with the same left operand finds it computed.
    """
    b, in_strip, words = scope.b, scope.position, scope.indexer.depth(dot)
    counters = {**in_strip.counters, words: b.i64(0)}
    scope.position = replace(in_strip, counters=counters, strides=LaneStrides(scope.indexer, words), strip_origin=None)
    lanes = Lanes(words.extent, COUNT_OF_A_TILE, COUNT_OF_A_TILE)
    with b.over(lanes, b.scalar("capacity", [], I64, lanes=lanes)):
        registers = [b.splat(scope.value(left, row)) for row in rows]
    scope.position = in_strip
    return registers
