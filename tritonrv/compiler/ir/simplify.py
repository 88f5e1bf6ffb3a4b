"""Tile IR's clean-up: folding, sharing, hoisting out of loops, and dead code removal.

It also moves broadcasts after elementwise ops, so that each value has the least shape that it varies in:

    mul(broadcast(row), broadcast(scalar))    ->    broadcast(mul(row, scalar))
"""

from collections.abc import Sequence

from tritonrv.compiler.ir.cse import CseBuilder
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.folding import fold, ordered
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import ELEMENTWISE, VIEWS
from tritonrv.compiler.ir.types import Shape, Type

PURE = ELEMENTWISE | VIEWS | {"const", "iota", "program_id", "num_programs"}


def simplify(kernel: Kernel) -> Kernel:
    simplifier = _Simplifier(Block([Value(param.type, name=param.name) for param in kernel.params]), kernel)
    simplifier.inline(kernel.body, simplifier.block.args)
    return remove_dead_code(Kernel(kernel.name, simplifier.block, kernel.loc))


class _Simplifier(CseBuilder):
    def __init__(self, block: Block, kernel: Kernel) -> None:
        super().__init__(block, kernel.loc, PURE)
        self.new: dict[Value, Value] = {}

    def inline(self, block: Block, args: Sequence[Value]) -> list[Value]:
        self.new.update(zip(block.args, args, strict=True))
        for op in block.ops:
            self.loc = op.loc
            results = self._simplify(op, [self.new[operand] for operand in op.operands])
            self.new.update(zip(op.results, results, strict=True))
        return [self.new[value] for value in block.yields]

    def _simplify(self, op: Op, operands: list[Value]) -> list[Value]:
        if op.name in VIEWS:
            return [self._view(op, operands[0])]
        if op.name in ELEMENTWISE or (op.name == "load" and not op.attrs.get("volatile")):
            return self._elementwise(op, operands)
        if op.name == "if" and operands[0].constant is not None:
            return self.inline(op.regions[0 if operands[0].constant else 1], [])
        if op.name == "for":
            return self._loop(op, operands)
        return self._copy(op, operands, [result.type for result in op.results])

    def _loop(self, op: Op, operands: list[Value]) -> list[Value]:
        """A carried value that never changes is its init."""
        (old,), inits = op.regions, operands[3:]
        triples = zip(old.yields, old.args[1:], op.operands[3:], strict=True)
        moving = [at for at, (new, arg, init) in enumerate(triples) if new is not arg and new is not init]

        def filled(values: Sequence[Value]) -> list[Value]:
            changed = dict(zip(moving, values, strict=True))
            return [changed.get(at, init) for at, init in enumerate(inits)]

        types = [inits[at].type for at in moving]
        with self.region(old.args[0].type, *types) as body:
            yields = self.inline(old, [body.args[0], *filled(body.args[1:])])
            body.yields = [yields[at] for at in moving]
        self.loc = op.loc
        return filled(self.emit("for", operands[:3] + [inits[at] for at in moving], types, [body], **op.attrs).results)

    def _copy(self, op: Op, operands: list[Value], types: list[Type]) -> list[Value]:
        regions = []
        for old in op.regions:
            with self.region(*(arg.type for arg in old.args), sealed=op.name == "if") as region:
                region.yields = self.inline(old, region.args)
            regions.append(region)
        self.loc = op.loc
        return self.emit(op.name, operands, types, regions, **op.attrs).results

    def _view(self, op: Op, source: Value) -> Value:
        shape, least = op.result.shape, _unbroadcast(source)
        if op.name == "broadcast" or not least.shape:
            return self.broadcast(least, shape)
        if op.name == "reshape":
            inner = source.made_by("reshape")
            return self.reshape(inner.operands[0] if inner else source, shape)
        return self.view(op.name, source, shape, **op.attrs)

    def _elementwise(self, op: Op, operands: list[Value]) -> list[Value]:
        sources = [_unbroadcast(operand) for operand in operands]
        least: Shape = tuple(map(max, zip(*(source.shape for source in sources if source.shape), strict=True)))
        if op.name in ("frec7", "frsqrt7"):
            least = least or (1,) * len(op.result.shape)  # these have no scalar form
        operands = [self.broadcast(source, least) if source.shape else source for source in sources]
        if op.name in ("load", "frec7", "frsqrt7"):
            operands[0] = self.broadcast(operands[0], least)
        operands = ordered(op.name, operands)
        folded = None if op.name in ("load", "map", "math") else fold(op.name, operands, op.result.dtype, op.attrs)
        if folded is None:
            results = self._copy(op, operands, [Type(result.dtype, least) for result in op.results])
        else:
            results = [folded if isinstance(folded, Value) else self.const(folded, op.result.dtype)]
        return [self.broadcast(_unbroadcast(new), old.shape) for new, old in zip(results, op.results, strict=True)]


def _unbroadcast(value: Value) -> Value:
    op = value.made_by("broadcast")
    return op.operands[0] if op else value
