"""The frame of most passes: copy a kernel op by op, and replace some ops on the way."""

from collections.abc import Callable, Sequence

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import Type

Rule = Callable[["Rewriter", Op, list[Value]], Sequence[Value] | Value | None]


class Rewriter(Builder):
    """A builder that knows which new value stands for each old one.

    `rule(rewriter, old_op, new_operands)` builds the op's replacement and returns its results, or
    returns None to have the op copied. `retype` gives the new type of every copied value.
    """

    def __init__(self, kernel: Kernel, rule: Rule, retype: Callable[[Type], Type]) -> None:
        super().__init__(Block([Value(retype(param.type), name=param.name) for param in kernel.params]), kernel.loc)
        self.rule = rule
        self.retype = retype
        self.new: dict[Value, Value] = {}

    def inline(self, block: Block, args: Sequence[Value]) -> list[Value]:
        """Rewrite an old block's ops into the current one, and return what it yields."""
        self.new.update(zip(block.args, args, strict=True))
        outer = self.loc
        for op in block.ops:
            self.loc = op.loc
            operands = [self.new[operand] for operand in op.operands]
            results = self.rule(self, op, operands)
            if results is None:
                results = self.copy(op, operands).results
            self.new.update(zip(op.results, [results] if isinstance(results, Value) else results, strict=True))
        self.loc = outer
        return [self.new[value] for value in block.yields]

    def copy_region(self, block: Block) -> Block:
        with self.region(*(self.retype(arg.type) for arg in block.args)) as copy:
            copy.yields = self.inline(block, copy.args)
        return copy

    def copy(self, op: Op, operands: Sequence[Value]) -> Op:
        regions = [self.copy_region(region) for region in op.regions]
        return self.emit(op.name, operands, [self.retype(result.type) for result in op.results], regions, **op.attrs)


def rewrite(kernel: Kernel, rule: Rule, retype: Callable[[Type], Type] = lambda type_: type_) -> Kernel:
    """A new kernel with `rule` applied to each op, regions included. The old kernel is left as it was."""
    rewriter = Rewriter(kernel, rule, retype)
    rewriter.inline(kernel.body, rewriter.block.args)
    return Kernel(kernel.name, rewriter.block, kernel.loc)
