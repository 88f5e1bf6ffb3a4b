"""Where a launch lies in the device's memory, and the bytes to put there.

    physical:  harness | code | stack | scratch | buffers, arguments, page tables
                         `-- for each hart --'   `------------ image ------------'

The stack, the scratch and each block of buffers get virtual addresses gigabytes apart, so a stray access traps and
its address tells whose it was. A block ends as near to the end of a page as its alignment allows. The rest of its
pages hold canaries, which show a stray store that was too near to trap.

A kernel that turns pointers into integers, or back, sees each block at its host address instead. Addresses that the
user has stored in memory then mean what they meant, with nothing rewritten. That takes Sv48.

Under Linux, virtual and physical addresses are the same. Guard pages follow each part, and a table of the parts takes
the place of the page tables.
"""

import hashlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tritonrv.compiler.ir.interpreter import Array, round_to
from tritonrv.errors import Error
from tritonrv.image.harness import HARNESS_BYTES
from tritonrv.image.loader import Code
from tritonrv.machine.board import PAGE, Board
from tritonrv.runtime.memory.paging import (
    EXECUTE,
    READ,
    REGION_BYTES,
    SV39,
    SV48,
    WRITE,
    Span,
    page_tables,
    region_table,
)
from tritonrv.runtime.memory.snapshot import Block, Buffer, Contents, Snapshot
from tritonrv.runtime.request import Argument

_GRID_BYTES = 16  # three lengths of 32 bits, and padding
_HUGE_PAGE = 2 << 20
_CACHE_LINE = 64
_TRITON_ALIGNMENT = 16  # all that Triton assumes of a pointer
_LINUX_GUARD_BYTES = 64 << 10  # a stand-alone ELF holds these as zeros, so they can't be gigabytes
# The image starts at a multiple of this, unless the board is small. Buffers then stay where they are when the code
# changes, so a board need not be sent them again.
_IMAGE_STEP = 512 << 10
_SMALL_RAM = 32 * _IMAGE_STEP

# The virtual addresses that are handed out lie in a window, and the gaps between them come to at most _GAP_BYTES.
_LOW_WINDOW = 2**36
_HIGH_WINDOW = 2**64 - 2**38  # for use beside host addresses, none of which is in the upper half
_GAP_BYTES = 2**37
_FIXED_SCRATCH, _FIXED_SCRATCH_STEP = _HIGH_WINDOW - 2**38, 2**32  # for the first hart, and from one to the next

# Each gap between buffers takes its canaries from a different offset in these bytes. If two gaps held the same ones,
# copying past the end of one buffer to past the end of another would change nothing.
_CANARIES = np.frombuffer(hashlib.shake_128(b"canaries").digest(4 * PAGE), np.uint8)
_CANARY_STEP = 1237  # odd, so that the offsets of PAGE gaps in a row all differ


def _whole_pages(size: int) -> int:
    return size + -size % PAGE


def _data_rights(writable: bool) -> int:
    return READ | WRITE if writable else READ


@dataclass(frozen=True)
class HartMemory:
    """The memory that one hart uses. The harts share their code, unless it holds counters or other variables."""

    code: Span
    stack: Span
    stack_top: int
    scratch: Span
    scratch_address: int


