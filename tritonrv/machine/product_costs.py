"""The part of the cost model that prices a blocked matrix product: its operands, their packing, and its traffic."""

import math
from dataclasses import dataclass
from typing import NamedTuple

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
from tritonrv.machine.registers import MAX_LMUL, capacity, count_at_lmul, next_power_of_two

ASSUMED_SIZE = 1024  # along an axis of a product, where the host can't tell
FEW_ROWS = 4  # An exported kernel has a plan for one row, one for up to this many, and one for more.
REGISTER_TILE_OVERHEAD = 24  # the addresses, branches and `vsetvli` round one run of a microkernel
ROW_ADDRESS_OVERHEAD = 4  # in each of those runs, for each row that has an address of its own
ROWS_BEFORE_SPILLS = 8  # With more such rows, and a right operand that is not packed, scalar registers spill.
UNROLLED_LOOP_OVERHEAD = 3  # the counter, the branch and the `vsetvli` of its loop along K
ITERATION_OVERHEAD = 12  # the addresses and the branch for one iteration of the author's loop, in a microkernel
RESULT_OVERHEAD = 12  # the `vsetvli` and the store round the horizontal reduction of one inner product
INDEX_OPERATION = 2.5  # on average, as many are divisions by a constant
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
LONGEST_ITERATION = 256  # A block along K holds whole iterations of the author's loop only if they are no longer.
MAX_FUSED_EPILOGUE_OPS = 4  # A longer epilogue would spill, or be long once written out for each row.

LMUL_OF_SEGMENTS = MAX_LMUL // MAX_SEGMENT_FIELDS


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
    index_operations: int = 0  # in the masks and the addresses, beyond what loop bounds and strides do for nothing
    vector_mask_operations: int = 0  # those of them that work on whole vectors
    # It can be read as scalars where it lies: it is just a load with a stride along K, wherever each row starts.
    has_plain_rows: bool = False
    iteration: int = 0  # If not 0, its rows are plain only within each iteration of its loop, which is this long.
    row_stride: float = math.inf  # in bytes, if it is a constant

    @property
    def widest_bits(self) -> int:
        return max([self.bits, *(read.bits for read in self.reads)])

    @property
    def bytes_read(self) -> float:
        """For each element, from the kernel's arguments. What does not vary along both axes is too little to count."""
        whole = [read for read in self.reads if AccessPattern.UNIFORM not in (read.along_own_axis, read.along_depth)]
        return max(sum(read.bits for read in whole or self.reads[:1]), 1) / 8 / self.period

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
    has_byte_factors: bool  # Both are integers that fit a byte, signed or not, as a dot instruction needs them.
    rows: int
    columns: int
    depth: int
    left_pitch: int | None  # the bytes between an operand's contiguous lines, if known
    right_pitch: int | None
    sums_bytes: int  # in scratch, for each element of the result


class Lines(NamedTuple):
    """Some contiguous pieces of an operand. A pitch that only run time knows is None, and is taken for the worst."""

    number: int
    bytes_each: float
    pitch: int | None = 0


