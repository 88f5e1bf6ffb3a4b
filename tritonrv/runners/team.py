"""The harts' work and their state, as the host and a monitor pass it: `struct team` in templates/harts.h.j2."""

import struct
from dataclasses import dataclass, field

PC, RA, SP, A0 = 0, 1, 2, 10
ILLEGAL_INSTRUCTION, USER_ECALL = 2, 8
IDLE, PAUSED, TRAPPED = 0, 1, 2

_TEAM = struct.Struct("<7Q")
_HART = struct.Struct("<8Q32Q3Q24x")  # its context ends with three words that only the harness uses


@dataclass
class Hart:
    entry: int
    finish: int  # where the kernel returns to
    stack_top: int
    scratch: int
    state: int = IDLE
    first: int = 0  # of the programs that it took last
    instructions: int = 0  # in all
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
    harts: list[Hart]
    slots: int
    grid: int
    programs: int
    share: int  # how many programs a hart takes at a time, or 0 for fewer and fewer
    next: int = 0  # how many shares have been taken
    timings: int = 0  # if not 0, the address of a word for each program, which gets its share's cycles

    @property
    def trapped(self) -> list[Hart]:
        """In the order of their programs."""
        return sorted((hart for hart in self.harts if hart.state == TRAPPED), key=lambda hart: hart.first)

    @property
    def size(self) -> int:
        return _TEAM.size + len(self.harts) * _HART.size

    def pack(self) -> bytes:
        own = _TEAM.pack(self.slots, self.grid, 0, self.programs, self.share, self.next, self.timings)
        return own + b"".join(hart.pack() for hart in self.harts)

    def update(self, data: bytes | bytearray) -> bool:
        """Take over what a run changed. Gives False if the rest is not as it was."""
        slots, grid, _, programs, _, self.next, _ = _TEAM.unpack_from(data)
        for hart, words in zip(self.harts, _HART.iter_unpack(data[_TEAM.size :]), strict=True):
            hart.state, hart.first, hart.instructions, hart.cycles = words[4:8]
            *hart.x, _, hart.cause, hart.value = words[8:]
        return (slots, grid, programs) == (self.slots, self.grid, self.programs)
