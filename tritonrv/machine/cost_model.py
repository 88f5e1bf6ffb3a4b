"""The one cost model by which the compiler chooses between ways to write the same code. All costs are modelled cycles.

Instructions are priced by the target's measured cost table, and traffic by its caches and their bandwidth.
What the table can't know, such as the scalar work round a
strip or how often a loop runs, is assumed, and every such assumption is a constant below. So is each break-even
point, for the choices that are made before there are instructions to price. No pass has weights of its own.

A vector's length is a `count`, as `registers.py` explains.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tritonrv.machine.dot_instructions import BOTH_SIGNED, COUNT_OF_A_TILE, SUM_BITS, DotInstruction
from tritonrv.machine.footprints import Stream, estimate_traffic
from tritonrv.machine.registers import BITS_PER_COUNT, capacity, count_at_lmul, vtype
from tritonrv.machine.target import Target

STRIP_OVERHEAD = 4  # `vsetvli`, the counter and the branch of a strip-mined loop
RUN_OVERHEAD = 8  # the division that finds where a strip must end, for each divided index
LOOP_OVERHEAD = 12  # the counter, addresses and bounds in one iteration of a loop that is not unrolled
SCALAR_WORK_PER_INSTRUCTION = 0.5  # a vector instruction's share of address arithmetic and `vsetvli`
ASSUMED_TRIP_COUNT = 8  # of a loop inside a strip
ASSUMED_LENGTH = 4096  # of an axis whose length is known only at run time
# The rows of a matrix are often a large power of two apart, and then compete for the same cache sets. A row stride that
# is unknown is priced as that case, with these odds, and otherwise as one that spreads the rows over all the sets.
ALIGNED_ROW_ODDS = 0.25
ALIGNED_ROW_BYTES = 8192
# The stall model is that of one core which streams. DRAM is shared with other cores, and scattered lines are not
# prefetched, so choices are made as if this share of its time were never hidden.
DRAM_SURCHARGE = 0.25

INDEXED_OVER_STRIDED = 1.5  # an indexed access also computes its vector of offsets
UNIT_STRIDE_ODDS = 0.5  # that a stride on a tile's last axis turns out to be 1 at run time
REDUCTIONS_PER_ROW = 3  # a row that ends in a horizontal reduction costs about three such instructions on one register
TILES_AT_ONCE = 4  # a row-wise operator's inputs, its scratch and its output
LOADS_TO_REPAY_A_BUFFER = 2.5  # a tile that is needed many times over gets a buffer if it costs more loads than this

# Break-even points.
STRIPS_TO_REPAY_PEELING = 4  # A second copy of a loop's body pays only if the loop has at least this many strips,
MAX_INSTRUCTIONS_TO_PEEL = 8  # and the body has at most this many vector instructions.
SHORT_ROW_REGISTERS = 2  # Up to this length, one reduction instruction on the row itself is the cheapest way to reduce.
STRIPS_TO_REPAY_A_TREE = 8  # Each step of a tree slides the whole register group, so a long group needs a long row.
SHORTEST_RUN = 8  # Below this many elements, a strip for each run of a divided index is slower than an indexed access.
MAX_SEGMENT_FIELDS = 4  # Stores of longer segments are slow on every core that has been measured.
MAX_OPS_TO_UNROLL_FIELDS = 256  # In a longer loop over a record's fields, the loads are a small share of the cost.
MAX_REPEATED_OPS = 8  # The float ops that may be computed again for each row, to make a loop lazy or to coalesce it.
LEAST_GAIN_OF_REORDERING = 0.02  # A smaller share is within the error of the estimate, so the simpler loops stay.
TINY_BODY = 4  # With no more float ops than this, counting the iterations is a fair share of a loop's cost.
UNROLL = 8  # In a dot this makes the offsets of the left operand's scalars into immediates.

# Before a nest is scheduled, its code is priced as 32-bit elements at LMUL 4.
TYPICAL_BITS = 32
TYPICAL_COUNT = count_at_lmul(TYPICAL_BITS, 4)
# Vector axes are compared at no more than this length, beyond which a longer strip gains little.
COUNT_FOR_COMPARING_AXES = count_at_lmul(TYPICAL_BITS, 2)
# A run of unknown length may be short, and a long register group costs the same however few of its lanes are used.
MAX_COUNT_FOR_UNKNOWN_RUNS = count_at_lmul(TYPICAL_BITS, 4)


class AccessPattern(Enum):
    """How the addresses of one access differ from lane to lane."""

    UNIFORM = auto()
    CONTIGUOUS = auto()
    PERHAPS_CONTIGUOUS = auto()  # The stride is unknown, and on the tile's last axis.
    STRIDED = auto()
    INDEXED = auto()


@dataclass(frozen=True)
class OuterProducts:
    """Work that adds, for each row of a tile, a scalar times a shared vector to that row's total."""

    rows: int
    columns: int
    operand_bits: int
    total_bits: int
    is_dot: bool  # A dot's loop is unrolled and has immediate offsets. Any other loop computes its own addresses.


