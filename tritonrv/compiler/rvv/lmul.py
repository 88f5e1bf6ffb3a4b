"""Settles each nest's LMUL, and which constants stay in vector registers.

A longer register group spreads a strip's scalar work over more elements, but leaves fewer groups. RVV has no
multiply-add with a scalar addend, so each coefficient of a polynomial costs an instruction unless it has a group
of its own. This pass prices every length that fits, with as many such splats taken out of the loop as then fit.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import I1, I64, Lanes, Type
from tritonrv.compiler.rvv.instructions import SPLATS
from tritonrv.compiler.rvv.plans import plan_strips_and_reductions
from tritonrv.compiler.rvv.pressure import Pressure, measure, register_of
from tritonrv.machine.cost_model import CostModel
from tritonrv.machine.registers import COUNTS, REGISTERS, capacity, count_at_lmul, group
from tritonrv.machine.target import Target


@dataclass
class _Nest:
    """The instructions of one `Lanes`, each with the loops round it in a strip. Those outside have None."""

    depths: dict[Op, int | None] = field(default_factory=dict)
    peeled: bool = False  # a full first strip is among those outside
    splats: dict[Hashable, list[Op]] = field(default_factory=lambda: defaultdict(list))


def select_lmul(kernel: Kernel, target: Target, hoist: bool = True) -> Kernel:
    """Changes the kernel in place."""
    survey, model = _Survey(kernel, measure(kernel)), CostModel(target)
    replaced: dict[Value, Value] = {}
    for lanes, nest in survey.nests.items():
        splats = list(nest.splats.values()) if hoist else []
        splats.sort(key=lambda ops: -_saving(ops, nest, model))
        lanes.count, hoisted = _choose(lanes, nest, splats, survey.pressure.points[lanes], model)
        for ops in hoisted:
            replaced.update(dict.fromkeys((op.result for op in ops), survey.hoist(ops, lanes)))
    for op in kernel.body.walk():
        op.operands = [replaced.get(value, value) for value in op.operands]
    remove_dead_code(kernel)
    plan_strips_and_reductions(kernel, target, model)
    return kernel


def _choose(
    lanes: Lanes, nest: _Nest, splats: list[list[Op]], points: set[frozenset[Value]], model: CostModel
) -> tuple[int, list[list[Op]]]:
    widest = max((value.dtype.bits for live in points for value in live), default=8)
    longest = max(min(8 * 64 // max(widest, 8), lanes.max_count), 1)
    counts = [min(lanes.count, longest)] if lanes.count else [count for count in COUNTS if count <= longest]
    # Only the points that no other one contains can be the worst.
    peaks: list[frozenset[Value]] = []
    for live in sorted(points, key=len, reverse=True):
        if not any(live <= peak for peak in peaks[-32:]):
            peaks.append(live)

    # Masks must be in v0, and narrow values beside them break up a second group, so the allocator can give neither
    # to a splat that lives through the whole loop. A register tile has set its spare groups aside already.
    widths = {value.dtype.bits for live in points for value in live}
    reserved = 2 if 1 in widths and len(widths) > 2 and not lanes.count else 0

    def need(count: int, hoisted: list[list[Op]], reserved: int = 0) -> int:
        gone = {op.result for ops in hoisted for op in ops}
        fixed = sum(group(ops[0].result.dtype.bits, count) for ops in hoisted) + reserved * group(widest, count)
        counted = ([value for value in live - gone if not (reserved and value.dtype is I1)] for live in peaks)
        return fixed + max((sum(group(value.dtype.bits, count) for value in live) for live in counted), default=0)

    choices = []
    for count in counts:
        hoisted: list[list[Op]] = []
        excess = max(need(count, hoisted) - REGISTERS, 0)
        for ops in splats if not excess else ():
            if need(count, [*hoisted, ops], reserved) > REGISTERS:
                break
            hoisted.append(ops)
        choices.append((excess, _price(lanes, nest, count, hoisted, model), count, hoisted))
    *_, count, hoisted = min(choices, key=lambda choice: choice[:3])
    return count, hoisted


def _saving(splats: list[Op], nest: _Nest, model: CostModel) -> float:
    cost = _cost(splats[0], count_at_lmul(splats[0].attrs["sew"], 4), model)
    return sum(model.in_inner_loops(cost, nest.depths[op] or 0) for op in splats)


def _price(lanes: Lanes, nest: _Nest, count: int, hoisted: list[list[Op]], model: CostModel) -> float:
    gone = {op for ops in hoisted for op in ops}
    each, once = model.strip_overhead(), 0.0
    for op, depth in nest.depths.items():
        if depth is None:
            once += _cost(op, count, model)
        elif op not in gone:
            each += model.in_inner_loops(_cost(op, count, model), depth)
    peeled = nest.peeled and lanes.longest_strip >= capacity(count, model.vlen)
    return (model.strips(lanes.longest_strip, count) - peeled) * each + once


def _cost(op: Op, count: int, model: CostModel) -> float:
    if op.name == "rvv":
        return model.vector_with_scalar_work(op.attrs["mnemonic"], op.attrs["sew"], count)
    bits = next(value.dtype.bits for value in op.operands if value.type.lanes)
    if op.name == "store_segments":
        return model.segment_store(len(op.operands) - 3, bits, count)
    return model.horizontal_reduction(bits, count, op.attrs.get("whole", False))


class _Survey:
    def __init__(self, kernel: Kernel, pressure: Pressure) -> None:
        self.pressure = pressure
        self.nests: dict[Lanes, _Nest] = defaultdict(_Nest)
        self.paths: dict[Op, tuple[tuple[Block, Op], ...]] = {}  # the ops around each op, with their blocks
        self.depth: dict[Value, int] = {}
        self.inside: dict[Op, set[Lanes]] = defaultdict(set)
        self.uses = Uses(kernel.body)
        self.lengths: dict[tuple[Op, Lanes], Value] = {}  # one VLMAX for all the splats before an op
        self._visit(kernel.body, (), None)
        for nest in self.nests.values():
            for op, depth in nest.depths.items():
                if depth is not None and op.attrs.get("intrinsic") in SPLATS and self._may_leave(op):
                    source = op.operands[1] if op.attrs["intrinsic"] != "vid" else None
                    known = source and source.constant is not None
                    nest.splats[op.result.dtype, repr(source.constant) if source and known else source].append(op)

    def _visit(self, block: Block, path: tuple[tuple[Block, Op], ...], depth: int | None, rare: bool = False) -> None:
        self.depth.update(dict.fromkeys(block.args, len(path)))
        for op in block.ops:
            self.paths[op] = path
            self.depth.update(dict.fromkeys(op.results, len(path)))
            lanes = op.attrs.get("lanes") or next(
                (v.type.lanes for v in op.results + op.operands if v.type.lanes), None
            )
            if lanes:
                nest = self.nests[lanes]
                nest.peeled |= op.name == "capacity"
                for _, around in path:
                    self.inside[around].add(lanes)
                if op.name in ("rvv", "vreduce", "store_segments") and not rare:
                    nest.depths[op] = depth
            inner = 0 if op.name == "strips" else None if depth is None else depth + (op.name != "if")
            for at, region in enumerate(op.regions):
                self._visit(region, (*path, (block, op)), inner, rare or (at == 0 and op.attrs.get("rare", False)))

    def _may_leave(self, splat: Op) -> bool:
        """Whether it is the same in every strip, and no user would have to copy it."""
        strips = next(at for at, (_, op) in enumerate(self.paths[splat]) if op.name == "strips")
        if self._needed_depth(splat) > strips or not splat.operands[0].made_by("undefined"):
            return False
        for user in self.uses.users(splat.result):
            if user.regions:
                return False
            if user.name == "rvv" and user.operands[0] is splat.result and user.results and user.result.dtype is not I1:
                dying = self.pressure.last_uses[user] - {splat.result}
                same_width = any(
                    register_of(factor) in dying and factor.dtype is splat.result.dtype for factor in user.operands[1:3]
                )
                if user.attrs["first_operand"] != "total" or not same_width:
                    return False
        return True

    def _needed_depth(self, splat: Op) -> int:
        source = splat.operands[1]
        return 0 if splat.attrs["intrinsic"] == "vid" or source.constant is not None else self.depth[source]

    def hoist(self, splats: list[Op], lanes: Lanes) -> Value:
        """Make the splat once, outside as many loops as hold no other nest, whose registers it would take."""
        first, paths = splats[0], [self.paths[op] for op in splats]
        shared = next(
            (at for at, steps in enumerate(zip(*paths, strict=False)) if len({op for _, op in steps}) > 1), None
        )
        path = paths[0] if shared is None else paths[0][: shared + 1]
        allowed = [at for at in range(self._needed_depth(first), len(path)) if self.inside[path[at][1]] == {lanes}]
        block, anchor = path[allowed[0]] if allowed else path[-1]
        b = Builder(Block(), first.loc)
        if (anchor, lanes) not in self.lengths:
            self.lengths[anchor, lanes] = b.emit("vlmax", (), [Type(I64)], lanes=lanes).result
        sources = [] if first.attrs["intrinsic"] == "vid" else [first.operands[1]]
        sources = [value if value.constant is None else b.const(value.constant, value.dtype) for value in sources]
        operands = [b.emit("undefined", (), [first.result.type]).result, *sources, self.lengths[anchor, lanes]]
        result = b.emit("rvv", operands, [first.result.type], **first.attrs).result
        at = block.ops.index(anchor)
        block.ops[at:at] = b.block.ops
        return result
