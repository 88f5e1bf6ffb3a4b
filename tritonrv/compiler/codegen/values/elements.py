"""Computes one element of a lazy tile, or one strip of them, from the elements that it depends on.

These functions are generators, as `recursion.py` explains: they yield requests for their inputs, and are sent the
values. So a long chain of ops needs no deep recursion.
"""

from collections.abc import Collection

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Index, Quotient
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.codegen.indices import index_value
from tritonrv.compiler.codegen.position import ALL_LANES, Part
from tritonrv.compiler.codegen.scope import Evaluation, Request, Scope
from tritonrv.compiler.codegen.values import memory
from tritonrv.compiler.codegen.values.dots import evaluate_dot
from tritonrv.compiler.codegen.values.lazy_control import evaluate_control
from tritonrv.compiler.codegen.values.packed_dots import evaluate_packed_dot
from tritonrv.compiler.codegen.values.regions import run_region
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, I32


def evaluate(scope: Scope, request: Request) -> Evaluation:
    """`Scope.value` calls this for each element that it has not met."""
    element, part = request
    value, index = element
    if value in scope.context.scalars:
        return scope.context.scalars[value]
    b, op, strides = scope.b, value.op, scope.position.strides
    assert op, "a block's argument is defined by the op that owns the block"
    b.loc = op.loc
    if isinstance(op, ops.View):
        (source,) = yield [scope.request(scope.indexer.source(op, index), part)]
        return source
    if isinstance(op, ops.Iota):
        return _index_as_i32(scope, index[0], part)
    if isinstance(op, ops.Load):
        return (yield from memory.load(scope, op, index, part))
    if isinstance(op, ops.Dot):
        return (yield from evaluate_dot(scope, op, request))
    if isinstance(op, ops.PackedDot):
        return (yield from evaluate_packed_dot(scope, op, request))
    if isinstance(op, (ops.For, ops.If)):
        return (yield from evaluate_control(scope, op, request))
    if value.dtype is I1 and value.shape:  # the loop's bounds may have decided this mask
        undecided = scope.facts.undecided(scope.indexer.conditions(element))
        if not undecided:
            return b.const(undecided is not None, I1)
    if isinstance(op, ops.Select):
        return (yield from _select(scope, op, index, part))
    if strides and not part.is_scalar and strides.counts_up(element):  # a remainder, which needs no division
        (first,) = yield [scope.request(element, part.first_lane)]
        b.loc = op.loc
        return b.apply("add", b.lane_index(value.dtype), first)

    operands = yield [scope.request(operand, part) for operand in scope.indexer.inputs(op, index)]
    b.loc = op.loc
    if not isinstance(op, ops.Map):
        return b.lower(op, operands)
    results = run_region(scope, op.body, operands)
    for tile, result in zip(op.results, results, strict=True):
        scope.define(Element(tile, index), part, result)
    return results[op.results.index(value)]


def _select(scope: Scope, op: ops.Select, index: Index, part: Part) -> Evaluation:
    """A side that is known not to be taken is not evaluated, and `is_uniform_here` relies on that."""
    b = scope.b
    condition, if_true, if_false = (scope.request(operand, part) for operand in scope.indexer.inputs(op, index))
    undecided = scope.facts.undecided(scope.indexer.guards(op, index))
    if not undecided:
        (taken,) = yield [if_false if undecided is None else if_true]
        return taken
    if op.rare:
        usual, holds = yield [if_false, condition]
        b.loc = op.loc
        # The side that is computed apart may turn out a vector where the other is a scalar, so the type is fixed first.
        is_vector = not part.is_scalar and not is_uniform_here(scope, Element(op.result, index))
        usual = b.splat(usual, is_vector)

        def patched() -> list[Value]:
            return [b.splat(b.apply("select", holds, scope.fork().value(*if_true), usual), is_vector)]

        return b.branch(b.any_lane(holds), patched, lambda: [usual], rare=True)[0]
    (holds,) = yield [condition]
    if holds.constant is not None:
        (taken,) = yield [if_true if holds.constant else if_false]
        return taken
    sides = yield [if_true, if_false]
    b.loc = op.loc
    return b.apply("select", holds, *sides)


def is_uniform_here(scope: Scope, element: Element, uniform_addresses: Collection[Expr] = ()) -> bool:
    """Whether all lanes of an element come out as one scalar, given the facts of this scope. Nothing is evaluated.

    A load from one of the `uniform_addresses` is known to give the same in all lanes.
    """
    indexer, strides = scope.indexer, scope.position.strides
    seen, pending = {element}, [element]
    while pending:
        element = pending.pop()
        op, index = element.value.op, element.at
        if not element.value.shape or (strides and strides.is_uniform(element)):
            continue
        computed = scope.computed.get(scope.request(element, ALL_LANES))
        if computed is not None and scope.position.rows == 1:
            if computed.is_vector:
                return False
            continue
        if op is None or isinstance(op, (ops.Iota, ops.AnyDot, ops.Control)) or not indexer.is_lazy(op):
            return False
        inputs, undecided = indexer.inputs(op, index), scope.facts.undecided(indexer.guards(op, index))
        if isinstance(op, ops.Load):
            if undecided is not None and indexer.address(op, index) not in uniform_addresses:
                return False
            inputs = [element_of(op.other, index)] if undecided is None else []
        elif isinstance(op, ops.Select) and not undecided:
            inputs = [element_of(op.if_false if undecided is None else op.if_true, index)]
        pending += [each for each in inputs if each not in seen]
        seen.update(inputs)
    return True


def _index_as_i32(scope: Scope, position: Expr, part: Part) -> Value:
    """An element of `iota`, which is its own position: a sum of variables and quotients, with constant coefficients."""
    b, strides = scope.b, scope.position.strides
    if part.is_scalar or not strides:
        return b.resize(index_value(scope, position, part.row), I32)
    total, strided_terms = b.const(0, I32), position
    for atom in position.atoms():
        if isinstance(atom, Quotient) and strides.of(atom.expr) != ZERO:  # each lane needs a division of its own
            coefficient = position.terms[atom,]
            quotient = b.apply("udiv", _index_as_i32(scope, atom.dividend, part), b.const(atom.divisor, I32))
            total = b.apply("add", total, b.apply("mul", quotient, b.const(coefficient, I32)))
            strided_terms -= atom.expr * coefficient
    stride = (strides.of(strided_terms) or ZERO).constant or 0
    total = b.apply("add", total, b.apply("mul", b.lane_index(I32), b.const(stride, I32)))
    return b.apply("add", total, b.resize(index_value(scope, strided_terms, part.row), I32))
