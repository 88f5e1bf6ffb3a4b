"""Moves arithmetic out of the float formats that the target can't compute in.

    %c: bf16 = fadd %a, %b        becomes        %c: bf16 = ftrunc(fadd(fext %a, fext %b))

f32 has more than twice their precision, so a sum, product, quotient or root is rounded as if only once.
Nearly every reduction or scan that adds in fp16 moves to f32 on every target, for its accuracy.
"""

from dataclasses import replace

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import BF16, F16, F32, I8, I32, DType, Type
from tritonrv.compiler.numerics.formats import FORMATS, lacks_arithmetic
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.machine.target import Target

# A row is summed in fp16 only if its length, in vector registers, is within these limits. Each lane then adds up its
# own terms, and the lanes are combined at the end. A row that is only loaded gets LMUL 8, and one that is computed
# seldom gets less than 2. So a lane adds at most 16 terms, which is about as many as a tree of sums has levels.
LONGEST_LOADED_F16_ROW = 128
LONGEST_COMPUTED_F16_ROW = 32
# A row of up to this many registers is summed by a single instruction, which adds all its terms one after another.
LONGEST_SEQUENTIAL_ROW = 2


def promote_narrow_floats(kernel: Kernel, target: Target) -> Kernel:
    """Afterwards such a format is only moved and converted, and every `dot` has types that the target multiplies."""

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> list[Value] | Value | None:
        args = [Num(rewriter, operand) for operand in operands]
        if isinstance(op, ops.Dot):
            return _dot(op, args, target).value
        if isinstance(op, ops.Combining):
            narrow = {dtype for dtype in FORMATS if lacks_arithmetic(dtype, target)}
            if _loses_terms(op, target):
                narrow.add(F16)
            can_widen = any(x.dtype in narrow for x in args) and _ignores_format(op.combiner, narrow)
            return _combine_in_f32(rewriter, op, operands, narrow) if can_widen else None
        if not any(lacks_arithmetic(x.dtype, target) for x in args):
            return None
        if isinstance(op, ops.FNeg | ops.FAbs | ops.CopySign):
            return _change_sign(op, *args).value
        if isinstance(op, ops.FloatArithmetic | ops.FCmp):
            first, *others = (x.convert(F32) for x in args)
            result = first.apply(op.name, *others, **op.attrs)
            return (result if isinstance(op, ops.FCmp) else result.convert(op.result.dtype)).value
        return None

    return rewrite(kernel, rule)


def _change_sign(op: ops.FNeg | ops.FAbs | ops.CopySign, x: Num, sign_source: Num | None = None) -> Num:
    """These ops touch only the sign bit, so they work on the bits and need no conversion."""
    bits, magnitude_mask = x.bits(), x.sign_bit - 1
    changed = bits ^ x.sign_bit if isinstance(op, ops.FNeg) else bits & magnitude_mask
    if sign_source is not None:
        changed = changed | (sign_source.bits() & x.sign_bit)
    if not FORMATS[x.dtype].has_negative_zero:
        is_zero_or_nan = (bits & magnitude_mask).eq(0)  # They differ only in the sign bit, which must stay as it is.
        changed = where(is_zero_or_nan, bits, changed)
    return changed.bitcast(x.dtype)


def _loses_terms(op: ops.Combining, target: Target) -> bool:
    """Whether a reduction or a scan adds so many terms in sequence that fp16 would lose some: 2048 + 1 is 2048 there.

    The only sum that does not is the reduction of a single row whose length is within the limits above.
    """
    if not any(isinstance(step, ops.FAdd | ops.Fma) for step in op.combiner.ops):
        return False
    tile = op.tiles[0]
    reduces_one_row = isinstance(op, ops.Reduce) and len(op.tiles) == 1 and tile.type.elements == tile.shape[op.axis]
    if not reduces_one_row:
        return True
    row_bits = tile.type.elements * F16.bits
    most_registers = LONGEST_LOADED_F16_ROW if tile.defined_by(ops.Load) else LONGEST_COMPUTED_F16_ROW
    return row_bits <= LONGEST_SEQUENTIAL_ROW * target.vlen or row_bits > most_registers * target.least_vlen


def _ignores_format(combiner: Block, narrow: set[DType]) -> bool:
    """Whether the combiner would mean the same in a wider type: it has no regions, and casts no narrow type."""

    def casts_narrow_type(op: Op) -> bool:
        return isinstance(op, ops.Cast) and (op.source.dtype in narrow or op.result.dtype in narrow)

    return not any(op.regions or casts_narrow_type(op) for op in combiner.ops)


def _combine_in_f32(rewriter: Rewriter, op: ops.Combining, operands: list[Value], narrow: set[DType]) -> list[Value]:
    """Copies a reduction or a scan with f32 in place of the narrow types, and rounds its results back."""

    def wide_type(value: Value) -> Type:
        return replace(value.type, dtype=F32) if value.dtype in narrow else value.type

    def widen(value: Value) -> Value:
        return Num(rewriter, value).convert(wide_type(value).dtype).value

    copies: dict[Value, Value] = {}  # of the values that the combiner defines

    def wide_operand(value: Value) -> Value:
        return copies[value] if value in copies else widen(rewriter.new[value])

    with rewriter.region(*map(wide_type, op.combiner.args)) as combiner:
        copies.update(zip(op.combiner.args, combiner.args, strict=True))
        for step in op.combiner.ops:
            types = [wide_type(result) for result in step.results]
            copy = rewriter.emit(step.name, [wide_operand(value) for value in step.operands], types, **step.attrs)
            copies.update(zip(step.results, copy.results, strict=True))
        combiner.yields = [wide_operand(value) for value in op.combiner.yields]
    tiles = [widen(tile) for tile in operands]
    wide = rewriter.emit(op.name, tiles, [wide_type(result) for result in op.results], [combiner], **op.attrs)
    return [Num(rewriter, new).convert(old.dtype).value for new, old in zip(wide.results, op.results, strict=True)]


def _dot_types(factors: set[DType], total: DType, target: Target) -> tuple[DType, DType]:
    """The type to multiply in, and the type to add in."""
    if not total.is_float:
        return (I8 if factors == {I8} and total is I32 else total), total
    beyond_fp8 = {dtype for dtype in factors if dtype.bits > 8}
    if total.bits < 32:
        total = F32  # a GPU's matrix unit doesn't round to fp16 after each product either
    if total is F32 and beyond_fp8 <= {F16} and target.has("zvfh"):
        return F16, total
    if total is F32 and beyond_fp8 == {BF16} and target.has("zvfbfwma"):
        return BF16, total
    return total, total


def _dot(op: ops.Dot, args: list[Num], target: Target) -> Num:
    def cast(x: Num, dtype: DType) -> Num:
        return x.convert(dtype) if dtype.is_float else x.resize(dtype.bits)

    left, right, addend = args
    factor_type, total_type = _dot_types({left.dtype, right.dtype}, addend.dtype, target)
    operands = [cast(left, factor_type).value, cast(right, factor_type).value, cast(addend, total_type).value]
    total = addend.builder.emit("dot", operands, [Type(total_type, op.result.shape)], **op.attrs).result
    return cast(Num(addend.builder, total), addend.dtype)
