"""Recognises combiners that only pick the larger or the smaller of two, however they are written.

    reduce(x) { select(a > b or a != a, a, b) }    ->    select(any(x != x), NaN, max(x))
    reduce(x, i) { the larger x; of equals, the smaller i }    ->    m = max(x); min(select(x == m, i, MAX))

RVV has instructions for the right-hand sides. A region that only compares and selects can tell nothing about its
arguments but their order, so trying each order proves what it does.
"""

import math
import operator
from collections.abc import Callable, Sequence

from tritonrv.compiler.codegen.regions import identity_of
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import I1, I8, INTEGERS, PTR, Type
from tritonrv.compiler.transforms.expansion import combiner

_OPERATORS: dict[str, Callable[..., float]] = {
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "select": lambda c, a, b: a if c else b,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}  # fmt: skip


def recognise_extremes(kernel: Kernel) -> Kernel:
    found = {op: kind for op in kernel.body.walk() if op.name == "reduce" and (kind := _classify(op))}

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
        return _replace(b, op, operands, *found[op]) if op in found else None

    return simplify(rewrite(kernel, rule)) if found else kernel


def _only_compares(region: Block) -> bool:
    """Whether it does no more than compare like with like, combine the answers, and select."""
    count = len(region.yields)
    kinds = {arg: at % count for at, arg in enumerate(region.args)}
    for op in region.ops:
        if op.name in ("icmp", "fcmp", "select") and op.operands[-1].dtype is not I1:
            a, b = op.operands[-2:]
            if a not in kinds or kinds[a] != kinds.get(b):
                return False
            kinds.update({op.result: kinds[a]} if op.name == "select" else {})
        elif op.name not in ("and", "or", "xor", "select") or op.result.dtype is not I1:
            return False
        if any(value.dtype is I1 and value.op not in region.ops and value.constant is None for value in op.operands):
            return False
    return [kinds.get(value) for value in region.yields] == list(range(count))


def _run(region: Block, args: Sequence[float]) -> list[float]:
    values = dict(zip(region.args, args, strict=True))
    for op in region.ops:
        name = op.attrs["predicate"][-2:] if "predicate" in op.attrs else op.name
        values[op.result] = _OPERATORS[name](*(values.get(value, value.constant) for value in op.operands))
    return [values[value] for value in region.yields]


def _classify(op: Op) -> tuple[str, bool] | None:
    """The op that picks the same value, and whether a NaN always wins."""
    (region,), dtype = op.regions, op.operands[0].dtype
    whole = region.yields[0].made_by("math")
    if whole and len(op.operands) == 1 and set(whole.operands) == set(region.args):
        return {"maximum": ("fmax", True), "minimum": ("fmin", True)}.get(whole.attrs["function"])
    indexed = len(op.operands) == 2 and op.operands[1].dtype.kind == "int"
    if not (indexed or len(op.operands) == 1) or any(tile.dtype in (I1, PTR) for tile in op.operands):
        return None
    if not _only_compares(region) or any(
        each.name == "icmp" and each.attrs["predicate"][0] == "u" for each in region.ops
    ):
        return None

    def picks(a: float, b: float, winner: Callable[[int, int], tuple[float, int]]) -> bool:
        for i, j in ((0, 1), (1, 0), (0, 0)):
            got = _run(region, [a, i, b, j] if indexed else [a, b])
            if repr(got) != repr(list(winner(i, j))[: len(got)]):
                return False
        return True

    def prefers(good: float, bad: float) -> bool:
        wins = picks(good, bad, lambda i, _: (good, i)) and picks(bad, good, lambda _, j: (good, j))
        return wins and picks(good, good, lambda i, j: (good, min(i, j)))

    name = "max" if prefers(2.0, 1.0) else "min" if prefers(1.0, 2.0) else None
    if not name:
        return None
    if not dtype.is_float:
        return f"s{name}", False
    nan_wins = all(
        math.isnan(_run(region, [a, 0, b, 1] if indexed else [a, b])[0]) for a, b in ((1.0, math.nan), (math.nan, 1.0))
    )
    # If a NaN wins from one side only, the combiner isn't commutative, and any of its answers will do.
    return None if nan_wins and not prefers(math.nan, 1.0) else (f"f{name}", nan_wins)


def _replace(b: Builder, op: Op, tiles: list[Value], name: str, nan_wins: bool) -> list[Value]:
    x, axis, shape = tiles[0], op.attrs["axis"], op.results[0].shape

    def reduced(name: str, tile: Value) -> Value:
        return b.emit("reduce", [tile], [Type(tile.dtype, shape)], [combiner(b, name, tile.dtype)], axis=axis).result

    def is_nan(value: Value) -> Value:
        return b.apply("fcmp", value, value, predicate="une")

    best = reduced(name, x)
    if nan_wins:
        poisoned = b.apply("trunc", reduced("or", b.apply("zext", is_nan(x), dtype=I8)), dtype=I1)
        best = b.apply("select", poisoned, b.const(math.nan, x.dtype), best)
    if len(tiles) == 1:
        return [best]
    across = b.reshape(best, (*shape[:axis], 1, *shape[axis:])) if shape else best
    wide, indices = b.broadcast(across, x.shape), tiles[1]

    def first_where(hit: Value) -> Value:
        last = b.const(identity_of("smin", indices.dtype), indices.dtype)
        return reduced("smin", b.apply("select", hit, indices, last))

    if not x.dtype.is_float:
        return [best, first_where(b.apply("icmp", x, wide, predicate="eq"))]
    equal = b.apply("fcmp", x, wide, predicate="oeq")
    index = first_where(b.apply("or", equal, b.apply("and", is_nan(x), is_nan(wide))))
    # The combiner takes -0 and +0 for a tie, and so keeps the first, but `fmax` and `fmin` order them.
    is_zero = b.apply("fcmp", best, b.const(0, x.dtype), predicate="oeq")
    with b.region() as with_zeros:
        bits = [b.apply("bitcast", value, dtype=INTEGERS[x.dtype.bits]) for value in (x, wide)]
        first_of_that_sign = first_where(b.apply("icmp", *bits, predicate="eq"))
        other_zero_wins = b.apply("and", is_zero, b.apply("icmp", first_of_that_sign, index, predicate="ne"))
        with_zeros.yields = [b.apply("select", other_zero_wins, b.apply("fneg", best), best)]
    value = b.emit("if", [b.any_element(is_zero)], [best.type], [with_zeros, Block(yields=[best])], rare=True).result
    return [value, index]
