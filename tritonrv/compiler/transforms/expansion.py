"""Rewrites the ops that need memory of their own, so that the scheduler meets only a few kinds.

    concat       stores each part into one buffer
    gather       stores its source, and loads from computed addresses
    histogram    adds into a buffer, one element at a time
    print        stores its values and calls `report`
    assert       reduces its condition and calls `report`

Parameters that hold the same address become one, so that their accesses can be compared.
"""

from collections.abc import Sequence

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import ReportSite
from tritonrv.compiler.ir.rewrite import Rewriter, Rule, rewrite
from tritonrv.compiler.ir.types import I1, I8, I32, I64, DType, Type
from tritonrv.compiler.options import Options
from tritonrv.compiler.transforms.scratch import new_buffer, pointers_into, scratch_tile


def expand(kernel: Kernel, options: Options) -> Kernel:
    def rule(b: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | Value | None:
        if op.name in ("reduce", "scan") and operands[0].shape[op.attrs["axis"]] == 1:
            return [b.reshape(operand, op.results[0].shape) for operand in operands]
        if op.name in ("reduce", "scan") and any(operand.dtype is I1 for operand in operands):
            return _widen_booleans(b, op, operands)
        if op.name == "load" and op.attrs.get("volatile") and op.result.shape:
            return _volatile_load(b, op, operands)
        if op.name in ("atomic_rmw", "atomic_cas"):
            copy = b.copy(op, operands)
            copy.attrs["shared"] = options.concurrent
            return copy.results
        return _EXPANSIONS[op.name](b, op, operands) if op.name in _EXPANSIONS else None

    expanded = rewrite(kernel, rule)
    twins = {expanded.params[at]: expanded.params[group[0]] for group in options.identical for at in group}
    for op in expanded.body.walk():
        for values in (op.operands, *(region.yields for region in op.regions)):
            values[:] = [twins.get(value, value) for value in values]
    return expanded


def combiner(b: Builder, name: str, dtype: DType) -> Block:
    with b.region(Type(dtype), Type(dtype)) as region:
        region.yields = [b.apply(name, *region.args)]
    return region


def _concat(b: Rewriter, op: Op, parts: list[Value]) -> Value:
    home, axis, start = scratch_tile(b, op.result.type), op.attrs["axis"], 0
    for part in parts:
        b.store(b.view("slice", home, part.shape, axis=axis, start=start, step=1), part)
        start += part.shape[axis]
    return b.load(home, op.result.dtype)


def _gather(b: Rewriter, op: Op, operands: list[Value]) -> Value:
    (source, indices), axis = operands, op.attrs["axis"]
    if indices.dtype.bits < 32:
        indices = b.apply("zext", indices, dtype=I32)
    home = scratch_tile(b, source.type)
    b.store(home, source)
    first = b.view("slice", home, (*source.shape[:axis], 1, *source.shape[axis + 1 :]), axis=axis, start=0, step=1)
    stride = Type(source.dtype, source.shape[axis + 1 :]).elements * source.dtype.size
    return b.load(b.apply("addptr", b.broadcast(first, indices.shape), indices, size=stride), source.dtype)


def _histogram(b: Rewriter, op: Op, operands: list[Value]) -> Value:
    (values, mask), (bins,) = operands, op.result.static_shape
    base = new_buffer(b, bins * I32.size)
    home = pointers_into(b, base, I32, (bins,))
    b.store(home, b.const(0, I32))
    if values.dtype.bits < 32:
        values = b.apply("sext", values, dtype=I32)
    mask = b.apply("and", mask, b.apply("icmp", values, b.const(bins, values.dtype), predicate="ult"))
    operands = [b.apply("addptr", base, values, size=I32.size), b.const(1, I32), mask]
    b.emit("atomic_rmw", operands, [Type(I32, values.shape)], [combiner(b, "add", I32)], shared=False)
    return b.load(home, I32)


def _report(b: Builder, site: ReportSite, data: Value, size: int) -> None:
    program = [b.emit("program_id", (), [Type(I32)], axis=axis).result for axis in range(3)]
    b.emit("report", [*program, data, b.const(size, I64)], site=site)


def _print(b: Rewriter, op: Op, values: list[Value]) -> list[Value]:
    sizes = [-(-value.type.elements * value.dtype.size // 8) * 8 for value in values]
    base = new_buffer(b, sum(sizes))
    for at, value in enumerate(values):
        start = b.apply("addptr", base, b.const(sum(sizes[:at]), I64), size=1)
        b.store(pointers_into(b, start, value.dtype, value.shape), value)
    dtypes = op.attrs.get("dtypes") or [value.dtype for value in values]
    types = tuple(Type(dtype, value.shape) for dtype, value in zip(dtypes, values, strict=True))
    _report(
        b,
        ReportSite("print", op.loc, op.attrs["prefix"], types, tuple(op.attrs["signed"]), op.attrs["hex"]),
        base,
        sum(sizes),
    )
    return []


def _assert(b: Rewriter, op: Op, operands: list[Value]) -> list[Value]:
    holds = b.apply("zext", operands[0], dtype=I8)
    if holds.type.elements > 1:
        flat = b.reshape(holds, (holds.type.elements,))
        holds = b.emit("reduce", [flat], [Type(I8)], [combiner(b, "and", I8)], axis=0).result
    holds = b.reshape(holds, ())
    failed = b.apply("icmp", holds, b.const(0, I8), predicate="eq")
    with b.region() as then:
        _report(b, ReportSite("assert", op.loc, op.attrs["message"]), b.const(0, I64), 0)
    b.emit("if", [failed], (), [then, Block()], rare=True)
    return []


def _widen_booleans(b: Rewriter, op: Op, operands: list[Value]) -> list[Value]:
    """Mask registers can't slide or keep their tails, so booleans are combined as bytes."""

    def wide(values: Sequence[Value]) -> list[Value]:
        return [b.apply("zext", value, dtype=I8) if value.dtype is I1 else value for value in values]

    def narrow(values: Sequence[Value], old: Sequence[Value]) -> list[Value]:
        return [b.apply("trunc", v, dtype=I1) if o.dtype is I1 else v for v, o in zip(values, old, strict=True)]

    (old,), operands = op.regions, wide(operands)
    if len(old.ops) == 1 and old.ops[0].name in ("and", "or", "xor") and set(old.ops[0].operands) == set(old.args):
        region = combiner(b, old.ops[0].name, I8)
    else:
        with b.region(*[Type(operand.dtype) for operand in operands] * 2) as region:
            region.yields = wide(b.inline(old, narrow(region.args, old.args)))
    types = [Type(operand.dtype, op.results[0].shape) for operand in operands]
    return narrow(b.emit(op.name, operands, types, [region], **op.attrs).results, op.results)


def _volatile_load(b: Rewriter, op: Op, operands: list[Value]) -> Value:
    """Read the tile at this very place, between fences, so that no read is moved, repeated or left out."""
    home = scratch_tile(b, op.result.type)
    b.emit("fence")
    b.store(home, b.load(operands[0], op.result.dtype, *operands[1:]))
    b.emit("fence")
    return b.load(home, op.result.dtype)


_EXPANSIONS: dict[str, Rule] = {
    "concat": _concat,
    "gather": _gather,
    "histogram": _histogram,
    "print": _print,
    "assert": _assert,
}
