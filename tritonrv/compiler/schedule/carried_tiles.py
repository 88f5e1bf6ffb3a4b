"""Gives a scratch buffer to each tile that a loop or a branch hands on, unless that op is lazy.

    v = for (v = start) { yield v - sum(v) }
    ->  store(S, start); for { v = load(S); store(S, v - sum(v)) }; v = load(S)

Afterwards such ops hand on only scalars. If a store to one of the buffers would overwrite a tile that is still needed,
`materialise.py` sees that like any other hazard and makes a copy.
"""

from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.transforms.scratch import scratch_tile


def carry_in_scratch(kernel: Kernel) -> Kernel:
    return rewrite(kernel, _rule) if any(map(_hands_on_tiles, kernel.body.walk())) else kernel


def _hands_on_tiles(op: Op) -> bool:
    return isinstance(op, ops.Control) and not op.lazy and any(value.shape for value in op.operands + op.results)


class _Handover:
    """A list of values that is handed on. Each tile among them gets a buffer, and the scalars go on as before."""

    def __init__(self, b: Rewriter, values: Sequence[Value]) -> None:
        self.b = b
        self.dtypes = [value.dtype for value in values]
        self.pointers = [scratch_tile(b, value.type) if value.shape else None for value in values]
        self.scalar_types = [value.type for value in values if not value.shape]

    def send(self, values: Sequence[Value]) -> list[Value]:
        """Stores the tiles, and returns the scalars."""
        scalars = []
        for pointers, value in zip(self.pointers, values, strict=True):
            load = value.defined_by(ops.Load)
            if pointers is None:
                scalars.append(value)
            elif not (load and load.pointer is pointers):  # otherwise it is in its buffer already
                self.b.store(pointers, value)
        return scalars

    def receive(self, scalars: Sequence[Value]) -> list[Value]:
        """The whole list again, with the tiles loaded."""
        remaining = iter(scalars)
        pairs = zip(self.pointers, self.dtypes, strict=True)
        return [self.b.load(pointers, dtype) if pointers else next(remaining) for pointers, dtype in pairs]


def _rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
    if not _hands_on_tiles(op):
        return None
    results = _Handover(b, op.results)
    if isinstance(op, ops.For):
        operands = [b.new[bound] for bound in op.bounds] + results.send([b.new[init] for init in op.inits])
        with b.region(op.counter.type, *results.scalar_types) as body:
            counter, *scalars = body.args
            body.yields = results.send(b.inline(op.body, [counter, *results.receive(scalars)]))
        regions = [body]
    elif isinstance(op, ops.While):
        carried = results if op.passes_on_unchanged else _Handover(b, op.inits)
        operands = carried.send(operands)
        with b.region(*carried.scalar_types) as test:
            condition, *passed_on = b.inline(op.test, carried.receive(test.args))
            test.yields = [condition, *results.send(passed_on)]
        with b.region(*results.scalar_types) as body:
            body.yields = carried.send(b.inline(op.body, results.receive(body.args)))
        regions = [test, body]
    else:
        regions = []
        for old_side in op.regions:
            with b.region() as side:
                side.yields = results.send(b.inline(old_side, []))
            regions.append(side)
    return results.receive(b.emit(op.name, operands, results.scalar_types, regions, **op.attrs).results)
