"""What a runner is: something that runs an ELF once, or keeps a connection open for many launches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from tritonrv.errors import ToolError
from tritonrv.image.harness import emulated_on
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.runners.team import Team


class Connection(ABC):
    """A machine that waits for work. Addresses are physical. After any exception it must be closed."""

    loaded: object = None  # the caller's note of which code it has left in the machine's memory
    paging_levels: int  # the most that its MMU has: 4 with Sv48, 3 with only Sv39, and else 0

    @abstractmethod
    def write(self, address: int, data: memoryview) -> None: ...

    @abstractmethod
    def read(self, address: int, into: memoryview) -> None:
        """Make `into` equal to the memory at the address. A slow link fetches only the parts that differ."""

    @abstractmethod
    def run(self, team: Team, seconds: float) -> None:
        """Run until every program has ended or a hart has trapped. Raises TimeoutError if neither comes in time."""

    @abstractmethod
    def serves(self, ram_bytes: int) -> bool:
        """Return whether it is still open, and has that much memory. A real board that lacks it raises Error."""

    @abstractmethod
    def close(self) -> None: ...


def check_machine(machine: str, target: Target, board: Board, vector_bytes: int, harts: int) -> None:
    """Compare what a monitor found with what the code will need."""
    vlen = 8 * vector_bytes
    fits = vlen == target.vlen if target.exact_vlen else vlen >= target.least_vlen
    if not fits:
        found = f"a VLEN of {vlen}" if vlen else "no vector unit"
        raise ToolError(f"{machine} has {found}, but the target is {target.name} at VLEN {target.vlen}")
    if harts != board.harts:
        raise ToolError(f"{machine} started {harts} of the {board.harts} harts that were asked for")


class Runner(ABC):
    """A way to reach a machine. The constructor finds the runner's program, or raises ToolError with advice."""

    name: ClassVar[str]
    default_board: ClassVar[str]
    allows_misaligned: ClassVar[bool] = False  # whether it lets accesses pass that a core may refuse
    remote: ClassVar[bool] = False  # whether it reaches one machine, at an address that the user gives
    version: str
    address: str | None = None

    def counts_instructions(self, board: Board) -> bool:
        """Return whether each hart's counter can be trusted. If not, the code is made to count for itself."""
        return not board.linux and not (board.harts > 1 and board.qemu_machine)

    def counts_cycles(self, board: Board) -> bool:
        return self.remote and not board.simulated

    def refuses(self, target: Target, board: Board) -> str | None:
        """Return why it can't run this target on this board at all, or None if it can."""
        return None

    def lacks(self, target: Target) -> frozenset[str]:
        """Return the target's extensions that it doesn't have. A real board is taken to have them all."""
        return frozenset()

    def emulates(self, target: Target, board: Board) -> frozenset[str]:
        """Return the target's extensions whose instructions its monitor carries out, if the core refuses them."""
        return emulated_on(board, target)

    def cannot_run(self, target: Target, board: Board) -> frozenset[str]:
        """Return the target's extensions that it neither has nor emulates."""
        return self.lacks(target) - self.emulates(target, board)

    @abstractmethod
    def connect(self, target: Target, board: Board, tools: Tools, ram_bytes: int) -> Connection: ...

    @abstractmethod
    def run_elf(
        self, elf: bytes, target: Target, board: Board, ram_bytes: int, seconds: float, show: Callable[[bytes], None]
    ) -> int:
        """Run a stand-alone program, hand its console's output to `show`, and give its exit status.

        Raises TimeoutError if it doesn't end in time.
        """
