"""Move arithmetic out of the float formats that the target can't compute in.

    %c: bf16 = fadd %a, %b        becomes        %c: bf16 = ftrunc(fadd(fext %a, fext %b))

f32 has more than twice their precision, so a sum, product, quotient or root is rounded as if only once.
Nearly every reduction or scan that adds in fp16 moves to f32 on every target, for its accuracy.
"""

from dataclasses import replace

from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import CASTS, FLOAT_ARITHMETIC
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import BF16, DTYPES, F16, F32, I8, I32, DType, Type
from tritonrv.compiler.numerics.formats import FORMATS, lacks_arithmetic
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.machine.target import Target

# The longest rows, in registers, that are summed in fp16 until their lanes meet. A row that is only loaded gets LMUL 8,
# and one that is computed seldom less than 2, so a lane adds 16 terms: about as many as a tree of sums has levels.
LONGEST_LOADED_F16_ROW, LONGEST_COMPUTED_F16_ROW = 128, 32


def promote_narrow_floats(kernel: Kernel, target: Target) -> Kernel:
    """Afterwards such a format is only moved and converted, and every `dot` has types that the target multiplies."""

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> list[Value] | Value | None:
        args = [Num(rewriter, operand) for operand in operands]
        if op.name == "dot":
            return _dot(op, args, target).value
        if op.name in ("reduce", "scan"):
            narrow = {dtype for dtype in DTYPES.values() if lacks_arithmetic(dtype, target)}
            narrow |= {F16} if _loses_terms(op, target) else set()
            can_widen = any(x.dtype in narrow for x in args) and _ignores_format(op.regions[0], narrow)
            return _combine_in_f32(rewriter, op, operands, narrow) if can_widen else None
        if not any(lacks_arithmetic(x.dtype, target) for x in args):
            return None
        if op.name in ("fneg", "fabs", "copysign"):
            return _change_sign(op.name, args).value
        if op.name in FLOAT_ARITHMETIC or op.name == "fcmp":
            first, *others = (x.convert(F32) for x in args)
            result = first.apply(op.name, *others, **op.attrs)
            return (result if op.name == "fcmp" else result.convert(op.result.dtype)).value
        return None

    return rewrite(kernel, rule)


def _change_sign(name: str, args: list[Num]) -> Num:
    x = args[0]
    bits, sign = x.bits(), 1 << x.width - 1
    changed = bits ^ sign if name == "fneg" else bits & (sign - 1)
    if name == "copysign":
        changed = changed | (args[1].bits() & sign)
    if FORMATS[x.dtype].nan == sign:  # neither zero nor NaN has a sign
        changed = where((bits & (sign - 1)).eq(0), bits, changed)
    return changed.bitcast(x.dtype)


def _loses_terms(op: Op, target: Target) -> bool:
    """Whether a reduction or a scan adds so many terms in a row that fp16 would lose them: 2048 + 1 is 2048 there.

    Only a single row that is short enough does not. But one of up to two registers is summed by one instruction, lane
    after lane.
    """
    if not any(step.name in ("fadd", "fma") for step in op.regions[0].ops):
        return False
    tile = op.operands[0].type
    is_one_row = op.name == "reduce" and len(op.results) == 1 and tile.elements == tile.shape[op.attrs["axis"]]
    registers = LONGEST_LOADED_F16_ROW if op.operands[0].made_by("load") else LONGEST_COMPUTED_F16_ROW
    return not (is_one_row and 2 * target.vlen < tile.elements * F16.bits <= registers * target.least_vlen)


def _ignores_format(region: Block, narrow: set[DType]) -> bool:
    """Whether the region would mean the same in a wider type."""
    return not any(
        op.regions or (op.name in CASTS and any(value.dtype in narrow for value in (*op.operands, op.result)))
        for op in region.ops
    )


def _combine_in_f32(rewriter: Rewriter, op: Op, operands: list[Value], narrow: set[DType]) -> list[Value]:
    def wide_type(value: Value) -> Type:
        return replace(value.type, dtype=F32) if value.dtype in narrow else value.type

    def widen(value: Value) -> Value:
        return Num(rewriter, value).convert(wide_type(value).dtype).value

    def use(value: Value) -> Value:
        return inside[value] if value in inside else widen(rewriter.new[value])

    (old,) = op.regions
    with rewriter.region(*map(wide_type, old.args)) as region:
        inside = dict(zip(old.args, region.args, strict=True))
        for step in old.ops:
            types = [wide_type(result) for result in step.results]
            copy = rewriter.emit(step.name, [use(value) for value in step.operands], types, **step.attrs)
            inside.update(zip(step.results, copy.results, strict=True))
        region.yields = [use(value) for value in old.yields]
    wide = rewriter.emit(op.name, [*map(widen, operands)], [*map(wide_type, op.results)], [region], **op.attrs)
    return [Num(rewriter, new).convert(was.dtype).value for new, was in zip(wide.results, op.results, strict=True)]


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


def _dot(op: Op, args: list[Num], target: Target) -> Num:
    def cast(x: Num, dtype: DType) -> Num:
        return x.convert(dtype) if dtype.is_float else x.resize(dtype.bits)

    a, b, c = args
    factor, total = _dot_types({a.dtype, b.dtype}, c.dtype, target)
    operands = [cast(a, factor).value, cast(b, factor).value, cast(c, total).value]
    product = c.builder.emit("dot", operands, [Type(total, op.result.shape)], **op.attrs).result
    return cast(Num(c.builder, product), c.dtype)
