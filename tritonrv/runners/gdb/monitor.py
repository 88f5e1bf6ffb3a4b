"""The host's end of templates/debugger.c.j2.

The board sums up its own memory in blocks, and only those that differ from the host's cross the link, either way.
So nothing needs to be remembered about the board, and what an earlier process left there is used too.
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

_Parts = list[tuple[int, int]]  # where each starts and stops

_SURVEY = 1
_BLOCK = 1024
_BLOCKS_A_SURVEY = 4096
_SMALLEST_PIECE, _LARGEST_PIECE = 4 << 10, 1 << 20
_SECONDS_A_PIECE = 0.5
_ADVICE = "Does the board's file match this machine?"


class GdbMonitor(Connection):
    def __init__(self, link: Link, program: Executable, board: Board, ram_bytes: int) -> None:
        self.link, self._program, self._board = link, program, board
        self.sent = 0  # bytes, of those given to `write`
        self._piece = _SMALLEST_PIECE
        self._digests = board.ram_start + HARNESS_BYTES - 9 * _BLOCKS_A_SURVEY  # beyond the monitor's own end
        self._blank = self._digests + 8 * _BLOCKS_A_SURVEY
        link.take_over(1 if board.release else board.harts)  # a server may not show harts that are held in reset
        self._check_ram(ram_bytes)
        for address, data in program.segments:
            link.write(address, data)
        link.start_at(program, "await_debugger", "stop")
        self._obey()
        self.paging_levels = self.variable("paging_levels")

    def variable(self, name: str) -> int:
        return self.link.word(self._program.address(name))

    def _check_ram(self, ram_bytes: int) -> None:
        """Its first and last words must keep what is written, and must not be one word seen twice."""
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
        if blocks and (lost := self._differing(address, wanted)[0]):
            raise ToolError(f"{self.link.machine} lost what was written at {address + lost[0][0]:#x}. {_ADVICE}")

    def send(self, address: int, data: Array, parts: _Parts) -> None:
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
        """More RAM is checked on this connection. A new one would run the start-up again, which empties the caches."""
        if self.link.is_open and ram_bytes > self._ram_bytes:
            self._check_ram(ram_bytes)
        return self.link.is_open

    def close(self) -> None:
        self.link.close()

    def _obey(self) -> None:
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
        """The blocks of the data that the board doesn't hold, and the rest, which is too short to ask about.

        With `clear`, the board first makes the blocks of zeros itself.
        """
        blocks = len(data) // _BLOCK if address % 8 == 0 and len(data) > 2 * _BLOCK else 0
        words = data[: blocks * _BLOCK].view(np.uint64).reshape(blocks, _BLOCK // 8)
        differs = np.zeros(blocks + 2, np.bool_)
        for at in range(0, blocks, _BLOCKS_A_SURVEY):
            some = words[at : at + _BLOCKS_A_SURVEY]
            found = self._survey(address + at * _BLOCK, len(some), np.asarray(~some.any(axis=1)) if clear else None)
            differs[1 + at : 1 + at + len(some)] = found != digests(some)
        edges = (np.flatnonzero(np.diff(differs)) * _BLOCK).tolist()
        rest = [(blocks * _BLOCK, len(data))] if len(data) > blocks * _BLOCK else []
        return list(zip(edges[::2], edges[1::2], strict=True)), rest

    def _survey(self, address: int, blocks: int, blank: Array | None) -> Array:
        if blank is not None:
            self.link.write(self._blank, blank.tobytes())
        order = struct.pack("<5Q", _SURVEY, address, blocks, self._digests, 0 if blank is None else self._blank)
        self.link.write(self._program.address("order"), order)
        self._obey()
        return np.frombuffer(self.link.read(self._digests, 8 * blocks), np.uint64)

    def _pieces(self, verb: str, parts: _Parts) -> Iterator[tuple[int, int]]:
        """Cut to the link's speed, so that progress shows and a slow link is not taken for a dead one."""
        progress = Progress(verb, sum(stop - start for start, stop in parts))
        for start, stop in parts:
            while start < stop:
                size, began = min(self._piece, stop - start), time.monotonic()
                yield start, start + size
                if time.monotonic() - began > _SECONDS_A_PIECE:
                    self._piece = max(self._piece // 2, _SMALLEST_PIECE)
                elif size == self._piece:
                    self._piece = min(2 * self._piece, _LARGEST_PIECE)
                progress.advance(size)
                start += size


def digests(blocks: Array) -> Array:
    """Of each row of words. Two rounds of mixing, so that flipped sign bits in neighbouring words can't cancel."""
    sums = np.zeros(len(blocks), np.uint64)
    for words in blocks.T:
        sums = (sums ^ words) * np.uint64(0xBF58476D1CE4E5B9)
        sums = (sums ^ sums >> 29) * np.uint64(0x94D049BB133111EB)
        sums ^= sums >> 32
    return sums