class Layout:
    def __init__(
        self,
        board: Board,
        code: Code,
        scratch_bytes: int,
        snapshot: Snapshot,
        grid: tuple[int, ...],
        at_host_addresses: bool,
        keeps_caches: bool = False,
    ) -> None:
        """`at_host_addresses` asks for each block to keep its host address. That is granted if the board has Sv48.

        `keeps_caches` asks, beside that, for the scratch to start at the same address in every launch.
        """
        self.board, self.snapshot = board, snapshot
        self.at_host_addresses = at_host_addresses and board.paging and board.sv48
        self.keeps_caches = keeps_caches and self.at_host_addresses
        self.spans: list[Span] = []
        self.end = board.ram_start + HARNESS_BYTES  # the first physical address that is still free
        self._guard_bytes = _LINUX_GUARD_BYTES if board.linux else 0
        self._next_virtual = _HIGH_WINDOW if self.at_host_addresses else _LOW_WINDOW
        # Each hart has up to three spans: code, stack and scratch. The five are for the arguments, with some to spare.
        most_spans = len(snapshot.blocks) + 3 * board.harts + 5
        self._virtual_gap = _GAP_BYTES // most_spans

        self.code = self._place_code(code)
        self.harts = [self._place_hart(hart, scratch_bytes) for hart in range(board.harts)]

        if board.ram_size >= _SMALL_RAM:
            self.end += -self.end % _IMAGE_STEP
        self.image_start = self.end
        self.offsets: list[int] = []  # where each block is in the image
        self.addresses: list[int] = []  # where the kernel sees each block
        if self.at_host_addresses:
            self._place_blocks_at_host_addresses()
        else:
            self._place_blocks_apart()
        self.buffer_bytes = self.end - self.image_start
        self.arguments = self._place(_GRID_BYTES + 8 * len(snapshot.arguments), READ)
        self._grid = grid

        self._check_fits(scratch_bytes)  # so that a launch which is too large takes no memory for page tables
        self._tables, self._tables_start, self.satp = np.empty(0, np.uint8), self.end, 0
        if board.linux:
            regions = len(self.spans) + 2  # the table lists itself, and ends with an entry of zeros
            self.satp = self._place(REGION_BYTES * regions, READ).physical
            self._tables = region_table(self.spans)
        elif board.paging:
            self._tables, self.satp = page_tables(self.spans, self.paging_levels, self.end)
            self.end += len(self._tables)
        self._check_fits(scratch_bytes)

    def _check_fits(self, scratch_bytes: int) -> None:
        if self.end <= self.board.ram_start + self.board.ram_size:
            return
        raise Error(
            f"the launch needs {self.end - self.board.ram_start:,} bytes, of which {self.buffer_bytes:,} are arguments "
            f"and {scratch_bytes:,} are scratch, but the board {self.board.name} has {self.board.ram_size:,}"
        )

    def _place(self, size: int, rights: int, virtual: int | None = None) -> Span:
        """Take the next free pages. Map them at `virtual`, or else far from every other span."""
        if not self.board.paging:
            virtual = self.end
        elif virtual is None:
            huge_page = (self._next_virtual + self._virtual_gap) // _HUGE_PAGE * _HUGE_PAGE
            # Buffers keep the low bits of their physical addresses, so that they don't all meet in one set of the TLB.
            virtual = huge_page + self.end % _HUGE_PAGE
            self._next_virtual = virtual + size + _HUGE_PAGE
        span = Span(virtual, self.end, _whole_pages(size), rights)
        self.spans.append(span)
        self.end += span.size + self._guard_bytes
        return span

    def _place_code(self, code: Code) -> Span:
        """Map the code at its physical address if that is free, so that a debugger finds it."""
        start, end = self.end, self.end + len(code.data) + PAGE  # a linker may pad it more than we do
        meets_a_block = self.at_host_addresses and any(
            block.start - 2 * PAGE < end and start < block.start + block.size + PAGE for block in self.snapshot.blocks
        )
        is_free = end <= _LOW_WINDOW and not meets_a_block
        has_variables = code.writable_from < len(code.data)
        rights = READ | EXECUTE | (WRITE if has_variables else 0)
        return self._place(end - start, rights, start if is_free else None)

    def _place_hart(self, hart: int, scratch_bytes: int) -> HartMemory:
        needs_own_code = hart > 0 and self.code.rights & WRITE
        code = self._place(self.code.size, self.code.rights) if needs_own_code else self.code
        stack = self._place(self.board.stack_bytes, READ | WRITE)
        stack_top = stack.virtual + self.board.stack_bytes
        if self.keeps_caches:
            scratch = self._place(scratch_bytes, READ | WRITE, _FIXED_SCRATCH + hart * _FIXED_SCRATCH_STEP)
            return HartMemory(code, stack, stack_top, scratch, scratch.virtual)
        scratch = self._place(scratch_bytes, READ | WRITE)
        # The scratch ends as near to the end of its pages as its alignment allows.
        scratch_address = scratch.virtual + (scratch.size - scratch_bytes) // _CACHE_LINE * _CACHE_LINE
        return HartMemory(code, stack, stack_top, scratch, scratch_address)

    def _place_blocks_apart(self) -> None:
        """Give each block pages of its own. It keeps its alignment, and ends as near to their end as that allows.

        The blocks follow the order of the arguments, so that the modelled caches don't depend on the host's allocator.
        """
        alignment = _TRITON_ALIGNMENT if self.board.simulated else _CACHE_LINE
        has_guard_pages = self.board.paging or self.board.linux
        margin = 0 if has_guard_pages else PAGE  # of canaries, on each side
        blocks = self.snapshot.blocks
        self.offsets, self.addresses = [0] * len(blocks), [0] * len(blocks)
        for number, block in sorted(enumerate(blocks), key=lambda numbered: numbered[1].first_argument):
            padding = -(block.start + block.size) % alignment
            bytes_after = padding + margin
            span = self._place(margin + block.size + bytes_after, _data_rights(block.writable))
            bytes_before = span.size - bytes_after - block.size
            self.offsets[number] = span.physical + bytes_before - self.image_start
            self.addresses[number] = span.virtual + bytes_before if block.start else 0  # a null pointer stays null

    def _place_blocks_at_host_addresses(self) -> None:
        groups: list[list[Block]] = []  # blocks that share a page must share a span
        for block in self.snapshot.blocks:
            if groups and block.start < _whole_pages(groups[-1][-1].start + groups[-1][-1].size):
                groups[-1].append(block)
            else:
                groups.append([block])
        for group in groups:
            first = group[0].start // PAGE * PAGE
            rights = _data_rights(any(block.writable for block in group))
            span = self._place(group[-1].start + group[-1].size - first, rights, first)
            self.offsets += [span.physical + block.start - first - self.image_start for block in group]
            self.addresses += [block.start for block in group]

    @property
    def paging_levels(self) -> int:
        """The number of levels in the page tables, or 0 if there are none."""
        if not self.board.paging:
            return 0
        return SV48 if self.at_host_addresses else SV39

    @property
    def grid_address(self) -> int:
        return self.arguments.virtual

    @property
    def slots_address(self) -> int:
        return self.arguments.virtual + _GRID_BYTES

    def canaries(self) -> Iterator[tuple[int, Array]]:
        """Yield each gap between the blocks and their guard pages: its offset in the image, and what it must hold."""
        taken = [(at, at + block.size) for at, block in zip(self.offsets, self.snapshot.blocks, strict=True)]
        if self._guard_bytes:
            parts = [part for part in self._parts() if part.start < self.buffer_bytes]
            taken += [(part.stop, part.stop + self._guard_bytes) for part in parts]
        taken.sort()
        starts = [0, *(end for _, end in taken)]
        ends = [*(start for start, _ in taken), self.buffer_bytes]
        for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
            skip = (number * _CANARY_STEP + 1) % PAGE
            yield start, _CANARIES[skip : skip + end - start]

    def buffers(self) -> Iterator[tuple[Buffer, range]]:
        """Yield each buffer, with the addresses at which the kernel sees it."""
        for block, address in zip(self.snapshot.blocks, self.addresses, strict=True):
            for buffer in block.buffers:
                start = address + buffer.extent.start - block.start
                yield buffer, range(start, start + buffer.extent.size)

    def slots(self, addresses: list[int]) -> bytes:
        """Return the bytes of the grid and then a word for each argument, for blocks at these addresses."""
        words = [scalar_bits(argument) for argument in self.snapshot.arguments]
        for block, address in zip(self.snapshot.blocks, addresses, strict=True):
            for buffer in block.buffers:
                if buffer.index is not None and block.start:  # a null pointer stays null
                    words[buffer.index] = (int(buffer.argument.value) - block.start + address) % 2**64
        return struct.pack(f"<3I4x{len(words)}Q", *self._grid, *words)

    def image(self) -> Array:
        """Return the bytes that go at `image_start`."""
        image = np.zeros(self.end - self.image_start, np.uint8)
        parts = [
            *zip(self.offsets, self.snapshot.before, strict=True),
            *self.canaries(),
            (self.buffer_bytes, np.frombuffer(self.slots(self.addresses), np.uint8)),
            (self._tables_start - self.image_start, self._tables),
        ]
        for offset, data in parts:
            image[offset : offset + len(data)] = data
        return image

    def loaded_parts(self) -> Iterator[slice]:
        """Return the parts of the image that the machine needs: all but the guard pages."""
        return self._parts() if self._guard_bytes else iter([slice(0, self.end - self.image_start)])

    def writable_parts(self) -> Iterator[slice]:
        """Return the parts of the image that the kernel can change."""
        return self._parts(WRITE)

    def _parts(self, rights: int = READ) -> Iterator[slice]:
        for span in self.spans:
            if span.rights & rights and span.physical >= self.image_start:
                yield slice(span.physical - self.image_start, span.physical - self.image_start + span.size)

    def contents(self, image: Array) -> Contents:
        return [image[at : at + block.size] for at, block in zip(self.offsets, self.snapshot.blocks, strict=True)]

    def stray_store(self, image: Array) -> int | None:
        """Return the address, as the kernel sees it, of the first canary that has changed."""
        for offset, canaries in self.canaries():
            changed = image[offset : offset + len(canaries)] != canaries
            if changed.any():
                physical = self.image_start + offset + int(changed.argmax())
                span = next(span for span in self.spans if 0 <= physical - span.physical < span.size)
                return span.virtual + physical - span.physical
        return None

    def physical(self, virtual: int, size: int) -> int | None:
        """Translate an address. Return None unless all `size` bytes from it lie in one span."""
        inside = (span for span in self.spans if 0 <= virtual - span.virtual <= span.size - size)
        return next((span.physical + virtual - span.virtual for span in inside), None)


def scalar_bits(argument: Argument) -> int:
    """Return the 64-bit word in which the kernel gets a scalar argument."""
    if argument.extent is None and argument.dtype.is_float:
        rounded = round_to(np.array(float(argument.value)), argument.dtype)
        return int.from_bytes(np.asarray(rounded).tobytes(), "little")
    return int(argument.value) % 2**64
