"""The part of the cost model that prices a blocked matrix product: its operands, their packing, and its traffic."""

import math
from dataclasses import dataclass

from tritonrv.machine.caches import Cache, Traffic
from tritonrv.machine.cost_model import (
    ALIGNED_ROW_BYTES,
    DRAM_SURCHARGE,
    MAX_SEGMENT_FIELDS,
    STRIP_OVERHEAD,
    AccessPattern,
    CostModel,
)
from tritonrv.machine.footprints import lines_fit
from tritonrv.machine.registers import MAX_LMUL, capacity, count_at_lmul

ASSUMED_SIZE = 1024  # along an axis of a product, where the host can't tell
FEW_ROWS = 4  # An exported kernel has a plan for one row, one for up to this many, and one for more.
REGISTER_TILE_OVERHEAD = 24  # the addresses, branches and `vsetvli` round one run of a microkernel
ROW_ADDRESS_OVERHEAD = 4  # in each of those runs, for each row that has an address of its own
ROWS_BEFORE_SPILLS = 8  # With more such rows, and a right operand that is not packed, scalar registers spill.
BLOCK_OVERHEAD = 40  # the scalar work that starts a panel or a block
# A microkernel waits for each line of its operands, as nothing prefetches across rows or panels. So choices are made as
# if this share of the transfers from L2 were never hidden.
L2_SURCHARGE = 0.15
PANEL_SHARE_OF_L1 = 0.75  # The rest is for the left operand and the sums, which stream past the panel.
PANEL_SHARE_BESIDE_PACKED = 0.625  # A packed left operand passes through every set, and so takes more.
SUMS_SHARE_OF_L2 = 0.3
PACKED_SHARE_OF_L2 = 0.2  # for each operand

# Break-even points.
SHORTEST_SUM_TO_BLOCK = 32  # A shorter `tl.sum` of products, outside any loop, stays an ordinary reduction.
MAX_PERIOD = 16  # Each phase along K is a copy of the operand's code. This many serve 2-bit weights in an i32.
MAX_FUSED_EPILOGUE_OPS = 4


@dataclass(frozen=True)
class Read:
    """One of the loads behind an operand."""

    bits: int
    along_own_axis: AccessPattern
    along_depth: AccessPattern
    group: int = 1  # It gives the same for each aligned run of this many elements along K.

    @property
    def is_slow(self) -> bool:
        return self.along_own_axis in (AccessPattern.STRIDED, AccessPattern.INDEXED)

    @property
    def is_staged(self) -> bool:
        """Whether outer products first copy what it loads to scratch, as it is slow but serves several elements.

        That suits packed words that must be transposed, and the scales of groups.
        """
        return self.is_slow and self.group > 1


@dataclass(frozen=True)
class Factor:
    """What it takes to compute an operand for one *step* along K, which is `period` elements."""

    bits: int  # as it is multiplied
    reads: tuple[Read, ...]
    operations: tuple[int, ...]  # the width in bits of each
    period: int
    is_plain: bool  # It is just a load, perhaps widened, with strides and with no mask.
    own_run: int  # A strip along the operand's own axis must end after this many lanes,
    depth_run: int  # and one along K after this many.

    @property
    def bytes_read(self) -> float:
        """For each element, from the kernel's arguments. What does not vary along both axes is too little to count."""
        whole = [read for read in self.reads if AccessPattern.UNIFORM not in (read.along_own_axis, read.along_depth)]
        return sum(read.bits for read in whole or self.reads[:1]) / 8 / self.period

    @property
    def is_contiguous_along_depth(self) -> bool:
        return any(read.along_depth is AccessPattern.CONTIGUOUS for read in self.reads[:1])


@dataclass(frozen=True)
class ProductWork:
    """A product as one microkernel would see it."""

    left: Factor
    right: Factor
    total_bits: int
    is_float: bool
    rows: int
    columns: int
    depth: int
    left_pitch: int | None  # the bytes between an operand's contiguous lines, if known
    right_pitch: int | None
    sums: int  # how many blocks of sums share the L2


