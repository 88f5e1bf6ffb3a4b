"""Computes an element of a lazy tile, or a strip of them, from the elements that it depends on."""

from collections.abc import Collection

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Index, Quotient
from tritonrv.compiler.codegen import memory
from tritonrv.compiler.codegen.dots import multiply
from tritonrv.compiler.codegen.lazy_control import run_lazily
from tritonrv.compiler.codegen.regions import RegionRunner
from tritonrv.compiler.codegen.scope import Place, Scope
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.ops import VIEWS
from tritonrv.compiler.ir.types import I1, I32


def evaluate(scope: Scope, value: Value, index: Index, place: Place) -> Value:
    """`Scope.value` calls this for each element that it hasn't met."""
    b, op = scope.b, value.op
    assert op, "a block's argument is defined by the op that owns the block"
    b.loc = op.loc
    inputs = scope.indexer.inputs(op, index)
    if op.name in VIEWS:
        return scope.value(inputs[0], place)
    if op.name == "iota":
        return _index(scope, index[0], place)
    if op.name == "load":
        return memory.load(scope, op, index, place)
    if op.name in ("dot", "for", "if"):
        (multiply if op.name == "dot" else run_lazily)(scope, op, index, place.scalar)
        return scope.value((value, index), place)
    if value.dtype is I1 and value.shape:
        conditions = scope.open_conditions(scope.indexer.conditions(value, index))
        if not conditions:
            return b.const(conditions is not None, I1)
    if op.name == "select":
        return _select(scope, op, index, place)
    if not place.scalar and scope.steps and scope.steps.run_of(value, index):
        first = scope.value((value, index), Place(place.row, scalar=True))
        return b.op("add", b.vector("lane_index", [], value.dtype), first)
    operands = [scope.value(use, place) for use in inputs]
    if op.name != "map":
        return b.like(op, operands)
    results = RegionRunner(b, lambda outer: scope.value((outer, ()))).run(op.regions[0], operands)
    for tile, result in zip(op.results, results, strict=True):
        scope.define((tile, index), place, result)
    return results[op.results.index(value)]


def _select(scope: Scope, op: Op, index: Index, place: Place) -> Value:
    b = scope.b
    test, chosen, otherwise = scope.indexer.inputs(op, index)
    undecided = scope.open_conditions(scope.indexer.guards(op, index))
    if not undecided:  # `is_settled` relies on the other side being left alone
        return scope.value(otherwise if undecided is None else chosen, place)
    if not op.attrs.get("rare"):
        condition = scope.value(test, place)
        if condition.constant is not None:
            return scope.value(chosen if condition.constant else otherwise, place)
        return b.op("select", condition, scope.value(chosen, place), scope.value(otherwise, place))
    usual = scope.value(otherwise, place)
    condition = scope.value(test, place)
    # A side that is computed apart may turn out a vector when the other is a scalar, unless all inputs are.
    vector = not place.scalar and not is_settled(scope, (op.result, index))
    usual = b.splat(usual, vector)

    def patch() -> list[Value]:
        return [b.splat(b.op("select", condition, scope.fork().value(chosen, place), usual), vector)]

    return b.branch(b.any(condition), patch, lambda: [usual], rare=True)[0]


def is_settled(scope: Scope, use: tuple[Value, Index], stored: Collection[Expr] = ()) -> bool:
    """Whether all lanes come out as one scalar, given the conditions assumed here.

    A load from one of the `stored` addresses is known to.
    """
    seen, pending = {use}, [use]
    while pending:
        value, index = pending.pop()
        op = value.op
        if not value.shape or (scope.steps and scope.steps.is_uniform(value, index)):
            continue
        known = scope.values.get((value, index, scope.settle(value, index, Place())))
        if known is not None and scope.rows == 1:
            if known.type.lanes:
                return False
            continue
        if op is None or op.name in ("iota", "dot", "for", "if") or not scope.indexer.is_lazy(op):
            return False
        inputs = scope.indexer.inputs(op, index)
        if op.name in ("load", "select"):
            conditions = scope.open_conditions(scope.indexer.guards(op, index))
            if conditions is None:
                inputs = inputs[2:]
            elif op.name == "load":
                if scope.indexer.address(op, index) not in stored:
                    return False
                continue
            elif not conditions:
                inputs = inputs[1:2]
        pending += [each for each in inputs if each not in seen]
        seen.update(inputs)
    return True


def _index(scope: Scope, form: Expr, place: Place) -> Value:
    """An index as an i32. It is a sum of variables and quotients, with constant factors."""
    b = scope.b
    if place.scalar or not scope.steps:
        return b.resize(scope.number(form, place.row), I32)
    total, even = b.const(0, I32), form
    for atom in form.atoms():
        if isinstance(atom, Quotient) and scope.steps.of(atom.expr) != ZERO:
            quotient = b.op("udiv", _index(scope, atom.dividend, place), b.const(atom.divisor, I32))
            total = b.op("add", total, b.op("mul", quotient, b.const(form.terms[atom,], I32)))
            even -= atom.expr * form.terms[atom,]
    step = (scope.steps.of(even) or ZERO).constant or 0
    total = b.op("add", total, b.op("mul", b.vector("lane_index", [], I32), b.const(step, I32)))
    return b.op("add", total, b.resize(scope.number(even, place.row), I32))
