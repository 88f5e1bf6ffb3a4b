"""Turns scheduled tile IR into loop IR: scalars and control flow as they stand, and each nest as its loops."""

from collections.abc import Sequence

from tritonrv.compiler.analysis.demand import find_demand
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.codegen.builder import LoopBuilder, lowered_dtype
from tritonrv.compiler.codegen.loops.nests import write_nest
from tritonrv.compiler.codegen.position import FIRST_LANE
from tritonrv.compiler.codegen.scope import Context, Scope
from tritonrv.compiler.codegen.values import memory
from tritonrv.compiler.codegen.values.elements import evaluate
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.rewrite import empty_body_like
from tritonrv.compiler.ir.types import Type
from tritonrv.compiler.options import Options

_SAME_IN_LOOP_IR = (ops.Control, ops.GridSize, ops.ProgramRange, ops.Buffer, ops.Fence, ops.Report)


def write_loops(kernel: Kernel, options: Options, remarks: list[Remark]) -> Kernel:
    """Adds to `remarks` what is slow about the code."""
    indexer, aliasing = Indexer(kernel), Aliasing(kernel, options.overlapping)
    one_skips = any(nest.schedule and nest.schedule.skips_unread for nest in kernel.body.find(ops.Nest))
    demand = find_demand(kernel, indexer, aliasing) if one_skips else {}
    body = empty_body_like(kernel, _lowered)
    context = Context(indexer, aliasing, demand, options.fp_fusion, LoopBuilder(body, kernel.loc), evaluate)
    _write_block(context, kernel.body, body.args)
    remarks += context.remarks
    return remove_dead_code(Kernel(kernel.name, body, kernel.loc))


def _lowered(type_: Type) -> Type:
    return Type(lowered_dtype(type_.dtype))


def _write_block(context: Context, block: Block, args: Sequence[Value]) -> list[Value]:
    """Lazy ops are passed over, since they are evaluated where they are needed."""
    scalars = context.scalars
    scalars.update(zip(block.args, args, strict=True))
    for op in block.ops:
        context.builder.loc = op.loc
        if isinstance(op, ops.Nest):
            write_nest(context, op)
        elif isinstance(op, ops.Extent):
            context.extents[op.symbol] = scalars[op.length]
        elif isinstance(op, ops.Control) and op.lazy:  # only its tiles are lazy
            scope = Scope(context)
            scalars.update({result: scope.scalar(result) for result in op.results if not result.shape})
        elif not context.indexer.is_lazy(op):
            scalars.update(zip(op.results, _write_scalar_op(context, op), strict=True))
    return [scalars[value] for value in block.yields]


def _write_scalar_op(context: Context, op: Op) -> list[Value]:
    b, scope = context.builder, Scope(context)
    if isinstance(op, ops.Store):
        memory.store(scope, op, (), FIRST_LANE)
        return []
    if isinstance(op, ops.Atomic):
        return [memory.atomic(scope, op, (), FIRST_LANE)]
    if not isinstance(op, _SAME_IN_LOOP_IR):
        return [scope.scalar(result) for result in op.results]
    regions = []
    for old in op.regions:
        with b.region(*(_lowered(arg.type) for arg in old.args), conditional=isinstance(op, ops.If)) as region:
            region.yields = _write_block(context, old, region.args)
        regions.append(region)
    b.loc = op.loc
    operands = [context.scalars[operand] for operand in op.operands]
    return b.emit(op.name, operands, [_lowered(result.type) for result in op.results], regions, **op.attrs).results
