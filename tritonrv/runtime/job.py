"""A request made ready to run: checked, compiled, and with its memory copied."""

import math
from dataclasses import dataclass, replace

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.compiler.pipeline import Options
from tritonrv.errors import Error
from tritonrv.image.binary import Binary
from tritonrv.image.loader import Code
from tritonrv.image.probing import CACHE_LINES
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.runners.team import EQUAL_SHARES, SHRINKING_CHUNKS
from tritonrv.runtime.launch import Layer
from tritonrv.runtime.memory.layout import Layout
from tritonrv.runtime.memory.snapshot import Snapshot
from tritonrv.runtime.program import Program, compile_for_launch, parse
from tritonrv.runtime.request import Request
from tritonrv.runtime.settings import Settings

MOST_ON_AN_AXIS = 2**31 - 1
MOST_PROGRAMS = 2**48


@dataclass(frozen=True)
class InModel:
    """What sets a launch of a compiled model apart. It runs as it would in the model's C function."""

    layer: Layer
    # With `caches`, what each hart's caches hold, by its number. The launches of one call of the model share this.
    cache_lines: dict[int, Array]


@dataclass(frozen=True)
class Job:
    program: Program
    grid: tuple[int, int, int]
    snapshot: Snapshot
    options: Options
    binary: Binary
    in_model: InModel | None = None

    @property
    def kernel(self) -> Kernel:
        return self.program.kernel

    @property
    def programs(self) -> int:
        return math.prod(self.grid)

    @property
    def programs_wait(self) -> bool:
        """Whether programs run side by side and may wait for each other, so that no part of the grid can run alone."""
        return self.options.concurrent and self.program.may_wait

    def chunk_size(self, harts: int) -> int:
        """Return how many programs a hart takes at a time, or else one of the ways of sharing in `runners/team.py`."""
        if harts == 1:
            return self.programs
        if self.in_model:
            return EQUAL_SHARES
        # A program that is waited for must not queue behind the one that waits, so each goes out alone.
        return 1 if self.programs_wait else SHRINKING_CHUNKS

    def program_id(self, number: int) -> tuple[int, int, int]:
        x, y, _ = self.grid
        return number % x, number // x % y, number // (x * y)

    def compiled_for(self, target: Target) -> "Job":
        """Return the same launch, with code for another target."""
        arguments, tools = self.snapshot.arguments, self.binary.tools
        options, binary = compile_for_launch(self.program, self.options, target, tools, arguments, self.grid)
        return replace(self, options=options, binary=binary)

    def lay_out(self, board: Board, code: Code) -> Layout:
        scratch_bytes = self.binary.compiled.scratch_bytes
        try:
            _check_paging(self.program, board)
            # Caches can stay warm only if an array has the same address in every launch.
            keeps_caches = self.in_model is not None and CACHE_LINES in code.symbols
            at_host_addresses = self.program.pointers.shows_addresses or keeps_caches
            return Layout(board, code, scratch_bytes, self.snapshot, self.grid, at_host_addresses, keeps_caches)
        except Error as error:
            raise Error(self.kernel.loc.explain(f"can't launch {self.kernel.name}: {error}")) from None


def prepare(request: Request, settings: Settings, disabled: frozenset[str] = frozenset()) -> Job:
    program = parse(request.ttir)
    kernel = program.kernel
    try:
        _check(request, program, settings.board)
        snapshot = Snapshot(request.arguments, program.pointers, settings.board.ram_size)
    except Error as error:
        raise Error(kernel.loc.explain(f"can't launch {kernel.name}: {error}")) from None
    overlapping, identical = snapshot.aliases()
    options = Options(
        overlapping=overlapping,
        identical=identical,
        fp_fusion=request.fp_fusion,
        concurrent=settings.harts > 1,
        disabled=disabled,
    )
    options, binary = compile_for_launch(
        program, options, settings.target, settings.tools, snapshot.arguments, request.grid
    )
    return Job(program, request.grid, snapshot, options, binary)


def _check(request: Request, program: Program, board: Board) -> None:
    if not all(0 <= length <= MOST_ON_AN_AXIS for length in request.grid):
        raise Error(f"its grid is {request.grid}, but each axis must be from 0 to {MOST_ON_AN_AXIS:,}")
    if math.prod(request.grid) > MOST_PROGRAMS:
        raise Error(f"its grid is {request.grid}, but the most programs in one launch is {MOST_PROGRAMS:,}")
    if len(request.arguments) != len(program.kernel.params):
        raise Error(f"it takes {len(program.kernel.params)} arguments, but was given {len(request.arguments)}")
    _check_paging(program, board)


def _check_paging(program: Program, board: Board) -> None:
    if program.pointers.makes_pointers and not (board.paging and board.sv48):
        has = "only Sv39" if board.paging else "none"
        raise Error(
            f"it makes pointers from numbers, which needs paging with Sv48, and the board {board.name} has {has}"
        )
