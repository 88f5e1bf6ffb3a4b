"""Moves sums to where they cost least. These rewrites only reassociate.

    c + dot(a, b, 0)                              ->    dot(a, b, c)
    reduce(for (sums) { yield sums + chunk })     ->    for (total) { yield total + reduce(chunk) }

The second is made only where the chunk slides along the reduced axis, so that `merging.py` can then drop the loop.
It trades many partial sums for one, which `summation.py` makes up for.
"""

from collections import Counter
from dataclasses import dataclass

from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.sliding import Sliding
from tritonrv.compiler.analysis.tile_graph import at
from tritonrv.compiler.codegen.regions import PLAIN, identity_of, plain_combiner
from tritonrv.compiler.codegen.summation import may_regroup
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.transforms.expansion import combiner


def _count_uses(kernel: Kernel) -> Counter[Value]:
    ops = list(kernel.body.walk())
    return Counter([v for op in ops for v in op.operands] + [v for op in ops for r in op.regions for v in r.yields])


def absorb_addends(kernel: Kernel) -> Kernel:
    uses = _count_uses(kernel)

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        for side, product in enumerate(op.operands if op.name in ("add", "fadd") else ()):
            dot, addend = product.made_by("dot"), operands[1 - side]
            if dot and dot.operands[2].constant == 0 and uses[product] == 1 and addend.shape:
                return b.emit("dot", [*(b.new[factor] for factor in dot.operands[:2]), addend], [op.result.type]).result
        return None

    return simplify(rewrite(kernel, rule)) if any(op.name == "dot" for op in kernel.body.walk()) else kernel


def separate_reductions(kernel: Kernel) -> Kernel:
    """Where one result of a reduction of several tiles is a plain sum or maximum, it gets a reduction of its own.

    Only such a one has RVV's instructions, and the accuracy of `summation.py`. The old reduction stays for any other
    results, and then only the sums of floats are worth taking out.
    """

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
        if not (plain := _plain_results(op)):
            return None
        results = list(b.copy(op, operands).results)
        for position, name in plain.items():
            tile, type_ = operands[position], results[position].type
            results[position] = b.emit("reduce", [tile], [type_], [combiner(b, name, tile.dtype)], **op.attrs).result
        return results

    return rewrite(kernel, rule) if any(map(_plain_results, kernel.body.walk())) else kernel


def _plain_results(op: Op) -> dict[int, str]:
    """The combiner of each result that is to be separated, by its position."""
    if op.name != "reduce" or len(op.results) < 2:
        return {}
    (region,), count = op.regions, len(op.results)
    steps = enumerate(value.made_by(*PLAIN) for value in region.yields)
    plain = {at: step.name for at, step in steps if step and set(step.operands) == set(region.args[at::count])}
    return {at: name for at, name in plain.items() if name == "fadd" or len(plain) == count}


@dataclass(frozen=True)
class _Sum:
    """A carried tile that takes in the product of `factors` on each pass, where `mask` holds."""

    reduction: Op
    name: str
    factors: list[Value]
    mask: Value | None


def sink_reductions(kernel: Kernel) -> Kernel:
    uses, indexer = _count_uses(kernel), Indexer(kernel)
    sums: dict[Value, _Sum] = {}  # by the loop's result
    for op in kernel.body.walk():
        if op.name == "reduce" and uses[op.operands[0]] == 1 and (found := _find_sum(op, uses, indexer)):
            sums[op.operands[0]] = found

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
        if op.name == "reduce" and op.operands[0] in sums:
            return operands
        return _sink(b, op, operands, sums) if any(result in sums for result in op.results) else None

    return simplify(rewrite(kernel, rule)) if sums else kernel


def _find_sum(reduction: Op, uses: Counter[Value], indexer: Indexer) -> _Sum | None:
    tile, name = reduction.operands[0], plain_combiner(reduction)
    loop = tile.made_by("for")
    if not loop or not name or not may_regroup(name, tile.dtype) or (loop.operands[2].constant or 0) <= 0:
        return None
    position, (body,) = loop.results.index(tile), loop.regions
    arg, new, start = body.args[1 + position], body.yields[position], loop.operands[3 + position].constant
    if start is None or (start != 0 and name in ("add", "fadd", "xor")) or uses[new] != 1:
        return None
    mask = None
    if (choice := new.made_by("select")) and choice.operands[2] is arg:
        mask, new = choice.operands[:2]
    step = new.made_by(name, "fma" if name == "fadd" else name)
    if not step or uses[new] != 1 or uses[arg] != (2 if mask else 1) or arg not in step.operands[-2:]:
        return None
    if step.name == "fma" and step.operands[2] is not arg:
        return None
    found = _Sum(reduction, name, [operand for operand in step.operands if operand is not arg], mask)
    sliding = Sliding(indexer, loop, tile.shape[reduction.attrs["axis"]])
    index = sliding.index(tile, reduction.attrs["axis"])
    return (
        found if all(sliding.holds(at(value, index)) for value in [*found.factors, *([mask] if mask else [])]) else None
    )


def _sink(b: Rewriter, loop: Op, operands: list[Value], sums: dict[Value, _Sum]) -> list[Value]:
    (old,), sunk = loop.regions, {position: sums[tile] for position, tile in enumerate(loop.results) if tile in sums}
    inits = operands[3:]
    for position, found in sunk.items():
        result = found.reduction.result
        inits[position] = b.broadcast(b.const(inits[position].constant, result.dtype), result.shape)
    with b.region(operands[0].type, *(init.type for init in inits)) as body:
        # The old sums are dead, so any tile of the right shape can stand in for them.
        args = [operands[3 + position] if position in sunk else arg for position, arg in enumerate(body.args[1:])]
        body.yields = b.inline(old, [body.args[0], *args])
        for position, found in sunk.items():
            reduction, factors = found.reduction, [b.new[factor] for factor in found.factors]
            dtype, b.loc = reduction.result.dtype, reduction.loc
            chunk = b.apply("fmul", *factors) if factors[1:] else factors[0]
            if found.mask:
                chunk = b.apply("select", b.new[found.mask], chunk, b.const(identity_of(found.name, dtype), dtype))
            chunk = b.broadcast(chunk, reduction.operands[0].shape)
            part = b.emit(
                "reduce", [chunk], [reduction.result.type], [combiner(b, found.name, dtype)], **reduction.attrs
            )
            body.yields[position] = b.apply(found.name, body.args[1 + position], part.result)
    b.loc = loop.loc
    return b.emit("for", operands[:3] + inits, [init.type for init in inits], [body]).results
