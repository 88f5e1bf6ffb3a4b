"""Runs all the passes of a loop as one long tile, so that a small BLOCK costs nothing. The grid is such a loop.

    for start in range(0, n, 64): total += reduce(load(x + start + iota[64]))
    ->  extent(64 * passes) {of=N}; total += reduce(load(x + iota[N]))

N is a length that no real tile has, and `extent` gives the true length of every axis that has it. Sound when the
loop only slides the tile along, its reductions run along that axis, and no pass touches what another one writes.
No integer may overflow for having been stretched: see `overflow_readers`.
"""

import bisect
import math
from collections import Counter

from tritonrv.compiler.analysis.aliasing import Access, Aliasing
from tritonrv.compiler.analysis.expressions import Expr, Index, variables_of
from tritonrv.compiler.analysis.indexing import Indexer, fits
from tritonrv.compiler.analysis.sliding import Sliding
from tritonrv.compiler.analysis.tile_graph import Use
from tritonrv.compiler.codegen.regions import plain_combiner
from tritonrv.compiler.codegen.summation import may_regroup
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import ELEMENTWISE, FLOAT_ARITHMETIC, VIEWS
from tritonrv.compiler.ir.types import I64, MAX_SYMBOLIC_LENGTH, PTR, Shape, Symbol, Type
from tritonrv.compiler.options import Options
from tritonrv.compiler.transforms.lazy_loops import MOST_REPEATED_OPS
from tritonrv.compiler.transforms.widening import widen_operands

_STRETCHABLE = ELEMENTWISE | VIEWS | {"const", "iota"}
_ALLOWED = _STRETCHABLE | {"load", "store", "reduce", "for", "if"}


def coalesce_loops(kernel: Kernel, options: Options) -> Kernel:
    """Changes the kernel in place."""
    indexer = Indexer(kernel)
    aliasing = Aliasing(kernel, options, indexer)

    def analyse(loop: Op) -> "_Merger | None":
        merger = _Merger(loop, indexer, aliasing)
        return merger if merger.is_sound() else None

    merged = 0
    for block in reversed(kernel.body.blocks()):
        for loop in [op for op in block.ops if _is_candidate(op)]:
            merger = analyse(loop)
            if merger and (readers := merger.overflow_readers()):
                exact = {op for op in readers if op.name == "addptr" or indexer.is_exact(op)}
                widen_operands(kernel, exact, indexer)
                indexer.refresh(loop)
                merger = analyse(loop)
                if merger and merger.overflow_readers():
                    continue
            if merger:
                merged += 1
                merger.stretch(block, Symbol(merged - 1))
                indexer.refresh(loop)
    return kernel


def _is_candidate(loop: Op) -> bool:
    if loop.name != "for" or loop.attrs.get("lazy") or not 0 < (loop.operands[2].constant or 0) < MAX_SYMBOLIC_LENGTH:
        return False
    roots = {op for op in loop.regions[0].ops if op.name in ("store", "reduce") and op.operands[0].shape}
    for op in loop.regions[0].walk():
        if op.name not in _ALLOWED or op.attrs.get("volatile") or (op.name in ("store", "reduce") and op not in roots):
            return False
        if op.name in ("for", "if") and any(result.shape for result in op.results) and not op.attrs.get("lazy"):
            return False
        if op.name == "reshape" and not op.result.shape:
            return False
    return bool(roots)


