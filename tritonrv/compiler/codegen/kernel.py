"""Scheduled tile IR to loop IR: scalars and control flow as they stand, and each nest as its loops."""

from collections.abc import Sequence

from tritonrv.compiler.analysis.aliasing import Aliasing
from tritonrv.compiler.analysis.demand import find_bounds
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.codegen import memory
from tritonrv.compiler.codegen.builder import LoopBuilder, held_as
from tritonrv.compiler.codegen.elements import evaluate
from tritonrv.compiler.codegen.nests import lower_nest
from tritonrv.compiler.codegen.scope import FIRST, Context, Scope
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import ATOMICS, CONTROL
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.types import Type
from tritonrv.compiler.options import Options
from tritonrv.machine.target import Target


def write_loops(kernel: Kernel, target: Target, options: Options, remarks: list[Remark]) -> Kernel:
    indexer = Indexer(kernel)
    body = Block([Value(Type(held_as(param.dtype)), name=param.name) for param in kernel.params])
    context = Context(
        target, options, indexer, Aliasing(kernel, options, indexer), LoopBuilder(body, kernel.loc), evaluate
    )
    if not options.disabled & {"bounds", "demand"}:
        context.needed = find_bounds(kernel, indexer, context.aliasing)
    _lower_block(context, kernel.body, body.args)
    remarks += context.remarks
    return remove_dead_code(Kernel(kernel.name, body, kernel.loc))


def _types(values: Sequence[Value]) -> list[Type]:
    return [Type(held_as(value.dtype)) for value in values]


def _lower_block(context: Context, block: Block, args: Sequence[Value]) -> list[Value]:
    context.scalars.update(zip(block.args, args, strict=True))
    for op in block.ops:
        context.builder.loc = op.loc
        if op.name == "nest":
            lower_nest(Scope(context), op)
        elif op.name == "extent":
            context.extents[op.attrs["symbol"]] = context.scalars[op.operands[0]]
        elif op.name in CONTROL and op.attrs.get("lazy"):
            scope = Scope(context)
            context.scalars.update({result: scope.value((result, ())) for result in op.results if not result.shape})
        elif not context.indexer.is_lazy(op):
            context.scalars.update(zip(op.results, _lower_scalar(context, op), strict=True))
    return [context.scalars[value] for value in block.yields]


def _lower_scalar(context: Context, op: Op) -> list[Value]:
    b, scope = context.builder, Scope(context)
    if op.name == "store":
        memory.store(scope, op, (), FIRST)
        return []
    if op.name in ATOMICS:
        return [memory.atomic(scope, op, (), FIRST)]
    if op.name not in CONTROL and op.name not in ("grid_size", "program_range", "buffer", "fence", "report"):
        return [scope.value((result, ())) for result in op.results]
    regions = []
    for old in op.regions:
        with b.region(*_types(old.args), conditional=op.name == "if") as region:
            region.yields = _lower_block(context, old, region.args)
        regions.append(region)
    b.loc = op.loc
    return b.emit(
        op.name, [context.scalars[each] for each in op.operands], _types(op.results), regions, **op.attrs
    ).results
