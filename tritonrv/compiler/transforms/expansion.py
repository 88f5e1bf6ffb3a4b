"""Rewrites the less common ops into plain loads, stores and reductions, so that scheduling meets only a few kinds.

    concat                    stores each part into one buffer; a pair that a dot multiplies becomes a select
    gather                    stores its source, and loads from computed addresses
    histogram                 adds into a buffer, one element at a time
    volatile load of a tile   copies the tile to a buffer, between two fences
    print                     stores its values, and calls `report`
    assert                    reduces its condition, and calls `report` if that fails
    reduce, scan              become a reshape if their axis has length 1, and work on bytes in place of i1

This is sound because each buffer is new, no pointer of the user's can reach it, and its stores run just where the old
op stood.

The pass also applies what it is told about the launch. Atomics are marked `shared` if other harts run, and parameters
that hold the same address become one, so that their accesses can be compared.
"""

import math
from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import ReportSite
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import I1, I8, I32, I64, Type
from tritonrv.compiler.options import Options
from tritonrv.compiler.transforms.scratch import new_buffer, pointers_into, scratch_tile

PRINTED_VALUE_ALIGNMENT = 8  # bytes, as `tritonrv_report` expects


def expand(kernel: Kernel, options: Options) -> Kernel:
    multiplied = _operands_of_plain_products(kernel)

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | Value | None:
        match op:
            case ops.Combining() if op.domain[op.axis] == 1:
                return [b.reshape(tile, op.results[0].shape) for tile in operands]
            case ops.Combining() if any(tile.dtype is I1 for tile in operands):
                return _combine_as_bytes(b, op, operands)
            case ops.Load() if op.volatile and op.result.shape:
                return _volatile_load(b, op)
            case ops.Atomic():
                return b.copy(op, operands, shared=options.concurrent).results
            case ops.Concat() if op.result in multiplied and len(operands) == op.result.shape[op.axis] == 2:
                return _choose_by_position(b, op, *operands)
            case ops.Concat():
                return _concat(b, op, operands)
            case ops.Gather():
                return _gather(b, op)
            case ops.Histogram():
                return _histogram(b, op)
            case ops.Print():
                return _print(b, op, operands)
            case ops.Assert():
                return _assert(b, op)
        return None

    expanded = rewrite(kernel, rule)
    for first, *others in options.identical:
        expanded.body.replace_uses({expanded.params[other]: expanded.params[first] for other in others})
    return expanded


def _operands_of_plain_products(kernel: Kernel) -> set[Value]:
    """All that the dots multiply, if the kernel reduces nothing. The stage `contract` needs those tiles to be lazy."""
    dots = [] if kernel.body.find(ops.Combining) else kernel.body.find(ops.Dot)
    found, pending = set[Value](), [factor for dot in dots for factor in (dot.left, dot.right)]
    while pending:
        tile = pending.pop()
        if tile not in found and (op := tile.defined_by(ops.Elementwise, ops.View, ops.Concat)):
            found.add(tile)
            pending += op.operands
    return found


def _choose_by_position(b: Rewriter, op: ops.Concat, first: Value, second: Value) -> Value:
    shape = op.result.shape
    is_first = b.apply("icmp", b.positions(shape, op.axis), b.const(0, I32), predicate="eq")
    return b.apply("select", *(b.broadcast(tile, shape) for tile in (is_first, first, second)))


def _concat(b: Rewriter, op: ops.Concat, parts: list[Value]) -> Value:
    pointers, start = scratch_tile(b, op.result.type), 0
    for part in parts:
        b.store(b.view("slice", pointers, part.shape, axis=op.axis, start=start, step=1), part)
        start += part.static_shape[op.axis]
    return b.load(pointers, op.result.dtype)


def _gather(b: Rewriter, op: ops.Gather) -> Value:
    source, indices = b.new[op.source], b.new[op.indices]
    if indices.dtype.bits < I32.bits:
        indices = b.apply("zext", indices, dtype=I32)  # narrow indices are unsigned, but `addptr` would sign-extend
    pointers = scratch_tile(b, source.type)
    b.store(pointers, source)
    outer_axes, inner_axes = source.static_shape[: op.axis], source.static_shape[op.axis + 1 :]
    axis_starts = b.view("slice", pointers, (*outer_axes, 1, *inner_axes), axis=op.axis, start=0, step=1)
    stride = math.prod(inner_axes) * source.dtype.size
    return b.load(b.apply("addptr", b.broadcast(axis_starts, indices.shape), indices, size=stride), source.dtype)