class _Merger:
    def __init__(self, loop: Op, indexer: Indexer, aliasing: Aliasing) -> None:
        self.loop, self.body, self.indexer, self.aliasing = loop, loop.regions[0], indexer, aliasing
        self.roots = [op for op in self.body.ops if op.name in ("store", "reduce")]
        self.indices: dict[Op, Index] = {}  # where each op that is to be stretched is evaluated

    def is_sound(self) -> bool:
        if sum(root.name == "reduce" for root in self.roots) > len(self.body.yields):
            return False
        for block in dict.fromkeys(
            extent for extent in self.roots[0].operands[0].shape if isinstance(extent, int) and extent > 1
        ):
            self.sliding = Sliding(self.indexer, self.loop, block)
            self.indices = {root: index for root in self.roots if (index := self._sliding_index(root))}
            if len(self.indices) == len(self.roots):
                return self._only_sums_are_carried() and self._passes_are_apart() and self._find_axes()
        return False

    def _sliding_index(self, root: Op) -> Index | None:
        tile = root.operands[0]
        for axis in [root.attrs["axis"]] if root.name == "reduce" else range(len(tile.shape)):
            index = self.sliding.index(tile, axis)
            if tile.shape[axis] == self.sliding.block and all(
                map(self.sliding.holds, self.indexer.inputs(root, index))
            ):
                return index
        return None

    def _moves(self, arg: Value) -> bool:
        return not arg.shape and self.indexer.element(arg, ()) in self.sliding.moves

    def _only_sums_are_carried(self) -> bool:
        """Each carried value is a counter or takes in one reduction, and nothing else sees a reduction's result."""
        uses = Counter([value for op in self.body.walk() for value in op.operands] + self.body.yields)
        reductions = {root.results[0]: plain_combiner(root) for root in self.roots if root.name == "reduce"}
        for arg, new in zip(self.body.args[1:], self.body.yields, strict=True):
            if self._moves(arg):
                continue
            part = next((value for value in (new.op.operands if new.op else ()) if value is not arg), arg)
            if not new.op or arg not in new.op.operands or reductions.pop(part, None) != new.op.name:
                return False
            if not uses[arg] == uses[part] == uses[new] == 1 or not may_regroup(new.op.name, new.dtype):
                return False
        return not reductions

    def _passes_are_apart(self) -> bool:
        """Whether the iterations are independent.

        A load that a store overwrites before a later root uses it would need a buffer as long as the whole loop, so
        that counts as a dependence.
        """
        position = {op: at for at, op in enumerate(self.body.ops)}
        stores = [Access(root, self.indices[root]) for root in self.roots if root.name == "store"]
        scalars = [op for op in self.body.walk() if op.name == "load" and not op.result.shape]
        # Stores that go to the same addresses meet the same accesses, so they are tried as one.
        alike: dict[tuple[Expr, int], list[Access]] = {}
        for store in stores:
            alike.setdefault((self.indexer.address(store.op, store.index), store.size), []).append(store)
        for store, *_ in alike.values():
            if any(self.aliasing.share_memory(store.op, load) for load in scalars):
                return False
        for root in self.roots:
            for access in self.aliasing.of_root(root, self.indices[root]):
                for group in alike.values():
                    if not self.aliasing.share_memory(group[0].op, access.op):
                        continue
                    if access.op not in position or not self.aliasing.in_step(group[0], access, group[0].index):
                        return False
                    following = bisect.bisect(group, position[access.op], key=lambda store: position[store.op])
                    if not access.writes and following < len(group) and position[group[following].op] < position[root]:
                        return False
        return True

    def _axis(self, index: Index) -> int | None:
        return next((at for at, position in enumerate(index) if self.sliding.element in position.variables), None)

    def _find_axes(self) -> bool:
        """Each tile made in the loop must have one plain axis to stretch, or none."""
        axes: dict[Value, int | None] = {}
        for root in self.roots:
            repeated, everywhere = 0, variables_of(self.indices[root])
            for value, index in self.indexer.reach(self.indexer.inputs(root, self.indices[root])):
                axis = self._axis(index)
                if value in self.sliding.inside and axes.setdefault(value, axis) != axis:
                    return False
                if axis is None:
                    continue
                if index[axis] != self.sliding.element.expr or self._axis(index[axis + 1 :]) is not None:
                    return False
                if value.shape[axis] != self.sliding.block or value in self.sliding.carried:
                    return False
                if value not in self.sliding.inside and not value.made_by(*_STRETCHABLE):
                    return False
                if value.op and value in self.sliding.inside:
                    self.indices[value.op] = index
                repeated += bool(value.made_by(*FLOAT_ARITHMETIC)) and variables_of(index) != everywhere
            if repeated > MOST_REPEATED_OPS:
                return False  # it would be computed again for each row, since it can't be kept
        return True

    def overflow_readers(self) -> set[Op]:
        """The ops that would widen or compare an integer which might overflow only because it has been stretched.

        An operand that slides takes just the values that it took in the loop. One that doesn't, like `iota * stride`
        in `(x + start * stride) + iota * stride`, takes new ones, about which its `no_wrap` mark says nothing.
        """

        def is_safe(use: Use) -> bool:
            dtype = use[0].dtype
            if dtype.kind != "int" or self._axis(use[1]) is None or self.sliding.holds(use):
                return True
            return fits(self.indexer.form(*use), dtype)

        uses = [use for root in self.roots for use in self.indexer.inputs(root, self.indices[root])]
        return {
            op
            for op, index in self.indexer.made_by(uses, "sext", "zext", "addptr", "icmp")
            if not (op.name == "addptr" and op.operands[1].dtype is I64)  # an address wraps as its offset does
            if not all(map(is_safe, self.indexer.inputs(op, index)))
        }

    def stretch(self, block: Block, length: Symbol) -> None:
        b = Builder(Block(), self.loop.loc)
        copies: dict[tuple[Op, int], Op] = {}

        def longer(value: Value, axis: int) -> Type:
            shape: Shape = (*value.shape[:axis], length, *value.shape[axis + 1 :])
            return Type(value.dtype, shape)

        def stretched(use: Use) -> Value:
            (value, index), axis = use, self._axis(use[1])
            if axis is None or value in self.sliding.inside or not value.op:
                return value
            op = value.op
            if (op, axis) not in copies:
                operands = list(map(stretched, self.indexer.inputs(op, index)))
                b.loc = op.loc
                copies[op, axis] = b.emit(
                    op.name, operands, [longer(v, axis) for v in op.results], op.regions, **op.attrs
                )
            return copies[op, axis].results[op.results.index(value)]

        inputs = {op: list(map(stretched, self.indexer.inputs(op, index))) for op, index in self.indices.items()}
        for op, values in inputs.items():
            regions = op.regions if op.name in ("for", "if") else []
            for place in (op.operands, *(region.yields for region in regions)):
                place[:], values = values[: len(place)], values[len(place) :]
            made = [] if op.name == "reduce" else op.results + [arg for region in regions for arg in region.args]
            for value in made:
                value.type = longer(value, self._axis(self.indices[op]) or 0) if value.shape else value.type
        self._count_passes(b, length)
        at = block.ops.index(self.loop)
        block.ops[at : at + 1] = b.block.ops

    def _count_passes(self, before: Builder, length: Symbol) -> None:
        """Let each pass of the loop stand for as many old ones as fit in an axis."""
        loop, body, old = self.loop, self.body, self.body.args[0]
        step, most = loop.operands[2].constant, MAX_SYMBOLIC_LENGTH // self.sliding.block
        start, stop = (
            before.resize(bound, I64) if bound.constant is None else before.const(bound.constant, I64)
            for bound in loop.operands[:2]
        )
        loop.operands[:3] = start, stop, before.const(step * most, I64)
        once = loop.attrs.get("max_trips", math.inf) <= most and not loop.results
        counter = body.args[0] = start if once else Value(Type(I64))
        b = Builder(Block(), loop.loc)
        left = b.apply("add", b.apply("sub", stop, counter), b.const(step - 1, I64))
        passes = b.apply("udiv", left, b.const(step, I64))
        passes = passes if once else b.apply("umin", passes, b.const(most, I64))
        b.emit("extent", [b.apply("mul", passes, b.const(self.sliding.block, I64))], symbol=length)
        narrowed = counter if old.dtype is I64 else b.apply("trunc", counter, dtype=old.dtype, lossless=True)
        body.replace_uses({old: narrowed})
        b.block.ops += body.ops
        for at, arg in enumerate(body.args[1:]):
            if self._moves(arg):
                new, now = (b.apply("bitcast", v, dtype=I64) if arg.dtype is PTR else v for v in (body.yields[at], arg))
                moved = b.apply("mul", b.apply("sub", new, now), b.resize(passes, now.dtype))
                body.yields[at] = (
                    b.apply("addptr", arg, moved, size=1) if arg.dtype is PTR else b.apply("add", arg, moved)
                )
        body.ops = b.block.ops
        before.block.ops += body.ops if once else [loop]
