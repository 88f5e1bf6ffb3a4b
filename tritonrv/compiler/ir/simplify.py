"""Cleans up tile IR: it folds constants, eliminates common subexpressions, hoists out of loops and drops dead code.

It also moves broadcasts after elementwise ops, so that each value has the smallest shape that it varies in:

    mul(broadcast(row), broadcast(scalar))    ->    broadcast(mul(row, scalar))
"""

from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.cse import CseBuilder
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.folding import fold, in_canonical_order
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import empty_body_like
from tritonrv.compiler.ir.types import Shape, Type


def simplify(kernel: Kernel) -> Kernel:
    """Gives a new kernel, and leaves the old one as it was."""
    body = empty_body_like(kernel)
    _Simplifier(body, kernel).inline(kernel.body, body.args)
    return remove_dead_code(Kernel(kernel.name, body, kernel.loc))


class _Simplifier(CseBuilder):
    def __init__(self, block: Block, kernel: Kernel) -> None:
        super().__init__(block, kernel.loc)
        self.new: dict[Value, Value] = {}

    def inline(self, block: Block, args: Sequence[Value]) -> list[Value]:
        self.new.update(zip(block.args, args, strict=True))
        for op in block.ops:
            self.loc = op.loc
            results = self._simplify(op, [self.new[operand] for operand in op.operands])
            self.new.update(zip(op.results, results, strict=True))
        return [self.new[value] for value in block.yields]

    def _simplify(self, op: Op, operands: list[Value]) -> list[Value]:
        if isinstance(op, ops.View):
            return [self._view(op, operands[0])]
        if isinstance(op, ops.Elementwise) or (isinstance(op, ops.Load) and not op.volatile):
            return self._elementwise(op, operands)
        if isinstance(op, ops.If) and (condition := self.new[op.condition].constant) is not None:
            return self.inline(op.then if condition else op.otherwise, [])
        if isinstance(op, ops.For):
            return self._loop(op)
        return self._copy(op, operands, [result.type for result in op.results])

    def _loop(self, loop: ops.For) -> list[Value]:
        """A carried value that never changes is replaced by its init."""
        inits = [self.new[init] for init in loop.inits]
        changing = [
            position
            for position, yielded in enumerate(loop.body.yields)
            if yielded is not loop.carried[position] and yielded is not loop.inits[position]
        ]

        def with_unchanged(values: Sequence[Value]) -> list[Value]:
            by_position = dict(zip(changing, values, strict=True))
            return [by_position.get(position, init) for position, init in enumerate(inits)]

        types = [inits[position].type for position in changing]
        with self.region(loop.counter.type, *types) as body:
            counter, *carried = body.args
            yields = self.inline(loop.body, [counter, *with_unchanged(carried)])
            body.yields = [yields[position] for position in changing]
        self.loc = loop.loc
        operands = [self.new[bound] for bound in loop.bounds] + [inits[position] for position in changing]
        return with_unchanged(self.emit("for", operands, types, [body], **loop.attrs).results)

    def _copy(self, op: Op, operands: list[Value], types: list[Type]) -> list[Value]:
        regions = []
        for old in op.regions:
            with self.region(*(arg.type for arg in old.args), conditional=isinstance(op, ops.If)) as region:
                region.yields = self.inline(old, region.args)
            regions.append(region)
        self.loc = op.loc
        return self.emit(op.name, operands, types, regions, **op.attrs).results

    def _view(self, view: ops.View, source: Value) -> Value:
        shape, unbroadcast = view.result.shape, _before_broadcast(source)
        if isinstance(view, ops.Broadcast) or not unbroadcast.shape:
            return self.broadcast(unbroadcast, shape)
        if isinstance(view, ops.Reshape):
            earlier = source.defined_by(ops.Reshape)
            return self.reshape(earlier.source if earlier else source, shape)
        return self.view(view.name, source, shape, **view.attrs)

    def _elementwise(self, op: ops.Elementwise | ops.Load, operands: list[Value]) -> list[Value]:
        sources = [_before_broadcast(operand) for operand in operands]
        shape = common_shape(sources)
        if isinstance(op, ops.Estimate) and not shape:
            shape = (1,) * len(op.result.shape)  # an estimate has no scalar form
        operands = [self.broadcast(source, shape) if source.shape else source for source in sources]
        if isinstance(op, (ops.Load, ops.Estimate)):  # their first operand must have the result's shape
            operands[0] = self.broadcast(operands[0], shape)
        operands = in_canonical_order(op.name, operands)
        can_fold = not isinstance(op, (ops.Load, ops.Map, ops.Math))
        folded = fold(op.name, operands, op.result.dtype, op.attrs) if can_fold else None
        if folded is None:
            results = self._copy(op, operands, [Type(result.dtype, shape) for result in op.results])
        else:
            results = [folded if isinstance(folded, Value) else self.const(folded, op.result.dtype)]
        return [self.broadcast(_before_broadcast(new), old.shape) for new, old in zip(results, op.results, strict=True)]


def _before_broadcast(value: Value) -> Value:
    broadcast = value.defined_by(ops.Broadcast)
    return broadcast.source if broadcast else value


def common_shape(values: Sequence[Value]) -> Shape:
    """The smallest shape that all the values can be broadcast to."""
    lengths_by_axis = zip(*(value.shape for value in values if value.shape), strict=True)
    return tuple(next((length for length in lengths if length != 1), 1) for lengths in lengths_by_axis)