class ProductCosts(CostModel):
    def multiply_add(self, work: ProductWork, count: int) -> float:
        widens = "w" if work.right.bits < work.total_bits else ""
        return self.vector(f"vf{widens}macc.vf" if work.is_float else f"v{widens}macc.vx", work.right.bits, count)

    def contiguous(self, bits: int, count: int, writes: bool = False) -> float:
        return self._access(AccessPattern.CONTIGUOUS, bits, count, writes)

    def strip_of(self, factor: Factor, count: int, along_depth: bool, stages: bool = False) -> float:
        """One strip of one step of an operand, computed from where it lies, or from its staged loads."""
        cycles = sum(self._arithmetic(bits, count) for bits in factor.operations)
        cycles += factor.index_operations * INDEX_OPERATION + factor.vector_mask_operations * self._arithmetic(
            32, count
        )
        for read in factor.reads:
            direct = self._access(read.along_depth if along_depth else read.along_own_axis, read.bits, count)
            if stages and read.is_staged and not along_depth:
                contiguous = self.contiguous(read.bits, count)
                can_transpose = read.along_depth is AccessPattern.CONTIGUOUS
                staging = contiguous + self._transposing_store(read.bits, count) if can_transpose else direct
                cycles += contiguous + staging * factor.period / read.group
            else:
                cycles += direct
        return cycles

    def packing(self, factor: Factor, own_length: int, depth: int, as_panel: bool) -> float:
        """Copying one block of an operand, by the cheaper of a straight copy and a transposing one.

        A panel is contiguous along the operand's own axis, and any other copy along K.
        """
        steps = math.ceil(depth / factor.period)

        def with_vectors(along_depth: bool, length: int, lines: int) -> float:
            strip = min(length, factor.depth_run if along_depth else factor.own_run)
            count = next_power_of_two(self.count_for(strip))
            if along_depth == as_panel:
                count = min(count, count_at_lmul(factor.bits, LMUL_OF_SEGMENTS))
                store = self._transposing_store(factor.bits, count)
            else:
                count = min(count, count_at_lmul(factor.widest_bits, MAX_LMUL))
                store = self.contiguous(factor.bits, count, writes=True) + STRIP_OVERHEAD
            strips = lines * math.ceil(length / min(strip, capacity(count, self.vlen)))
            if along_depth and factor.iteration and length % factor.iteration:  # an iteration ends in mid-strip
                strips += lines
            if along_depth and factor.iteration:
                store += ITERATION_OVERHEAD
            return strips * (self.strip_of(factor, count, along_depth, stages=as_panel) + factor.period * store)

        return BLOCK_OVERHEAD + min(with_vectors(False, own_length, steps), with_vectors(True, steps, own_length))

    def transposing_steps(self, lines: int, depth: int, step_bytes: int) -> float:
        """Transposing a packed block of bytes, in which each step along K stays together.

        A step that is longer than the widest integer moves in pieces, and each piece is loaded with a stride.
        """
        bits = min(8 * step_bytes, 64)
        count, pieces = self._count_of_segments(bits, depth // step_bytes), 8 * step_bytes // bits
        load = self._access(AccessPattern.CONTIGUOUS if pieces == 1 else AccessPattern.STRIDED, bits, count)
        each_strip = pieces * (load + self._transposing_store(bits, count)) + STRIP_OVERHEAD
        return BLOCK_OVERHEAD + lines * self.strips(math.ceil(depth / step_bytes), count) * each_strip

    def interleaving_steps(self, width: int, depth: int, step_bytes: int) -> float:
        """Bringing the bytes of each step along K together, from a packed panel. One segment may hold a whole step."""
        count = self._count_of_segments(8, width)
        segments = self.segment_store(MAX_SEGMENT_FIELDS, 8, count, contiguous=step_bytes == MAX_SEGMENT_FIELDS)
        each_strip = self.contiguous(8, count) + (segments + STRIP_OVERHEAD) / MAX_SEGMENT_FIELDS
        return BLOCK_OVERHEAD + depth * self.strips(width, count) * each_strip

    def separate_epilogue(self, work: ProductWork, transposes: bool) -> float:
        """What it adds to take the finished sums from scratch to the result in a nest of their own."""
        bits, count = work.total_bits, count_at_lmul(work.total_bits, LMUL_OF_SEGMENTS)
        needs_segments = transposes and min(work.rows, work.columns) > 1
        store = self._transposing_store(bits, count) if needs_segments else self.contiguous(bits, count, writes=True)
        return self.strips(work.rows * work.columns, count) * (self.contiguous(bits, count) + store)

    def stays_in_l1(self, lines: Lines) -> bool:
        """Whether they can stay while other data streams past."""
        return self._fits(lines, self._caches.l1, PANEL_SHARE_OF_L1)

    def stays_in_l2(self, lines: Lines) -> bool:
        return self._fits(lines, self._caches.l2, 1 - SUMS_SHARE_OF_L2)

    def panel_bytes(self, packs_left: bool) -> int:
        return int(self._caches.l1.size * (PANEL_SHARE_BESIDE_PACKED if packs_left else PANEL_SHARE_OF_L1))

    @property
    def packed_bytes(self) -> int:
        return int(self._caches.l2.size * PACKED_SHARE_OF_L2)

    @property
    def sums_bytes(self) -> int:
        return int(self._caches.l2.size * SUMS_SHARE_OF_L2)

    @property
    def line_bytes(self) -> int:
        return self._caches.line_bytes

    def with_traffic(self, issue_cycles: float, into_l1: float, into_l2: float) -> float:
        """The cycles of a product that fetches this many bytes into each cache."""
        bandwidth, traffic = self._table.bandwidth, Traffic(into_l1, into_l2)
        l2_cycles, dram_cycles = bandwidth.transfer_cycles(traffic)
        surcharge = L2_SURCHARGE * l2_cycles + DRAM_SURCHARGE * dram_cycles
        return issue_cycles + bandwidth.stall_cycles(issue_cycles, traffic) + surcharge

    def _arithmetic(self, bits: int, count: int) -> float:
        bits = max(bits, 8)  # a mask is priced as bytes
        count, pieces = _in_pieces(count, count_at_lmul(bits, MAX_LMUL))
        return pieces * self.vector_with_scalar_work("vadd.vv", bits, count)

    def _count_of_segments(self, bits: int, length: int) -> int:
        return min(count_at_lmul(bits, LMUL_OF_SEGMENTS), next_power_of_two(self.count_for(length)))

    def _transposing_store(self, bits: int, count: int) -> float:
        """One vector's share of a store of segments."""
        count, pieces = _in_pieces(count, count_at_lmul(bits, LMUL_OF_SEGMENTS))
        return pieces * self.segment_store(MAX_SEGMENT_FIELDS, bits, count) / MAX_SEGMENT_FIELDS

    def _access(self, pattern: AccessPattern, bits: int, count: int, writes: bool = False) -> float:
        """The only axis of an operand whose stride could be 1 is taken to have that stride."""
        pattern = AccessPattern.CONTIGUOUS if pattern is AccessPattern.PERHAPS_CONTIGUOUS else pattern
        count, pieces = _in_pieces(count, count_at_lmul(bits, MAX_LMUL))
        return pieces * (self.access(pattern, writes, bits, count) + self.scalar("add"))

    def _fits(self, lines: Lines, cache: Cache, share: float) -> bool:
        """They get this share of the ways of each set."""
        ways = max(math.floor(cache.ways * share), 1)
        pitch = ALIGNED_ROW_BYTES if lines.pitch is None else lines.pitch
        part = Cache(cache.size // cache.ways * ways, ways)
        return lines_fit(part, self.line_bytes, lines.number, math.ceil(lines.bytes_each), pitch)


def _in_pieces(count: int, longest: int) -> tuple[int, int]:
    """A vector that is too long for one instruction is priced as several pieces. Returns their count and number."""
    return min(count, longest), math.ceil(count / longest)
