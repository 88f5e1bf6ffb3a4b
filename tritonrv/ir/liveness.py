"""Dead code removal, for tile IR and loop IR."""

from collections.abc import Iterator

from tritonrv.ir.nodes import Block, Kernel, Op, Value
from tritonrv.ir.ops import acts

COUNTED_LOOPS = {"for": 3, "strips": 2}  # how many operands come before the carried values' inits


def flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """Pairs (to, from) for every value that a control op hands on unchanged."""
    if op.name in COUNTED_LOOPS:
        (body,) = op.regions
        count = len(op.results)
        for sources in (op.operands[COUNTED_LOOPS[op.name] :], body.yields[len(body.yields) - count :]):
            yield from zip(body.args[1:], sources, strict=True)
            yield from zip(op.results, sources, strict=True)
    elif op.name == "if":
        for region in op.regions:
            yield from zip(op.results, region.yields, strict=True)
    elif op.name == "while":
        before, after = op.regions
        for sources in (op.operands, after.yields):
            yield from zip(before.args, sources, strict=True)
        for targets in (after.args, op.results):
            yield from zip(targets, before.yields[1:], strict=True)


def remove_dead_code(kernel: Kernel) -> Kernel:
    """Drop, in place, each op that nothing needs, and each unused result of a `for` or an `if`."""
    parent: dict[Op, Op] = {}
    passed: dict[Value, list[Value]] = {}
    pending: list[Op | Value] = []
    for op in kernel.body.walk():
        parent.update((inner, op) for region in op.regions for inner in region.ops)
        if op.name in ("for", "if"):
            for target, source in flows(op):
                passed.setdefault(target, []).append(source)
        if acts(op):
            pending.append(op)

    live: set[Op | Value] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            pending += passed.get(item, ())
            pending += [item.op] if item.op else []
            continue
        pending += [parent[item]] if item in parent else []
        if item.name in ("for", "if"):
            pending += item.operands[:3]
        else:
            pending += item.operands + [value for region in item.regions for value in region.yields]

    _sweep(kernel.body, live)
    return kernel


def _sweep(block: Block, live: set[Op | Value]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if op.name in ("for", "if"):
            args = op.regions[0].args[1:] or op.results
            wanted = [at for at, result in enumerate(op.results) if result in live or args[at] in live]
            op.results = [op.results[at] for at in wanted]
            for region in op.regions:
                region.yields = [region.yields[at] for at in wanted]
            if op.name == "for":
                op.operands[3:] = [op.operands[3 + at] for at in wanted]
                op.regions[0].args[1:] = [args[at] for at in wanted]
        for region in op.regions:
            _sweep(region, live)