class CostModel:
    def __init__(self, target: Target) -> None:
        self.target, self.vlen = target, target.vlen
        self._table, self._caches = target.costs, target.caches
        self._prices: dict[tuple[str, int, int], float] = {}

    def scalar(self, mnemonic: str) -> float:
        return self._table.cost(mnemonic)

    def vector(self, mnemonic: str, bits: int = TYPICAL_BITS, count: int = TYPICAL_COUNT) -> float:
        key = mnemonic, bits, count
        if key not in self._prices:
            self._prices[key] = self._table.cost(mnemonic, vtype(bits, count))
        return self._prices[key]

    def vector_with_scalar_work(self, mnemonic: str, bits: int, count: int) -> float:
        return self.vector(mnemonic, bits, count) + SCALAR_WORK_PER_INSTRUCTION

    def arithmetic(self, count: int = TYPICAL_COUNT) -> float:
        """An ordinary elementwise instruction."""
        return self.vector("vfadd.vv", count=count)

    def packed_multiply_add(self, instruction: DotInstruction, count: int) -> float:
        """The dot or matrix instructions that take one vector of sums one step along K."""
        mnemonic = instruction.mnemonics[BOTH_SIGNED]
        if not instruction.is_matrix:
            return self.vector(mnemonic, SUM_BITS, count)
        return count // COUNT_OF_A_TILE * self.vector(mnemonic, 8, count_at_lmul(8, 1))

    def access(
        self, pattern: AccessPattern, writes: bool = False, bits: int = TYPICAL_BITS, count: int = TYPICAL_COUNT
    ) -> float:
        direction = "vs" if writes else "vl"
        if pattern is AccessPattern.UNIFORM:
            return self.scalar("fsw" if writes else "flw")
        if pattern is AccessPattern.CONTIGUOUS:
            return self.vector(f"{direction}e{bits}.v", bits, count)
        strided = self.vector(f"{direction}se{bits}.v", bits, count)
        if pattern is AccessPattern.INDEXED:
            return strided * INDEXED_OVER_STRIDED
        return strided * (1 - UNIT_STRIDE_ODDS) if pattern is AccessPattern.PERHAPS_CONTIGUOUS else strided

    def contiguous_load(self, element_size: int) -> float:
        """A typical strip of elements of any size. Wider ones would not fit the same vtype, so the price is scaled."""
        return self.access(AccessPattern.CONTIGUOUS) * 8 * element_size / TYPICAL_BITS

    def segment_store(self, fields: int, bits: int, count: int, contiguous: bool = False) -> float:
        """`contiguous` segments follow each other with no gap."""
        return self.vector(f"vs{'' if contiguous else 's'}seg{fields}e{bits}.v", bits, count)

    def segment_load(self, fields: int, bits: int, count: int, contiguous: bool) -> float:
        return self.vector(f"vl{'' if contiguous else 's'}seg{fields}e{bits}.v", bits, count)

    def unzipped_load(self, length: int, positions: Sequence[int], bits: int, count: int, masked: bool) -> float:
        """Loads records of `length` elements whole, and halves them until only the fields at `positions` are left."""
        cycles = self._access_to_records(f"vle{bits}.v", length, bits, count, masked)
        parts = 1
        while parts < length:
            parts *= 2
            needed_parts = len({position % parts for position in positions})
            cycles += needed_parts * self.vector_with_scalar_work("vnsrl.wx", bits, count * length // parts)
        return cycles

    def zipped_store(self, length: int, bits: int, count: int, masked: bool) -> float:
        """Interleaves `length` fields two at a time, and stores the records whole."""
        cycles = self._access_to_records(f"vse{bits}.v", length, bits, count, masked)
        parts = length
        while parts > 1:
            for mnemonic in ("vwaddu.vv", "vwmaccu.vx"):
                cycles += parts // 2 * self.vector_with_scalar_work(mnemonic, bits, count * length // parts)
            parts //= 2
        return cycles

    def field_of_records(self, length: int, writes: bool, count: int) -> float:
        """One field's share of the cheapest access to whole records of `length` typical elements.

        The records may take several strips, so one register of each field is priced, and the price is scaled.
        """
        bits, one_register = TYPICAL_BITS, count_at_lmul(TYPICAL_BITS, 1)
        segments = self.segment_store if writes else self.segment_load
        forms = [segments(length, bits, one_register, contiguous=True)]
        if length.bit_count() == 1 and writes:
            forms.append(self.zipped_store(length, bits, one_register, masked=False))
        elif length.bit_count() == 1:
            forms.append(self.unzipped_load(length, range(length), bits, one_register, masked=False))
        strided = self.access(AccessPattern.STRIDED, writes, count=count)
        return min(strided, min(forms) / length * count / one_register)

    def in_shorter_strips(self, cost: float, count: int, usual_count: int) -> float:
        """What the lanes of a usual strip cost, if something that costs `cost` limits the strips to `count`."""
        strips = usual_count // count
        return strips * cost + (strips - 1) * self.strip_overhead()

    def is_worth_a_buffer(self, computing: float, uses: int, many_times_over: bool) -> bool:
        """Whether to compute a tile once and store it, rather than to pay `computing` at each of its uses."""
        load, store = (self.access(AccessPattern.CONTIGUOUS, writes) for writes in (False, True))
        if many_times_over:
            return computing > LOADS_TO_REPAY_A_BUFFER * load
        return uses > 1 and computing * (uses - 1) > store + load * uses

    def count_for(self, elements: int) -> int:
        """The count of the shortest vector that holds this many elements."""
        return max(math.ceil(elements * BITS_PER_COUNT / self.vlen), 1)

    def strip_overhead(self, runs: int = 0) -> float:
        """The scalar work of one strip, when `runs` divided indices may end it early."""
        return STRIP_OVERHEAD + RUN_OVERHEAD * runs

    def strips(self, elements: int, count: int) -> int:
        """How many strips it takes to cover this many elements."""
        return -(-elements // capacity(count, self.vlen))

    def is_worth_peeling_last_strip(self, instructions: int, elements: int, count: int) -> bool:
        """A second copy of a loop's body pays only if the loop is long and does little in each strip."""
        is_long = elements >= STRIPS_TO_REPAY_PEELING * capacity(count, self.vlen)
        return is_long and instructions <= MAX_INSTRUCTIONS_TO_PEEL

    def in_inner_loops(self, cost: float, depth: int = 1) -> float:
        """What something costs a strip when it stands in `depth` loops inside that strip."""
        return cost * float(ASSUMED_TRIP_COUNT**depth)

    def loop_starts(self, count: float) -> float:
        """What it costs to set a loop going this many times."""
        return count * LOOP_OVERHEAD

    def elementwise_work(self, instructions: int, elements: int) -> float:
        """Ordinary instructions on this many elements, in strips of a typical length or in one shorter strip."""
        count = min(self.count_for(elements), TYPICAL_COUNT)
        return instructions * self.strips(elements, count) * self.arithmetic(count)

    def with_memory(self, issue_cycles: float, trip_counts: Sequence[int], streams: Sequence[Stream]) -> float:
        """The cycles of a loop nest whose instructions cost `issue_cycles`, with its expected stalls added."""
        has_unknown_strides = any(None in stream.strides for stream in streams)
        odds_by_alignment = {self._caches.line_bytes: 1.0}
        if has_unknown_strides:
            odds_by_alignment = {self._caches.line_bytes: 1 - ALIGNED_ROW_ODDS, ALIGNED_ROW_BYTES: ALIGNED_ROW_ODDS}
        total, bandwidth = issue_cycles, self._table.bandwidth
        for row_alignment, odds in odds_by_alignment.items():
            traffic = estimate_traffic(self._caches, trip_counts, streams, row_alignment)
            dram_cycles = traffic.l2_fill_bytes / bandwidth.dram
            total += odds * (bandwidth.stall_cycles(issue_cycles, traffic) + DRAM_SURCHARGE * dram_cycles)
        return total

    def may_outgrow_cache(self, tile_bytes: int) -> bool:
        """Whether a tile, with the few others like it that code usually touches, could be too large for the L1."""
        return TILES_AT_ONCE * tile_bytes > self._caches.l1.size

    def is_worth_reordering(self, cycles_as_written: float, cycles_reordered: float) -> bool:
        return cycles_reordered < (1 - LEAST_GAIN_OF_REORDERING) * cycles_as_written

    def scan_across_lanes(self, elements: int) -> float:
        """Each of the log steps slides the vector, and then combines and merges for about as much again."""
        return math.log2(elements) * 2 * self.vector("vslideup.vx", count=self.count_for(elements))

    def end_of_row_reduction(self) -> float:
        """What it costs to bring a row's lanes together, before the row's LMUL is known."""
        return REDUCTIONS_PER_ROW * self._reduction_of_one_register()

    def horizontal_reduction(self, bits: int, count: int, whole: bool) -> float:
        """A `whole` register group is first halved by plain arithmetic. Any other is reduced as it is."""
        if whole:
            return self.vector("vadd.vv", bits, count) + self._reduction_of_one_register()
        return self.vector("vfredusum.vs", TYPICAL_BITS, max(count * bits // TYPICAL_BITS, 1))

    def best_halvings(self, arithmetic: str, reduction: str, bits: int, count: int) -> int:
        """How often to combine a group's halves with `arithmetic` before the `reduction` instruction takes over."""
        costs, spent_on_halving = [self.vector(reduction, bits, count)], 0.0
        while count > count_at_lmul(bits, 1):
            count //= 2
            spent_on_halving += self.scalar("vsetvli") + self.vector(arithmetic, bits, count)
            costs.append(spent_on_halving + self.vector(reduction, bits, count))
        return max(halvings for halvings, cost in enumerate(costs) if cost == min(costs))

    def register_tile(self, work: OuterProducts, count: int, rows_at_once: int) -> float:
        """One step along K for the whole tile. The rows that are taken at once share the load of each vector."""
        for_each_row = self.vector("vfmacc.vf", work.total_bits, count) + self.scalar("flw")
        shared = self.access(AccessPattern.CONTIGUOUS, bits=work.operand_bits, count=count) + self.scalar("add")
        if not work.is_dot:
            for_each_row += self.scalar("add")
            shared += LOOP_OVERHEAD
        elif work.total_bits > 2 * work.operand_bits:  # a multiply-add widens by one step only
            shared += self.vector("vsext.vf2", 2 * work.operand_bits, count)
        groups_of_rows = -(-work.rows // rows_at_once)
        return self.strips(work.columns, count) * (work.rows * for_each_row + groups_of_rows * shared)

    def _access_to_records(self, mnemonic: str, length: int, bits: int, count: int, masked: bool) -> float:
        """A contiguous access to all the elements of a strip's records. A mask is first spread over those elements."""
        spreading = ("vmv.v.i", "vmerge.vxm", "vmseq.vx") if masked else ()
        for_the_mask = sum(self.vector_with_scalar_work(each, 8, count * length) for each in spreading)
        return for_the_mask + self.vector_with_scalar_work(mnemonic, bits, count * length)

    def _reduction_of_one_register(self) -> float:
        return self.vector("vfredusum.vs", TYPICAL_BITS, count_at_lmul(TYPICAL_BITS, 1))
