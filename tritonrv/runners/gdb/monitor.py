"""The host's end of templates/debugger.c.j2.

JTAG is slow, so the monitor computes a checksum of each 1 KiB block of the board's memory, which is called a survey.
Only the blocks whose checksums differ from the host's cross the link, in either direction. The host therefore remembers
nothing about the board, and data that an earlier process left there is reused too.
"""

import struct
import time
from collections.abc import Iterator

import numpy as np

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.errors import Error, ToolError
from tritonrv.image.executable import Executable
from tritonrv.image.harness import HARNESS_BYTES
from tritonrv.machine.board import Board
from tritonrv.runners.base import Connection
from tritonrv.runners.gdb.link import PATIENCE, Link, Refused
from tritonrv.runners.gdb.progress import Progress
from tritonrv.runners.team import Team

_Parts = list[tuple[int, int]]  # the offsets at which each part of some data starts and stops

# templates/debugger.c.j2 has the same values.
_SURVEY = 1
_BLOCK_BYTES = 1024

_BLOCKS_PER_SURVEY = 4096
_SMALLEST_PIECE, _LARGEST_PIECE = 4 << 10, 1 << 20
_SECONDS_PER_PIECE = 0.5
_ADVICE = "Does the board's file match this machine?"


class GdbMonitor(Connection):
    def __init__(self, link: Link, program: Executable, board: Board, ram_bytes: int) -> None:
        self.link, self._program, self._board = link, program, board
        self.sent = 0  # how many bytes of data have crossed the link to the board
        self._piece_bytes = _SMALLEST_PIECE
        # A survey needs a flag byte and a checksum word for each block. They lie beyond the monitor's own end.
        self._blank_flags = board.ram_start + HARNESS_BYTES - _BLOCKS_PER_SURVEY
        self._digests = self._blank_flags - 8 * _BLOCKS_PER_SURVEY
        link.take_over(1 if board.release else board.harts)  # a server may not show harts that are held in reset
        self._check_ram(ram_bytes)
        for address, data in program.segments:
            link.write(address, data)
        link.start_at(program, "await_debugger", "stop")
        self._run_monitor()
        self.paging_levels = self.variable("paging_levels")

    def variable(self, name: str) -> int:
        return self.link.word(self._program.address(name))

    def _check_ram(self, ram_bytes: int) -> None:
        """Raise unless the board has this much RAM.

        The first and last words must keep what is written to them. They are written together, in case the RAM is
        smaller and both addresses lead to one word.
        """
        first, last = self._board.ram_start, self._board.ram_start + ram_bytes // 8 * 8 - 8
        if not self._keeps({first: b"tritonrv"}):
            raise Error(f"{self.link.machine} has no RAM at {first:#x}, where {self._board.name} has it. {_ADVICE}")
        if not self._keeps({first: b"tritonrv", last: b"vrnotirt"}):
            raise Error(
                f"this is too big for {self.link.machine}: it needs {ram_bytes:,} bytes of RAM, "
                f"but there is none at {last:#x}. Set `ram.size` in the board's file to what the board has."
            )
        self._ram_bytes = ram_bytes

    def _keeps(self, words: dict[int, bytes]) -> bool:
        """Return whether these addresses read back the words written to them. Their old contents are put back."""
        try:
            before = {address: self.link.read(address, 8) for address in words}
            for address, word in words.items():
                self.link.write(address, word)
            kept = all(self.link.read(address, 8) == word for address, word in words.items())
            for address, word in before.items():
                self.link.write(address, word)
        except Refused:
            return False
        return kept

    def write(self, address: int, data: memoryview) -> None:
        wanted = np.frombuffer(data, np.uint8)
        blocks, rest = self._differing(address, wanted, clear=True)
        self.send(address, wanted, blocks + rest)
        if not blocks:
            return
        lost, _ = self._differing(address, wanted)
        if lost:
            start, _ = lost[0]
            raise ToolError(f"{self.link.machine} lost what was written at {address + start:#x}. {_ADVICE}")

    def send(self, address: int, data: Array, parts: _Parts) -> None:
        """Send these parts of the data, without asking the monitor what the board already holds."""
        for start, stop in self._pieces("sending", parts):
            self.link.write(address + start, data[start:stop].data)
            self.sent += stop - start

    def read(self, address: int, into: memoryview) -> None:
        held = np.frombuffer(into, np.uint8)
        blocks, rest = self._differing(address, held)
        for start, stop in self._pieces("fetching", blocks + rest):
            held[start:stop] = np.frombuffer(self.link.read(address + start, stop - start), np.uint8)

    def run(self, team: Team, seconds: float) -> None:
        address = self._program.address("team")
        self.link.write(address, team.pack())
        self._check_halt(self.link.run(seconds))
        if not team.update(self.link.read(address, team.size)):
            raise ToolError(f"{self.link.machine} sent a garbled reply")

    def serves(self, ram_bytes: int) -> bool:
        """Check for more RAM on this connection. A new one would run the start-up again, which empties the caches."""
        if self.link.is_open and ram_bytes > self._ram_bytes:
            self._check_ram(ram_bytes)
        return self.link.is_open

    def close(self) -> None:
        self.link.close()

    def _run_monitor(self) -> None:
        """Let the monitor run until it waits for the debugger again."""
        try:
            self._check_halt(self.link.run(PATIENCE))
        except TimeoutError:
            raise ToolError(f"the monitor on {self.link.machine} does not answer. Reset the board. {_ADVICE}") from None

    def _check_halt(self, address: int) -> None:
        if address == self._program.address("stop"):
            cause = self.link.register("a0")
            raise ToolError(f"the monitor on {self.link.machine} trapped with mcause {cause}. {_ADVICE}")
        if address != self._program.address("await_debugger"):
            raise ToolError(f"{self.link.machine} halted at {address:#x}, where tritonrv has no breakpoint")

    def _differing(self, address: int, data: Array, clear: bool = False) -> tuple[_Parts, _Parts]:
        """Return the runs of blocks in which the board's memory differs from the data, and the part not surveyed.

        That part is the tail after the last whole block, or all the data if it is short or misaligned. With `clear`,
        the board first fills in the data's blocks of zeros itself, so that they need not be sent.
        """
        can_survey = address % 8 == 0 and len(data) > 2 * _BLOCK_BYTES
        count = len(data) // _BLOCK_BYTES if can_survey else 0
        surveyed_bytes = count * _BLOCK_BYTES
        blocks = data[:surveyed_bytes].view(np.uint64).reshape(count, _BLOCK_BYTES // 8)
        differs = np.zeros(count, np.bool_)
        for first in range(0, count, _BLOCKS_PER_SURVEY):
            batch = blocks[first : first + _BLOCKS_PER_SURVEY]
            blank = np.asarray(~batch.any(axis=1)) if clear else None
            on_board = self._survey(address + first * _BLOCK_BYTES, len(batch), blank)
            differs[first : first + len(batch)] = on_board != digests(batch)
        # With a False at each end, the flags change value where each run starts and where it stops.
        edges = (np.flatnonzero(np.diff(np.pad(differs, 1))) * _BLOCK_BYTES).tolist()
        runs = list(zip(edges[::2], edges[1::2], strict=True))
        rest = [(surveyed_bytes, len(data))] if len(data) > surveyed_bytes else []
        return runs, rest

    def _survey(self, address: int, blocks: int, blank: Array | None) -> Array:
        """Return the board's checksum of each block. It first fills with zeros the blocks that `blank` flags."""
        if blank is not None:
            self.link.write(self._blank_flags, blank.tobytes())
        flags_address = 0 if blank is None else self._blank_flags
        order = struct.pack("<5Q", _SURVEY, address, blocks, self._digests, flags_address)
        self.link.write(self._program.address("order"), order)
        self._run_monitor()
        return np.frombuffer(self.link.read(self._digests, 8 * blocks), np.uint64)

    def _pieces(self, verb: str, parts: _Parts) -> Iterator[tuple[int, int]]:
        """Cut the parts into pieces whose size follows the link's speed.

        Progress can then be shown, and a slow link is not taken for a dead one.
        """
        progress = Progress(verb, sum(stop - start for start, stop in parts))
        for start, stop in parts:
            while start < stop:
                size, began = min(self._piece_bytes, stop - start), time.monotonic()
                yield start, start + size
                if time.monotonic() - began > _SECONDS_PER_PIECE:
                    self._piece_bytes = max(self._piece_bytes // 2, _SMALLEST_PIECE)
                elif size == self._piece_bytes:
                    self._piece_bytes = min(2 * self._piece_bytes, _LARGEST_PIECE)
                progress.advance(size)
                start += size


def digests(blocks: Array) -> Array:
    """Return the checksum of each row of words, as `digest` in templates/debugger.c.j2 computes it.

    Each word gets two rounds of mixing, so that flipped sign bits in neighbouring words can't cancel. The multipliers
    are those of SplitMix64.
    """
    sums = np.zeros(len(blocks), np.uint64)
    for words in blocks.T:
        sums = (sums ^ words) * np.uint64(0xBF58476D1CE4E5B9)
        sums = (sums ^ (sums >> 29)) * np.uint64(0x94D049BB133111EB)
        sums ^= sums >> 32
    return sums
