"""The harts' work and their state, as the host and a monitor pass it: `struct team` in templates/harts.h.j2."""

import struct
from dataclasses import dataclass, field

PC, RA, SP, A0 = 0, 1, 2, 10  # indices into `Hart.x`
IDLE, PAUSED, TRAPPED = 0, 1, 2  # values of `Hart.state`
# Values of `Team.chunk_size` that are no sizes. With equal shares, a hart takes only the share that has its number.
SHRINKING_CHUNKS, EQUAL_SHARES = 0, 2**64 - 1

# Values of `mcause`.
ILLEGAL_INSTRUCTION = 2
MISALIGNED_LOAD, LOAD_FAULT, LOAD_PAGE_FAULT = 4, 5, 13
MISALIGNED_STORE, STORE_FAULT, STORE_PAGE_FAULT = 6, 7, 15
USER_ECALL = 8

_TEAM = struct.Struct("<7Q")
# A hart is eight words of its own, 32 registers, `satp`, `mcause`, `mtval`, and three words that only the harness uses.
_HART = struct.Struct("<8Q32Q3Q24x")


@dataclass
class Hart:
    entry: int
    finish: int  # where the kernel returns to
    stack_top: int
    scratch: int
    state: int = IDLE
    first: int = 0  # the first program of the chunk that it took last
    instructions: int = 0  # summed over its chunks
    cycles: int = 0
    x: list[int] = field(default_factory=lambda: [0] * 32)  # with the pc in place of x0
    satp: int = 0
    cause: int = 0  # `mcause` and `mtval` of its last trap
    value: int = 0

    def pack(self) -> bytes:
        own = self.entry, self.finish, self.stack_top, self.scratch, self.state, self.first
        return _HART.pack(*own, self.instructions, self.cycles, *self.x, self.satp, self.cause, self.value)


@dataclass
class Team:
    """The harts that run one grid together. Each takes a chunk of the remaining programs until there are none."""

    harts: list[Hart]
    slots: int  # the address of the kernel's arguments
    grid: int  # the address of the grid's three lengths
    programs: int
    chunk_size: int  # how many programs a hart takes at a time, or one of the two values above
    next: int = 0  # how many chunks have been taken; with equal shares, a bit for each
    timings: int = 0  # if not 0, the address of a word for each program; a chunk's cycles go to its first program's

    @property
    def trapped(self) -> list[Hart]:
        """The harts that have trapped, in the order of their programs."""
        return sorted((hart for hart in self.harts if hart.state == TRAPPED), key=lambda hart: hart.first)

    @property
    def size(self) -> int:
        return _TEAM.size + len(self.harts) * _HART.size

    def pack(self) -> bytes:
        first_program = 0
        own = _TEAM.pack(self.slots, self.grid, first_program, self.programs, self.chunk_size, self.next, self.timings)
        return own + b"".join(hart.pack() for hart in self.harts)

    def update(self, data: bytes | bytearray) -> bool:
        """Take what a run changed from the monitor's reply. Return False if a field that can't change has changed."""
        slots, grid, _, programs, _, self.next, _ = _TEAM.unpack_from(data)
        for hart, words in zip(self.harts, _HART.iter_unpack(data[_TEAM.size :]), strict=True):
            hart.state, hart.first, hart.instructions, hart.cycles = words[4:8]
            *hart.x, _, hart.cause, hart.value = words[8:]
        return (slots, grid, programs) == (self.slots, self.grid, self.programs)
