"""The frame of most passes: copy a kernel op by op, and replace some ops on the way."""

from collections.abc import Callable, Sequence

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import Type
from tritonrv.errors import Location

Rule = Callable[["Rewriter", Op, list[Value]], Sequence[Value] | Value | None]


def _same_type(type_: Type) -> Type:
    return type_


class Rewriter(Builder):
    """A builder that knows, in `new`, which new value stands for each old one.

    `rule(rewriter, old_op, new_operands)` builds the op's replacement and returns its results, or returns None to have
    the op copied. `retype` gives the new type of every copied value.
    """

    def __init__(self, block: Block, loc: Location, rule: Rule, retype: Callable[[Type], Type] = _same_type) -> None:
        super().__init__(block, loc)
        self.rule = rule
        self.retype = retype
        self.new: dict[Value, Value] = {}

    def inline(self, block: Block, args: Sequence[Value]) -> list[Value]:
        """Rewrites an old block's ops into the current one, and returns what it yields."""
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

    def copy(self, op: Op, operands: Sequence[Value], **changed_attrs: object) -> Op:
        regions = [self.copy_region(region) for region in op.regions]
        types = [self.retype(result.type) for result in op.results]
        return self.emit(op.name, operands, types, regions, **(op.attrs | changed_attrs))


def empty_body_like(kernel: Kernel, retype: Callable[[Type], Type] = _same_type) -> Block:
    """A block with new parameters of the same names."""
    return Block([Value(retype(param.type), name=param.name) for param in kernel.params])


def rewrite(kernel: Kernel, rule: Rule, retype: Callable[[Type], Type] = _same_type) -> Kernel:
    """A new kernel with `rule` applied to each op, regions included. The old kernel is left as it was."""
    body = empty_body_like(kernel, retype)
    Rewriter(body, kernel.loc, rule, retype).inline(kernel.body, body.args)
    return Kernel(kernel.name, body, kernel.loc)


def clone(block: Block, loc: Location) -> Block:
    """A copy of a block that uses the same values from outside it."""
    rewriter = Rewriter(Block(), loc, rule=lambda *_: None)
    for inner in block.blocks():
        for values in (inner.yields, *(op.operands for op in inner.ops)):
            rewriter.new.update(zip(values, values, strict=True))  # each stands for itself, unless the block defines it
    return rewriter.copy_region(block)
