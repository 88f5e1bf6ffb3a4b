"""The rules for the ops that make, reshape or consume whole tiles."""

from tritonrv.compiler.frontend.rules import Rule
from tritonrv.compiler.frontend.syntax import Operation
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, I32, Type


def reverse(b: Builder, x: Value, axis: int) -> Value:
    return b.view("slice", x, x.shape, axis=axis, start=x.static_shape[axis] - 1, step=-1)


def stack(b: Builder, parts: list[Value], axis: int) -> Value:
    """Puts tiles of one shape side by side along a new axis."""
    before, after = parts[0].shape[:axis], parts[0].shape[axis:]
    columns = [b.reshape(part, (*before, 1, *after)) for part in parts]
    return b.emit("concat", columns, [Type(parts[0].dtype, (*before, len(parts), *after))], axis=axis).result


def _make_range(b: Builder, op: Operation) -> Value:
    (length,) = op.type.static_shape
    start = op.integer("start")
    return b.apply("add", b.iota(length), b.const(start, I32)) if start else b.iota(length)


def _reshape(b: Builder, op: Operation, x: Value) -> Value:
    return b.reshape(x, op.type.shape)


def _broadcast(b: Builder, op: Operation, x: Value) -> Value:
    return b.broadcast(x, op.type.shape)


def _split(b: Builder, _: Operation, x: Value) -> list[Value]:
    """Splits the last axis, whose length is 2, into two tiles."""
    shape = x.shape[:-1]
    return [b.reshape(b.view("slice", x, (*shape, 1), axis=len(shape), start=k, step=1), shape) for k in (0, 1)]


def _histogram(b: Builder, op: Operation, x: Value, mask: Value | None = None) -> Value:
    return b.emit("histogram", [x, mask or b.const(1, I1)], op.types).result


def _print(b: Builder, op: Operation, *values: Value) -> list[Value]:
    signed = tuple(map(bool, op.integers("isSigned")))
    return b.emit("print", values, prefix=op.text("prefix"), hex=op.flag("hex"), signed=signed).results


def _with_axis(name: str) -> Rule:
    return lambda b, op, *operands: b.emit(name, operands, op.types, axis=op.integer("axis")).result


RULES: dict[str, Rule] = {
    "tt.get_program_id": _with_axis("program_id"),
    "tt.get_num_programs": _with_axis("num_programs"),
    "tt.make_range": _make_range,
    "tt.splat": _broadcast,
    "tt.broadcast": _broadcast,
    "tt.unsplat": _reshape,
    "tt.expand_dims": _reshape,
    "tt.reshape": _reshape,
    "tt.trans": lambda b, op, x: b.permute(x, op.integers("order")),
    "tt.split": _split,
    "tt.join": lambda b, op, x, y: stack(b, [x, y], len(x.shape)),
    "tt.cat": lambda b, op, x, y: b.emit("concat", [x, y], op.types, axis=0).result,
    "tt.gather": _with_axis("gather"),
    "tt.histogram": _histogram,
    "tt.dot": lambda b, op, x, y, total: b.emit("dot", [x, y, total], op.types).result,
    "tt.print": _print,
    "tt.assert": lambda b, op, condition: b.emit("assert", [condition], message=op.text("message")).results,
}
