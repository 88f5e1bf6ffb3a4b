"""Instruction selection: replaces each vector op with RVV instructions, in their `.vx`, `.vf`, widening or fused forms.

    fma(fext(a), fext(b), c)            ->    vfwmacc
    keep_tail(fadd(total, x), total)    ->    vfadd, with the tail undisturbed

A fused form is found by looking from an op back at those that define its operands. These have got instructions of
their own by then, which dead code elimination removes if nothing else needs them.

An op, and any value that is reached through it, belongs to the old kernel. `Instructions.new` finds the new value.
"""

from collections.abc import Sequence

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import I64, Lanes, Type
from tritonrv.compiler.rvv import integers, memory
from tritonrv.compiler.rvv.floats import FloatSelector
from tritonrv.compiler.rvv.instructions import MASK_SEW, TAIL_UNDISTURBED, Instructions, lanes_of
from tritonrv.machine.target import Target

# These ops stay as they are until LLVM IR is written, when LMUL is known.
WRITTEN_LATER = (
    ops.Control, ops.Length, ops.Undefined, ops.VReduce, ops.LoadFields, ops.StoreZipped, ops.PackedMultiplyAdd,
)  # fmt: skip


def select_instructions(kernel: Kernel, target: Target) -> Kernel:
    memory.carry_last_loads(kernel)
    selector = _Selector(kernel, target)
    return remove_dead_code(rewrite(kernel, selector.select, selector.floats.held_type))


class _Selector:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.target = target
        self.uses = Uses(kernel.body)
        self.floats = FloatSelector(target, self.uses)
        self.chained_tails = memory.chain_loads(kernel)

    def select(self, builder: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | Value | None:
        if isinstance(op, WRITTEN_LATER):
            return None
        lanes = lanes_of(op)
        if lanes is None:
            return self.floats.scalar(builder, op, operands)
        if isinstance(op, ops.Extract):
            return _extract(builder, lanes, *operands)

        *sources, vl = operands
        rvv = Instructions(builder, lanes, vl)
        if isinstance(op, ops.Elementwise):
            return self._elementwise(rvv, op, sources)
        match op:
            case ops.VLoad():
                return memory.load(rvv, op, tail=self.chained_tails.get(op, op.other))
            case ops.VStore():
                memory.store(rvv, op)
                return []
            case ops.Splat():
                return rvv.splat(*sources)
            case ops.LaneIndex():
                return rvv.compute("vid", dtype=op.result.dtype)
            case ops.KeepTail():
                return _keep_tail(rvv, op)
            case ops.AnyLane():
                set_lanes = rvv.emit("vcpop", "vcpop.m", [*sources, vl], Type(I64), MASK_SEW).result
                return builder.apply("icmp", set_lanes, rvv.i64(0), predicate="ne")
            case ops.SlideUp():
                source, distance = sources
                return rvv.slide("vslideup", source, source, distance)
            case ops.SlideDown():
                source, distance = sources
                return rvv.slide("vslidedown", rvv.undefined(source.dtype), source, distance)
        raise AssertionError(f"no instruction does the work of {op}")

    def _elementwise(self, rvv: Instructions, op: ops.Elementwise, sources: list[Value]) -> Value:
        match op:
            case ops.FloatArithmetic():
                return self.floats.arithmetic(rvv, op, sources)
            case ops.Add() if fused := integers.fuse_multiply_add(rvv, op, self.uses):
                return fused
            case ops.Add() if fused := integers.widening_add(rvv, op, self.uses):
                return fused
            case ops.Mul() if fused := integers.widening_multiply(rvv, op):
                return fused
            case ops.IntegerBinary():
                return integers.binary(rvv, self.target, type(op), *sources)
            case ops.Comparison():
                return integers.compare(rvv, op.predicate, *sources)
            case ops.Select():
                return integers.select(rvv, *sources)
            case ops.SExt() | ops.ZExt():
                return rvv.widen(rvv.new(op.source), op.result.dtype, signed=isinstance(op, ops.SExt))
            case ops.Trunc():
                return integers.truncate(rvv, op, self.uses)
            case ops.Bitcast():
                return rvv.reinterpret(rvv.new(op.source), self.floats.held_type(op.result.type).dtype)
            case ops.Cast():
                return self.floats.convert(rvv, op)
        raise AssertionError(f"no instruction does the work of {op}")


def _extract(builder: Rewriter, lanes: Lanes, source: Value, position: Value) -> Value:
    """Only lane 0 can be moved to a scalar register, so any other lane is first slid down to there."""
    dtype = source.dtype
    rvv = Instructions(builder, lanes, vl=builder.const(1, I64))
    if position.constant != 0:
        source = rvv.slide("vslidedown", rvv.undefined(dtype), source, position)
    move = "vfmv.f.s" if dtype.is_float else "vmv.x.s"
    return rvv.emit(move, move, [source], Type(dtype), dtype.bits).result


def _keep_tail(rvv: Instructions, op: ops.KeepTail) -> Value:
    """Repeats the instruction that made the head, with the tail undisturbed. If that can't be done, a move does it."""
    head, tail = rvv.new(op.new), rvv.new(op.old)
    instruction = head.defined_by(ops.Instruction)
    has_same_vl = op.new.op is not None and op.new.op.operands[-1:] == [op.vl]
    if instruction and has_same_vl:
        first, *others = instruction.arguments
        if instruction.first_operand == "tail":
            return _repeat(rvv, instruction, [tail, *others])
        if instruction.first_operand == "total" and first is tail:
            *sources, _policy = instruction.arguments
            return _repeat(rvv, instruction, [*sources, rvv.i64(TAIL_UNDISTURBED)])
    return rvv.emit("vmv.v.v", "vmv.v.v", [tail, rvv.splat(head), rvv.vl], tail.type, tail.dtype.bits).result


def _repeat(rvv: Instructions, instruction: ops.Instruction, operands: list[Value]) -> Value:
    return rvv.builder.emit("rvv", operands, [instruction.result.type], **instruction.attrs).result