class ProductCosts(CostModel):
    def multiply_add(self, work: ProductWork, count: int) -> float:
        widens = work.right.bits < work.total_bits
        mnemonic = ("vfwmacc.vf" if widens else "vfmacc.vf") if work.is_float else "vwmacc.vx" if widens else "vmacc.vx"
        return self.vector(mnemonic, work.right.bits, count)

    def contiguous(self, bits: int, count: int, writes: bool = False) -> float:
        return self._access(AccessPattern.CONTIGUOUS, bits, count, writes)

    def strip_of(self, factor: Factor, along_depth: bool, count: int, stages: bool = False) -> float:
        """One strip of one step of an operand, computed from where it lies, or from its staged loads."""
        cycles = sum(self._arithmetic(bits, count) for bits in factor.operations)
        for read in factor.reads:
            direct = self._access(read.along_depth if along_depth else read.along_own_axis, read.bits, count)
            if stages and read.is_staged and not along_depth:
                if read.along_depth is AccessPattern.CONTIGUOUS:
                    direct = self._transposing_store(read.bits, count) + self.contiguous(read.bits, count)
                cycles += self.contiguous(read.bits, count) + direct * factor.period / read.group
            else:
                cycles += direct
        return cycles

    def packing(self, factor: Factor, own_length: int, depth: int, as_panel: bool) -> float:
        """Copying one block of an operand, by the cheaper of a straight copy and a transposing one.

        A panel is contiguous along the operand's own axis, and any other copy along K.
        """
        steps = math.ceil(depth / factor.period)
        choices = []
        for along_depth, lanes, lines in ((False, own_length, steps), (True, steps, own_length)):
            transposes = along_depth == as_panel
            widest = max(factor.bits, *(read.bits for read in factor.reads))
            longest = count_at_lmul(factor.bits, MAX_LMUL // MAX_SEGMENT_FIELDS) if transposes else count_at_lmul(widest, MAX_LMUL)
            strip = min(lanes, factor.depth_run if along_depth else factor.own_run)
            count = min(1 << (self.count_for(strip) - 1).bit_length(), longest)
            if transposes:
                store = self._transposing_store(factor.bits, count)
            else:
                store = self.contiguous(factor.bits, count, writes=True) + STRIP_OVERHEAD
            strips = math.ceil(lanes / min(strip, capacity(count, self.vlen)))
            choices.append(lines * strips * (self.strip_of(factor, along_depth, count, stages=as_panel) + factor.period * store))
        return min(choices) + BLOCK_OVERHEAD

    def separate_epilogue(self, work: ProductWork, transposes: bool) -> float:
        """What it adds to take the finished sums from scratch to the result in a nest of their own."""
        count = count_at_lmul(work.total_bits, MAX_LMUL // MAX_SEGMENT_FIELDS)
        store = self.contiguous(work.total_bits, count, writes=True)
        if transposes and min(work.rows, work.columns) > 1:
            store = self._transposing_store(work.total_bits, count)
        return self.strips(work.rows * work.columns, count) * (self.contiguous(work.total_bits, count) + store)

    def stays_in_l1(self, lines: int, line_bytes: float, pitch: int | None) -> bool:
        """Whether some lines of an operand, `pitch` bytes apart, can stay while other data streams past."""
        l1 = self._caches.l1
        ways = max(math.floor(l1.ways * PANEL_SHARE_OF_L1), 1)
        return self._fits(Cache(l1.size // l1.ways * ways, ways), lines, line_bytes, pitch)

    def stays_in_l2(self, lines: int, line_bytes: float, pitch: int | None) -> bool:
        l2 = self._caches.l2
        ways = max(math.floor(l2.ways * (1 - SUMS_SHARE_OF_L2)), 1)
        return self._fits(Cache(l2.size // l2.ways * ways, ways), lines, line_bytes, pitch)

    @property
    def line_bytes(self) -> int:
        return self._caches.line_bytes

    def panel_bytes(self, packs_left: bool) -> int:
        return int(self._caches.l1.size * (PANEL_SHARE_BESIDE_PACKED if packs_left else PANEL_SHARE_OF_L1))

    @property
    def packed_bytes(self) -> int:
        return int(self._caches.l2.size * PACKED_SHARE_OF_L2)

    @property
    def sums_bytes(self) -> int:
        return int(self._caches.l2.size * SUMS_SHARE_OF_L2)

    def with_traffic(self, issue_cycles: float, from_l2: float, from_dram: float) -> float:
        """The cycles of a product that fetches this many bytes into L1, and this many into L2."""
        bandwidth, traffic = self._table.bandwidth, Traffic(from_l2, from_dram)
        l2_cycles, dram_cycles = bandwidth.transfer_cycles(traffic)
        surcharge = L2_SURCHARGE * l2_cycles + DRAM_SURCHARGE * dram_cycles
        return issue_cycles + bandwidth.stall_cycles(issue_cycles, traffic) + surcharge

    def _arithmetic(self, bits: int, count: int) -> float:
        longest = count_at_lmul(max(bits, 8), MAX_LMUL)
        return self.vector_with_scalar_work("vadd.vv", max(bits, 8), min(count, longest)) * math.ceil(count / longest)

    def _transposing_store(self, bits: int, count: int) -> float:
        """One vector's share of a store of segments."""
        longest = count_at_lmul(bits, MAX_LMUL // MAX_SEGMENT_FIELDS)
        segments = self.segment_store(MAX_SEGMENT_FIELDS, bits, min(count, longest)) * math.ceil(count / longest)
        return segments / MAX_SEGMENT_FIELDS

    def _access(self, pattern: AccessPattern, bits: int, count: int, writes: bool = False) -> float:
        """An access that is too wide for one register group is priced as several."""
        longest = count_at_lmul(bits, MAX_LMUL)
        pattern = AccessPattern.CONTIGUOUS if pattern is AccessPattern.PERHAPS_CONTIGUOUS else pattern
        return (self.access(pattern, writes, bits, min(count, longest)) + self.scalar("add")) * math.ceil(count / longest)

    def _fits(self, cache: Cache, lines: int, line_bytes: float, pitch: int | None) -> bool:
        """A pitch that only run time knows is taken for the worst."""
        return lines_fit(cache, self.line_bytes, lines, math.ceil(line_bytes), ALIGNED_ROW_BYTES if pitch is None else pitch)
