"""Does integer arithmetic in 8 or 16 bits where its result is known to fit them. Narrow vectors cost less.

    ftrunc(sitofp((word >> 20 & 15) - 8))    ->    sitofp((trunc(word >> 16) >> 4 & 15) - 8)

Triton promotes a packed weight to 32 bits as soon as it meets a shift amount, so dequantisation gains most.

The rewrite starts at a conversion to a float whose source fits the narrow type, or at a truncation. Either needs only
the low bits of its source. The low bits of a sum, a product or a bitwise op depend only on those of its operands, so
the truncation moves up through them. A shift to the right by a constant reads one field of a word. If all the bits
that are needed lie in one narrow part of that word, the part is taken first, and all its fields then share that.
"""

from collections.abc import Generator
from typing import NamedTuple

from tritonrv.compiler.analysis.ranges.intervals import Intervals
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import F16, F32, I8, I16, DType
from tritonrv.compiler.recursion import Recursive, solve
from tritonrv.machine.target import Target


class _LowBits(NamedTuple):
    """Asks for a value of the narrow type that agrees with an old one in at least its lowest `needed` bits."""

    value: Value
    needed: int


def narrow_integers(kernel: Kernel, target: Target) -> Kernel:
    intervals, uses = Intervals(), Uses(kernel.body)

    def source_to_narrow(op: Op) -> tuple[Value, DType] | None:
        """The old integer that the op needs in a narrow type, with that type."""
        conversion = op
        if isinstance(op, ops.FTrunc) and op.result.dtype is F16 and op.rounding == "rne" and target.has("zvfh"):
            conversion = op.source.op or op  # an i16 is exact in f32, so it is rounded only once either way
        if not isinstance(conversion, (ops.SIToFP, ops.UIToFP, ops.Trunc)) or not op.result.shape:
            return None
        source = conversion.source
        if isinstance(conversion, ops.Trunc):
            is_worthwhile = op.result.dtype in (I8, I16) and source.defined_by(ops.IntegerBinary, ops.Cast, ops.View)
            return (source, op.result.dtype) if is_worthwhile and op is conversion else None
        is_signed = isinstance(conversion, ops.SIToFP) or intervals.of(source)[0] >= 0
        if conversion.result.dtype is not F32 or source.dtype.bits < I16.bits or not is_signed:
            return None
        if not _is_from_memory(source) or not intervals.fits(source, I16) or (source.dtype is I16 and op is conversion):
            return None
        return source, I16

    starts = {op: found for op in kernel.body.find(ops.Cast) if (found := source_to_narrow(op))}

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op not in starts:
            return None
        source, dtype = starts[op]
        narrow = solve(_LowBits(source, dtype.bits), _Narrower(b, dtype, uses, intervals).low_bits, {})
        return narrow if isinstance(op, ops.Trunc) else b.apply("sitofp", narrow, dtype=op.result.dtype)

    return simplify(rewrite(kernel, rule)) if starts else kernel


def _is_from_memory(value: Value) -> bool:
    """Whether a few steps back along first operands lead to a load. The integers of math functions are left alone."""
    while op := value.defined_by(ops.IntegerBinary, ops.SExt, ops.ZExt, ops.Trunc, ops.View, ops.Select):
        value = op.if_true if isinstance(op, ops.Select) else op.operands[0]
    return value.defined_by(ops.Load) is not None


class _Narrower:
    def __init__(self, b: Rewriter, dtype: DType, uses: Uses, intervals: Intervals) -> None:
        self.b, self.dtype, self.uses, self.intervals = b, dtype, uses, intervals

    def low_bits(self, question: _LowBits) -> Recursive[_LowBits, Value]:
        b, dtype, (value, needed) = self.b, self.dtype, question
        op = value.op
        if isinstance(op, (ops.SExt, ops.ZExt)) and op.source.dtype.bits <= dtype.bits:
            return b.apply(op.name, b.new[op.source], dtype=dtype) if op.source.dtype is not dtype else b.new[op.source]
        if not value.shape or value.dtype is dtype or self.uses.count(value) > 1:  # others would still need it wide
            return b.resize(b.new[value], dtype)
        if isinstance(op, ops.View):
            (source,) = yield [_LowBits(op.source, needed)]
            return b.view(op.name, source, value.shape, **op.attrs)
        if isinstance(op, (ops.SExt, ops.ZExt, ops.Trunc)):
            (source,) = yield [_LowBits(op.source, needed)]
            return source
        if isinstance(op, ops.Select):
            sides = yield [_LowBits(op.if_true, needed), _LowBits(op.if_false, needed)]
            return b.apply("select", b.new[op.condition], *sides)
        if isinstance(op, ops.And) and (op.right.constant or -1) >= 0:
            left, right = yield [
                _LowBits(op.left, min(needed, op.right.constant.bit_length())),
                _LowBits(op.right, needed),
            ]
            return b.apply("and", left, right)
        if isinstance(op, (ops.Add, ops.Sub, ops.Mul, ops.And, ops.Or, ops.Xor)):
            operands = yield [_LowBits(operand, needed) for operand in op.operands]
            return b.apply(op.name, *operands)
        if isinstance(op, (ops.AShr, ops.LShr)) and (field := (yield from self._field(op, needed))):
            return field
        return b.resize(b.new[value], dtype)

    def _field(self, shift: ops.AShr | ops.LShr, needed: int) -> Generator[list[_LowBits], list[Value], Value | None]:
        b, dtype = self.b, self.dtype
        amount = shift.right.constant
        if amount is None:  # Every amount must then keep the field in the lowest part.
            least, most = self.intervals.of(shift.right)
            if least < 0 or most + needed > dtype.bits:
                return None
            bits, narrow_amount = yield [_LowBits(shift.left, most + needed), _LowBits(shift.right, dtype.bits)]
            return b.apply("lshr", bits, narrow_amount)
        part, within_part = divmod(amount % shift.result.dtype.bits, dtype.bits)
        if within_part + needed > dtype.bits:
            return None
        if part == 0:
            (bits,) = yield [_LowBits(shift.left, within_part + needed)]
        else:
            bits = b.resize(b.apply("lshr", b.new[shift.left], b.const(part * dtype.bits, shift.left.dtype)), dtype)
        return b.apply("lshr", bits, b.const(within_part, dtype))
