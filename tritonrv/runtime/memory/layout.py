"""Where a launch lies in the device's memory, and the bytes to put there.

    physical:  harness | code | stack | scratch | buffers, arguments, page tables
                         `-- for each hart --'   `------------ image ------------'

The stack, the scratch and each block of buffers get virtual addresses gigabytes apart, so a stray access traps and
its address tells whose it was. A block ends as near to the end of a page as its alignment allows. The rest of its
pages hold canaries, which show a stray store that was too near to trap.

A kernel that turns pointers into integers, or back, sees each block at its host address instead. Addresses that the
user has stored in memory then mean what they meant, with nothing rewritten. That takes Sv48.

Under Linux the two kinds of address are the same. Guard pages follow each part, and a table of the parts takes the
place of the page tables.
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

_GRID_BYTES = 16
_HUGE_PAGE = 2 << 20
_LINUX_GUARD_BYTES = 64 << 10  # a stand-alone ELF holds these as zeros, so they can't be gigabytes
_IMAGE_STEP = 512 << 10  # buffers stay where they are when the code changes, so a board need not be sent them again
# Each gap starts at a place of its own in these, or copying past the end of two buffers would change nothing.
_CANARIES = np.frombuffer(hashlib.shake_128(b"canaries").digest(4 * PAGE), np.uint8)


def _whole_pages(size: int) -> int:
    return size + -size % PAGE


@dataclass(frozen=True)
class Seat:
    """What one hart has to itself. Code is shared, unless it holds counters or other variables."""

    code: Span
    stack: Span
    stack_top: int
    scratch: Span
    scratch_address: int


class Layout:
    def __init__(
        self, board: Board, code: Code, scratch_bytes: int, snapshot: Snapshot, grid: tuple[int, ...], at_home: bool
    ) -> None:
        """`at_home` asks for blocks at their host addresses."""
        self.board, self.snapshot, self.at_home = board, snapshot, at_home and board.paging and board.sv48
        self.spans: list[Span] = []
        self._guard_bytes = _LINUX_GUARD_BYTES if board.linux else 0
        self.end = board.ram_start + HARNESS_BYTES
        self._next_window = 2**64 - 2**38 if self.at_home else 2**36  # no host address is in the upper half
        self._window_gap = 2**37 // (len(snapshot.blocks) + 3 * board.harts + 5)

        self.code = self._place_code(code)
        self.seats = [self._place_seat(hart, scratch_bytes) for hart in range(board.harts)]

        if board.ram_size >= 32 * _IMAGE_STEP:
            self.end += -self.end % _IMAGE_STEP
        self.image_start = self.end
        self.offsets: list[int] = []  # of each block in the image
        self.addresses: list[int] = []  # of each block, as the kernel sees it
        self._place_blocks_at_home() if self.at_home else self._place_blocks_apart()
        self.buffer_bytes = self.end - self.image_start
        self.arguments = self._place(_GRID_BYTES + 8 * len(snapshot.arguments), READ)
        self._grid = grid

        if self.end > board.ram_start + board.ram_size:
            raise self._too_large(scratch_bytes)
        self._tables, self._tables_start, self.satp = np.empty(0, np.uint8), self.end, 0
        if board.linux:
            self.satp = self._place(REGION_BYTES * (len(self.spans) + 2), READ).physical
            self._tables = region_table(self.spans)
        elif board.paging:
            self._tables, self.satp = page_tables(self.spans, self.paging_levels, self.end)
            self.end += len(self._tables)
        if self.end > board.ram_start + board.ram_size:
            raise self._too_large(scratch_bytes)

    def _too_large(self, scratch_bytes: int) -> Error:
        return Error(
            f"the launch needs {self.end - self.board.ram_start:,} bytes, of which {self.buffer_bytes:,} are arguments "
            f"and {scratch_bytes:,} are scratch, but the board {self.board.name} has {self.board.ram_size:,}"
        )

    def _place(self, size: int, rights: int, virtual: int | None = None) -> Span:
        if not self.board.paging:
            virtual = self.end
        elif virtual is None:
            # With the low bits of their physical addresses, buffers don't all meet in one set of the TLB.
            virtual = (self._next_window + self._window_gap) // _HUGE_PAGE * _HUGE_PAGE + self.end % _HUGE_PAGE
            self._next_window = virtual + size + _HUGE_PAGE
        self.spans.append(Span(virtual, self.end, _whole_pages(size), rights))
        self.end += self.spans[-1].size + self._guard_bytes
        return self.spans[-1]

    def _place_code(self, code: Code) -> Span:
        """At its physical address if that is free, so that a debugger finds it."""
        start, end = self.end, self.end + len(code.data) + PAGE  # a linker may pad it more than we do
        homes = self.snapshot.blocks if self.at_home else ()
        taken = end > 2**36 or any(
            block.start - 2 * PAGE < end and start < block.start + block.size + PAGE for block in homes
        )
        rights = READ | EXECUTE | (WRITE if code.writable_from < len(code.data) else 0)
        return self._place(end - start, rights, None if taken else start)

    def _place_seat(self, hart: int, scratch_bytes: int) -> Seat:
        code = self._place(self.code.size, self.code.rights) if hart and self.code.rights & WRITE else self.code
        stack = self._place(self.board.stack_bytes, READ | WRITE)
        scratch = self._place(scratch_bytes, READ | WRITE)
        scratch_address = scratch.virtual + (scratch.size - scratch_bytes) // 64 * 64
        return Seat(code, stack, stack.virtual + self.board.stack_bytes, scratch, scratch_address)

    def _place_blocks_apart(self) -> None:
        alignment = 16 if self.board.simulated else 64  # all that Triton assumes; a cache line
        margin = 0 if self.board.paging or self.board.linux else PAGE
        for block in self.snapshot.blocks:
            after = -(block.start + block.size) % alignment + margin
            span = self._place(margin + block.size + after, READ | WRITE * block.writable)
            inside = span.size - after - block.size
            self.offsets.append(span.physical + inside - self.image_start)
            self.addresses.append(span.virtual + inside if block.start else 0)

    def _place_blocks_at_home(self) -> None:
        groups: list[list[Block]] = []  # that share pages
        for block in self.snapshot.blocks:
            if groups and block.start < _whole_pages(groups[-1][-1].start + groups[-1][-1].size):
                groups[-1].append(block)
            else:
                groups.append([block])
        for group in groups:
            first = group[0].start // PAGE * PAGE
            rights = READ | WRITE * any(block.writable for block in group)
            span = self._place(group[-1].start + group[-1].size - first, rights, first)
            self.offsets += [span.physical + block.start - first - self.image_start for block in group]
            self.addresses += [block.start for block in group]

    @property
    def paging_levels(self) -> int:
        """Of its page tables, or 0 if it has none."""
        return 0 if not self.board.paging else SV48 if self.at_home else SV39

    @property
    def grid_address(self) -> int:
        return self.arguments.virtual

    @property
    def slots_address(self) -> int:
        return self.arguments.virtual + _GRID_BYTES

    def canaries(self) -> Iterator[tuple[int, Array]]:
        """Each gap between the blocks and their guard pages: its offset in the image, and what it must hold."""
        taken = [(at, at + block.size) for at, block in zip(self.offsets, self.snapshot.blocks, strict=True)]
        if self._guard_bytes:
            parts = [part for part in self._parts() if part.start < self.buffer_bytes]
            taken = sorted([*taken, *((part.stop, part.stop + self._guard_bytes) for part in parts)])
        starts, ends = [0, *(end for _, end in taken)], [*(start for start, _ in taken), self.buffer_bytes]
        for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
            skip = (number * 1237 + 1) % PAGE
            yield start, _CANARIES[skip : skip + end - start]

    def buffers(self) -> Iterator[tuple[Buffer, range]]:
        """Each buffer, with the addresses at which the kernel sees it."""
        for block, address in zip(self.snapshot.blocks, self.addresses, strict=True):
            for buffer in block.buffers:
                start = address + buffer.extent.start - block.start
                yield buffer, range(start, start + buffer.extent.size)

    def slots(self, addresses: list[int]) -> bytes:
        """The grid, then a word for each argument, with the blocks at these addresses."""
        words = [scalar_bits(argument) for argument in self.snapshot.arguments]
        for block, address in zip(self.snapshot.blocks, addresses, strict=True):
            for buffer in block.buffers:
                if buffer.index is not None and block.start:  # a null pointer stays null
                    words[buffer.index] = (int(buffer.argument.value) - block.start + address) % 2**64
        return struct.pack(f"<3I4x{len(words)}Q", *self._grid, *words)

    def image(self) -> Array:
        image = np.zeros(self.end - self.image_start, np.uint8)
        slots = np.frombuffer(self.slots(self.addresses), np.uint8)
        parts = [*zip(self.offsets, self.snapshot.before, strict=True), *self.canaries(), (self.buffer_bytes, slots)]
        for offset, data in [*parts, (self._tables_start - self.image_start, self._tables)]:
            image[offset : offset + len(data)] = data
        return image

    def loaded_parts(self) -> Iterator[slice]:
        """The parts of the image that the machine needs: all but the guard pages."""
        return self._parts() if self._guard_bytes else iter([slice(0, self.end - self.image_start)])

    def writable_parts(self) -> Iterator[slice]:
        """The parts of the image that the kernel can change."""
        return self._parts(WRITE)

    def _parts(self, rights: int = READ) -> Iterator[slice]:
        for span in self.spans:
            if span.rights & rights and span.physical >= self.image_start:
                yield slice(span.physical - self.image_start, span.physical - self.image_start + span.size)

    def contents(self, image: Array) -> Contents:
        return [image[at : at + block.size] for at, block in zip(self.offsets, self.snapshot.blocks, strict=True)]

    def stray_store(self, image: Array) -> int | None:
        """The kernel's address of the first canary that has changed."""
        for offset, canaries in self.canaries():
            changed = image[offset : offset + len(canaries)] != canaries
            if changed.any():
                physical = self.image_start + offset + int(changed.argmax())
                span = next(span for span in self.spans if 0 <= physical - span.physical < span.size)
                return span.virtual + physical - span.physical
        return None

    def physical(self, virtual: int, size: int) -> int | None:
        inside = (span for span in self.spans if 0 <= virtual - span.virtual <= span.size - size)
        return next((span.physical + virtual - span.virtual for span in inside), None)


def scalar_bits(argument: Argument) -> int:
    if argument.extent is None and argument.dtype.is_float:
        return int.from_bytes(np.asarray(round_to(np.array(float(argument.value)), argument.dtype)).tobytes(), "little")
    return int(argument.value) % 2**64