def _histogram(b: Rewriter, op: ops.Histogram) -> Value:
    values, bins = b.new[op.values], op.result.type.elements
    base = new_buffer(b, bins * I32.size)
    counts = pointers_into(b, base, op.result.type)
    b.store(counts, b.const(0, I32))
    if values.dtype.bits < I32.bits:
        values = b.apply("sext", values, dtype=I32)  # so that the number of bins fits; a negative value has no bin
    has_a_bin = b.apply("icmp", values, b.const(bins, values.dtype), predicate="ult")
    mask = b.apply("and", b.new[op.mask], has_a_bin)
    operands = [b.apply("addptr", base, values, size=I32.size), b.const(1, I32), mask]
    b.emit("atomic_rmw", operands, [Type(I32, values.shape)], [b.combiner("add", I32)])  # scratch is never shared
    return b.load(counts, I32)


def _report(b: Builder, site: ReportSite, data: Value, size: int) -> None:
    program = [b.emit("program_id", (), [Type(I32)], axis=axis).result for axis in range(3)]
    b.emit("report", [*program, data, b.const(size, I64)], site=site)


def _print(b: Rewriter, op: ops.Print, values: list[Value]) -> list[Value]:
    offsets = [0]
    for value in values:
        words = math.ceil(value.type.elements * value.dtype.size / PRINTED_VALUE_ALIGNMENT)
        offsets.append(offsets[-1] + words * PRINTED_VALUE_ALIGNMENT)
    size = offsets.pop()
    base = new_buffer(b, size)
    for value, offset in zip(values, offsets, strict=True):
        start = b.apply("addptr", base, b.const(offset, I64), size=1)
        b.store(pointers_into(b, start, value.type), value)
    dtypes = op.dtypes or [value.dtype for value in values]
    types = tuple(Type(dtype, value.shape) for dtype, value in zip(dtypes, values, strict=True))
    _report(b, ReportSite("print", op.loc, op.prefix, types, op.signed, op.hex), base, size)
    return []


def _assert(b: Rewriter, op: ops.Assert) -> list[Value]:
    holds = b.apply("zext", b.new[op.condition], dtype=I8)
    if holds.type.elements > 1:
        holds = b.reduce("and", b.reshape(holds, (holds.type.elements,)), axis=0)
    failed = b.apply("icmp", b.reshape(holds, ()), b.const(0, I8), predicate="eq")
    with b.region() as then:
        _report(b, ReportSite("assert", op.loc, op.message), b.const(0, I64), 0)
    b.emit("if", [failed], (), [then, Block()], rare=True)
    return []


def _combine_as_bytes(b: Rewriter, op: ops.Combining, tiles: list[Value]) -> list[Value]:
    """Mask registers can't slide or keep their tails, so booleans are reduced and scanned as bytes."""

    def widened(values: Sequence[Value]) -> list[Value]:
        return [b.apply("zext", value, dtype=I8) if value.dtype is I1 else value for value in values]

    def narrowed(values: Sequence[Value], originals: Sequence[Value]) -> list[Value]:
        pairs = zip(values, originals, strict=True)
        return [b.apply("trunc", value, dtype=I1) if original.dtype is I1 else value for value, original in pairs]

    old, tiles = op.combiner, widened(tiles)
    only = old.ops[0] if len(old.ops) == 1 else None
    if isinstance(only, (ops.And, ops.Or, ops.Xor)) and set(only.operands) == set(old.args):
        region = b.combiner(only.name, I8)
    else:
        scalars = [Type(tile.dtype) for tile in tiles]
        with b.region(*scalars, *scalars) as region:
            region.yields = widened(b.inline(old, narrowed(region.args, old.args)))
    types = [Type(tile.dtype, op.results[0].shape) for tile in tiles]
    return narrowed(b.emit(op.name, tiles, types, [region], axis=op.axis).results, op.results)


def _volatile_load(b: Rewriter, load: ops.Load) -> Value:
    """Reads the tile at this very place, between fences, so that no read is moved, repeated or left out."""
    pointers = scratch_tile(b, load.result.type)
    b.emit("fence")
    b.store(pointers, b.load(b.new[load.pointer], load.dtype, b.new[load.mask], b.new[load.other]))
    b.emit("fence")
    return b.load(pointers, load.dtype)
