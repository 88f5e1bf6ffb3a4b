"""What a runner is: something that runs an ELF once, or keeps a connection open for many launches."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target

PC, RA, SP, A0 = 0, 1, 2, 10
USER_ECALL = 8


@dataclass
class Context:
    """The state of user mode: `struct context` in templates/harness.h.j2."""

    FORMAT: ClassVar[struct.Struct] = struct.Struct("<37Q")

    x: list[int] = field(default_factory=lambda: [0] * 32)  # with the pc in place of x0
    satp: int = 0
    cause: int = 0  # `mcause` and `mtval` of the trap that ended the run
    value: int = 0
    instructions: int = 0  # since it was last entered
    cycles: int = 0

    def pack(self) -> bytes:
        return self.FORMAT.pack(*self.x, self.satp, self.cause, self.value, self.instructions, self.cycles)

    @classmethod
    def unpack(cls, data: bytes | bytearray) -> "Context":
        words = cls.FORMAT.unpack(data)
        return cls(list(words[:32]), *words[32:])


class Connection(ABC):
    """A machine that waits for work. Addresses are physical. After any exception it must be closed."""

    loaded: object = None  # which code is in its memory, for whoever put it there

    @abstractmethod
    def write(self, address: int, data: memoryview) -> None: ...

    @abstractmethod
    def read(self, address: int, into: memoryview) -> None: ...

    @abstractmethod
    def run(self, context: Context, seconds: float) -> Context:
        """Run in user mode until the next trap. Raises TimeoutError if none comes in time."""

    @abstractmethod
    def serves(self, ram_bytes: int) -> bool:
        """Whether it is still open, and has that much memory."""

    @abstractmethod
    def close(self) -> None: ...


class Runner(ABC):
    """Making one finds its program, and raises ToolError with advice if there is none."""

    name: ClassVar[str]
    default_board: ClassVar[str]
    allows_misaligned: ClassVar[bool] = False
    version: str

    def counts_cycles(self, board: Board) -> bool:
        return False

    def refuses(self, target: Target, board: Board) -> str | None:
        """Why it can't run this at all."""
        return None

    @abstractmethod
    def lacks(self, target: Target) -> frozenset[str]:
        """The target's extensions that it doesn't have."""

    @abstractmethod
    def connect(self, target: Target, board: Board, tools: Tools, ram_bytes: int) -> Connection: ...

    @abstractmethod
    def run_elf(
        self, elf: bytes, target: Target, board: Board, ram_bytes: int, seconds: float, show: Callable[[bytes], None]
    ) -> int:
        """Run a stand-alone program, hand its console's output to `show`, and give its exit status.

        Raises TimeoutError if it doesn't end in time.
        """
