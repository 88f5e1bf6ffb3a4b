"""LMUL selection: chooses how long each nest's vectors are, and which of its splats stay in registers.

A longer register group spreads a strip's scalar work over more elements, but leaves fewer groups. RVV has no
multiply-add with a scalar addend, so each coefficient of a polynomial costs a splat in every strip unless it has a
group of its own. This pass prices every length, with as many splats hoisted out of the loop as then fit, and takes the
cheapest that does not spill.

A nest's vectors differ in element width and so in LMUL. What they share, and what is chosen here, is the `count` of
their `Lanes`, which `machine/registers.py` explains.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import I1, I8, Lanes
from tritonrv.compiler.rvv.hoisting import EqualSplats, SplatHoister
from tritonrv.compiler.rvv.instructions import lanes_of
from tritonrv.compiler.rvv.plans import plan_strips_and_reductions
from tritonrv.compiler.rvv.pressure import LiveSet, Pressure
from tritonrv.machine.cost_model import TYPICAL_BITS, TYPICAL_COUNT, CostModel
from tritonrv.machine.registers import COUNTS, MAX_LMUL, REGISTERS, capacity, count_at_lmul, group
from tritonrv.machine.target import Target

# Masks must be in v0, and narrow values beside them break up a second group. The allocator can give neither of these
# groups to a splat that lives through the whole loop.
GROUPS_BROKEN_BY_MASKS = 2
RECENT_PEAKS = 32  # A live set is compared with only this many larger ones, so that the search stays linear.

Work = ops.Instruction | ops.VReduce | ops.StoreSegments | ops.LoadFields | ops.StoreZipped | ops.PackedMultiplyAdd


def select_lmul(kernel: Kernel, target: Target, hoist: bool = True) -> Kernel:
    """Changes the kernel in place."""
    model, pressure = CostModel(target), Pressure(kernel)
    hoister = SplatHoister(kernel, pressure)
    for lanes, work in _work_by_nest(kernel).items():
        splats = hoister.candidates(work.in_strips) if hoist else []
        splats.sort(key=lambda equal_splats: -_saving(equal_splats, work, model))
        choice = _choose(lanes, work, splats, _RegisterDemand(pressure.live_sets[lanes]), model)
        lanes.count = choice.count
        for equal_splats in choice.hoisted:
            hoister.hoist(equal_splats, lanes)
    hoister.replace_uses()
    remove_dead_code(kernel)
    plan_strips_and_reductions(kernel, target, model)
    return kernel


@dataclass
class _NestWork:
    """The vector instructions of one nest, without those behind a rare branch."""

    in_strips: dict[Work, int] = field(default_factory=dict)  # each with the number of loops round it in its strip
    outside_strips: list[Work] = field(default_factory=list)
    has_peeled_strip: bool = False  # A full first strip is among the work outside.


def _work_by_nest(kernel: Kernel) -> dict[Lanes, _NestWork]:
    nests: dict[Lanes, _NestWork] = defaultdict(_NestWork)

    def visit(block: Block, is_in_strip: bool, inner_loops: int, is_rare: bool) -> None:
        for op in block.ops:
            if lanes := lanes_of(op):
                work = nests[lanes]
                if isinstance(op, ops.Capacity):  # Only the code that peels a strip asks for VLMAX as a number.
                    work.has_peeled_strip = True
                elif isinstance(op, Work) and not is_rare:
                    if is_in_strip:
                        work.in_strips[op] = inner_loops
                    else:
                        work.outside_strips.append(op)
            if isinstance(op, ops.Strips):
                visit(op.body, True, 0, is_rare)
            elif isinstance(op, ops.If):
                visit(op.then, is_in_strip, inner_loops, is_rare or op.rare)
                visit(op.otherwise, is_in_strip, inner_loops, is_rare)
            else:
                for region in op.regions:
                    visit(region, is_in_strip, inner_loops + 1, is_rare)

    visit(kernel.body, is_in_strip=False, inner_loops=0, is_rare=False)
    return nests


class _RegisterDemand:
    """Says how many registers a nest needs at its worst point."""

    def __init__(self, live_sets: set[LiveSet]) -> None:
        widths = {value.dtype.bits for live in live_sets for value in live}
        self.widest_bits = max(widths | {I8.bits})
        self.has_masks_and_mixed_widths = I1.bits in widths and len(widths - {I1.bits}) > 1
        self._peaks: list[LiveSet] = []  # Only a set that no other contains can be the worst.
        for live in sorted(live_sets, key=len, reverse=True):
            if not any(live <= peak for peak in self._peaks[-RECENT_PEAKS:]):
                self._peaks.append(live)

    def registers(self, count: int, hoisted: Sequence[EqualSplats] = (), groups_for_masks: int = 0) -> int:
        """Hoisted splats are live everywhere. If groups are set aside for masks, the masks need no other registers."""
        replaced = {splat.result for splats in hoisted for splat in splats}
        for_splats = sum(group(splats[0].result.dtype.bits, count) for splats in hoisted)
        for_masks = groups_for_masks * group(self.widest_bits, count)

        def registers_of(value: Value) -> int:
            return 0 if groups_for_masks and value.dtype is I1 else group(value.dtype.bits, count)

        for_the_rest = max((sum(map(registers_of, live - replaced)) for live in self._peaks), default=0)
        return for_splats + for_masks + for_the_rest


@dataclass(frozen=True, order=True)
class _Choice:
    """The better of two choices is the smaller: it spills less, or else costs less, or else has shorter vectors."""

    spilled_registers: int
    cycles: float
    count: int
    hoisted: list[EqualSplats] = field(compare=False)


def _choose(
    lanes: Lanes, work: _NestWork, splats: list[EqualSplats], demand: _RegisterDemand, model: CostModel
) -> _Choice:
    """`splats` are the candidates for hoisting, best first."""
    max_count = max(min(count_at_lmul(demand.widest_bits, MAX_LMUL), lanes.max_count), 1)
    if lanes.count:  # A register tile has fixed the count, and has set its spare groups aside already.
        counts, groups_for_masks = [min(lanes.count, max_count)], 0
    else:
        counts = [count for count in COUNTS if count <= max_count]
        groups_for_masks = GROUPS_BROKEN_BY_MASKS if demand.has_masks_and_mixed_widths else 0

    choices = []
    for count in counts:
        spilled_registers = max(demand.registers(count) - REGISTERS, 0)
        hoisted: list[EqualSplats] = []
        for candidate in splats:
            if spilled_registers or demand.registers(count, [*hoisted, candidate], groups_for_masks) > REGISTERS:
                break
            hoisted.append(candidate)
        choices.append(_Choice(spilled_registers, _cycles(lanes, work, count, hoisted, model), count, hoisted))
    return min(choices)


def _saving(splats: EqualSplats, work: _NestWork, model: CostModel) -> float:
    """The cycles that hoisting saves in each strip. Splats of every width are priced at one LMUL, to compare alike."""
    typical_lmul = group(TYPICAL_BITS, TYPICAL_COUNT)
    cost = _cost(splats[0], count_at_lmul(splats[0].sew, typical_lmul), model)
    return sum(model.in_inner_loops(cost, work.in_strips[splat]) for splat in splats)


def _cycles(lanes: Lanes, work: _NestWork, count: int, hoisted: list[EqualSplats], model: CostModel) -> float:
    """What the nest costs over its longest row."""
    replaced = {splat for splats in hoisted for splat in splats}
    each_strip = model.strip_overhead()
    for op, inner_loops in work.in_strips.items():
        if op not in replaced:
            each_strip += model.in_inner_loops(_cost(op, count, model), inner_loops)
    strips = model.strips(lanes.longest_strip, count)
    if work.has_peeled_strip and lanes.longest_strip >= capacity(count, model.vlen):
        strips -= 1
    return strips * each_strip + sum(_cost(op, count, model) for op in work.outside_strips)


def _cost(op: Work, count: int, model: CostModel) -> float:
    match op:
        case ops.Instruction():
            return model.vector_with_scalar_work(op.mnemonic, op.sew, count)
        case ops.StoreSegments():
            return model.segment_store(len(op.fields), op.fields[0].dtype.bits, count, op.contiguous)
        case ops.StoreZipped():
            return model.zipped_store(len(op.fields), op.fields[0].dtype.bits, count, op.mask.is_vector)
        case ops.LoadUnzipped():
            return model.unzipped_load(op.record_length, op.positions, op.dtype.bits, count, op.mask.is_vector)
        case ops.LoadFields():
            return model.segment_load(op.span, op.dtype.bits, count, contiguous=op.span == op.record_length)
        case ops.PackedMultiplyAdd():
            return len(op.results) * model.packed_multiply_add(op.instruction, count)
        case ops.VReduce():
            return model.horizontal_reduction(op.source.dtype.bits, count, op.whole)
