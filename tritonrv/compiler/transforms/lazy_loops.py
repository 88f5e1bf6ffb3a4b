"""Decides where the tiles that a `for`, a `while` or an `if` hands on will live.

A loop in which each element depends only on its own past becomes *lazy*: like any elementwise op, it runs
inside the strip loop of whatever uses it, with the carried values in registers throughout.

    total = for (acc) { yield acc + load(row) }; store(out, total)
    ->  for each strip: { for (acc in registers) { ... }; store }

That is sound when the loop has no effects, and reads its carried tiles only at the index being computed.
Every other carried tile goes to a scratch buffer.
"""

from collections.abc import Sequence

from tritonrv.compiler.analysis.dot_operands import operands_to_pack
from tritonrv.compiler.analysis.expressions import variables_of
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import CONTROL, FLOAT_ARITHMETIC
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.transforms.scratch import scratch_tile

MOST_REPEATED_OPS = 8  # a lazy loop computes a broadcast operand again for each row


def mark_lazy_loops(kernel: Kernel) -> Kernel:
    """Changes the kernel in place."""
    indexer = Indexer(kernel)
    for op in reversed(list(kernel.body.walk())):
        if op.name in ("for", "if") and any(result.shape for result in op.results) and _may_be_lazy(op):
            op.attrs["lazy"] = True
            indexer.refresh(op)
            op.attrs["lazy"] = _lanes_are_independent(op, indexer)
            indexer.refresh(op)
    return kernel


def _may_be_lazy(op: Op) -> bool:
    if op.has_effects() or len({result.shape for result in op.results} - {()}) > 1:
        return False
    for inner in list(op.walk())[1:]:
        tiles = [value for value in inner.operands + inner.results if value.shape]
        if inner.name in ("reduce", "scan", "report", "buffer") or (inner.name == "reshape" and not inner.result.shape):
            return False
        if inner.name == "while" or (inner.name in CONTROL and tiles and not inner.attrs.get("lazy")):
            return False
    return True


def _lanes_are_independent(op: Op, indexer: Indexer) -> bool:
    index = indexer.identity(next(result.shape for result in op.results if result.shape))
    carried = [arg for region in op.regions for arg in region.args if arg.shape]
    repeated = 0
    for value, place in indexer.reach_within(op, index):
        if not value.shape or indexer.inner(op) not in indexer.within.get(value, ()):
            continue
        if (value in carried or value.made_by("dot", "for", "if")) and place != index:
            return False
        if (dot := value.made_by("dot")) and any(
            indexer.inner(op) in indexer.within.get(operand, ()) for operand in operands_to_pack(dot, indexer)
        ):
            return False
        repeated += bool(value.made_by(*FLOAT_ARITHMETIC)) and variables_of(place) != variables_of(index)
    return repeated <= MOST_REPEATED_OPS


def carry_in_scratch(kernel: Kernel) -> Kernel:
    return rewrite(kernel, _rewrite_control) if any(map(_needs_homes, kernel.body.walk())) else kernel


def _needs_homes(op: Op) -> bool:
    return op.name in CONTROL and not op.attrs.get("lazy") and any(value.shape for value in op.operands + op.results)


class _Homes:
    """A buffer for each tile in a list of values that is handed on. Scalars are handed on as before."""

    def __init__(self, b: Rewriter, values: Sequence[Value]) -> None:
        self.b, self.values = b, values
        self.homes = [scratch_tile(b, value.type) if value.shape else None for value in values]
        self.types = [value.type for value in values if not value.shape]

    def put(self, values: Sequence[Value]) -> list[Value]:
        for home, value in zip(self.homes, values, strict=True):
            if home and not (value.op and value.op.name == "load" and value.op.operands[0] is home):
                self.b.store(home, value)
        return [value for home, value in zip(self.homes, values, strict=True) if not home]

    def get(self, scalars: Sequence[Value]) -> list[Value]:
        rest = iter(scalars)
        pairs = zip(self.homes, self.values, strict=True)
        return [self.b.load(home, value.dtype) if home else next(rest) for home, value in pairs]


def _rewrite_control(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
    if not _needs_homes(op):
        return None
    results = _Homes(b, op.results)
    regions: list[Block] = []
    if op.name == "if":
        for old in op.regions:
            with b.region() as branch:
                branch.yields = results.put(b.inline(old, []))
            regions.append(branch)
    elif op.name == "for":
        operands = operands[:3] + results.put(operands[3:])
        with b.region(operands[0].type, *results.types) as body:
            body.yields = results.put(b.inline(op.regions[0], [body.args[0], *results.get(body.args[1:])]))
        regions = [body]
    else:
        carried = results if op.regions[0].yields[1:] == op.regions[0].args else _Homes(b, op.operands)
        operands = carried.put(operands)
        with b.region(*carried.types) as test:
            condition, *passed = b.inline(op.regions[0], carried.get(test.args))
            test.yields = [condition, *results.put(passed)]
        with b.region(*results.types) as body:
            body.yields = carried.put(b.inline(op.regions[1], results.get(body.args)))
        regions = [test, body]
    return results.get(b.emit(op.name, operands, results.types, regions, **op.attrs).results)
