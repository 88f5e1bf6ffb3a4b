"""One configuration of a launch, in a form that any process on any computer can run and check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter import Array, numpy_type
from tritonrv.errors import Error, KernelFault
from tritonrv.machine.board import PAGE
from tritonrv.plugin.tuning.winners_file import Measure
from tritonrv.runtime.device import Device
from tritonrv.runtime.job import prepare
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.memory.snapshot import Snapshot
from tritonrv.runtime.program import parse
from tritonrv.runtime.reference import reference_for
from tritonrv.runtime.request import Argument, Extent, Request
from tritonrv.runtime.settings import Choices, Settings
from tritonrv.workbench.checking import mismatch

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class Expected:
    """What one output must hold after a trial."""

    name: str
    offset: int  # in the trial's `memory`
    values: Array
    rtol: float
    atol: float


@dataclass(frozen=True)
class Trial:
    request: Request  # its pointers are offsets into `memory`
    grids: Sequence[Grid]  # to try in turn, until one gives the right results
    memory: Array
    expected: Sequence[Expected]
    choices: Choices


@dataclass(frozen=True)
class Outcome:
    error: str | None = None
    grid: Grid | None = None
    instructions: int | None = None
    cycles: int | None = None
    estimated_cycles: float | None = None
    scratch_bytes: int | None = None
    # These three are known only with `caches`.
    l1_fill_bytes: int | None = None
    l2_fill_bytes: int | None = None
    memory_stall_cycles: float | None = None
    assumed_costs: tuple[str, ...] = ()  # the mnemonics in `estimated_cycles` whose cost was never measured

    @property
    def estimated_total_cycles(self) -> float | None:
        return None if self.memory_stall_cycles is None else (self.estimated_cycles or 0) + self.memory_stall_cycles

    @property
    def measure(self) -> Measure:
        """Which of the figures is the cost."""
        if self.cycles:
            return "cycles"
        return "estimated_cycles" if self.memory_stall_cycles is None else "estimated_total_cycles"

    @property
    def cost(self) -> float | None:
        return self.cycles or self.estimated_total_cycles or self.estimated_cycles


class _Move(NamedTuple):
    """How one block of the host's memory maps to the trials' memory."""

    addresses: range  # on the host, including the one just past the block's end
    distance: int  # added to such an address, it gives an offset in the trials' memory


class Inputs:
    """The memory that all trials of a launch start from, and the results that they must give.

    The requests differ only in their constexprs. The interpreter's run of the first one gives the results.
    """

    def __init__(self, requests: Sequence[Request], settings: Settings) -> None:
        programs = [parse(request.ttir) for request in requests]
        if any(program.pointers.makes_pointers for program in programs):
            raise Error(f"can't tune {programs[0].kernel.name}: it makes pointers from numbers")
        snapshot = Snapshot(requests[0].arguments, programs[0].pointers, settings.board.ram_size)
        self.memory, self._moves = _packed(snapshot)
        first = self.moved(requests[0])
        has_atomics = any(program.kernel.body.find(ops.Atomic) for program in programs)
        if not has_atomics:
            outputs = [first.arguments[index] for index in programs[0].pointers.stored_to]
            self._add_noise(outputs, first.arguments)
        self.expected = _interpret(first, self.memory, settings)

    def moved(self, request: Request) -> Request:
        """Return the request with its pointers turned into offsets into `memory`."""

        def move(argument: Argument) -> Argument:
            if not (argument.extent and argument.extent.start):
                return argument
            start = argument.extent.start
            distance = next(each.distance for each in reversed(self._moves) if start in each.addresses)
            return _shifted(argument, distance, owner=None)

        return replace(request, arguments=tuple(map(move, request.arguments)))

    def _add_noise(self, outputs: Sequence[Argument], arguments: Sequence[Argument]) -> None:
        """Fill the float outputs with random numbers.

        An output that already holds the right values, such as zeros, would hide a config that skips some of them.
        """
        for output in outputs:
            extent = output.extent
            if not (extent and output.dtype.is_float):
                continue
            is_shared = sum(argument.extent == extent for argument in arguments) > 1
            holds_whole_elements = extent.size % output.dtype.size == 0
            if holds_whole_elements and not is_shared:
                elements = self.memory[extent.start : extent.end].view(numpy_type(output.dtype))
                elements[:] = np.random.default_rng(0).uniform(1, 2, len(elements))


def _packed(snapshot: Snapshot) -> tuple[Array, list[_Move]]:
    """Copy a snapshot's blocks into one array. Each has a free page before it, and keeps its offset within a page."""
    moves, end = [], 0
    for block in snapshot.blocks:
        offset = end + PAGE + (block.start - end) % PAGE
        moves.append(_Move(range(block.start, block.start + block.size + 1), offset - block.start))
        end = offset + block.size
    memory = np.zeros(end, np.uint8)
    for move, data in zip(moves, snapshot.before, strict=True):
        offset = move.addresses.start + move.distance
        memory[offset : offset + len(data)] = data
    return memory, moves


def _interpret(request: Request, contents: Array, settings: Settings) -> list[Expected]:
    request, memory = _placed(request, contents)
    job = prepare(request, settings)
    reference = reference_for(job, settings.timeout)
    expected = []
    for output in reference.outputs:
        name = f"`{output.buffer.argument.name}`"
        address = job.snapshot.blocks[output.block].start + output.offset
        values = output.elements(reference.after)
        expected.append(Expected(name, address - memory.ctypes.data, values, output.rtol, output.atol))
    return expected


def _shifted(argument: Argument, distance: int, owner: object) -> Argument:
    if not (extent := argument.extent) or not extent.start:
        return argument
    moved = Extent(extent.start + distance, extent.size, extent.writable, owner)
    return replace(argument, value=argument.value + distance, extent=moved)


def _placed(request: Request, contents: Array) -> tuple[Request, Array]:
    """Copy `contents` to the start of a page, so that each buffer has its old alignment.

    Return the request with its offsets turned into addresses in that copy, and the copy.
    """
    room = np.empty(len(contents) + PAGE, np.uint8)
    padding = -room.ctypes.data % PAGE
    memory = room[padding : padding + len(contents)]
    memory[:] = contents
    arguments = tuple(_shifted(argument, memory.ctypes.data, memory) for argument in request.arguments)
    return replace(request, arguments=arguments), memory


def run_trial(trial: Trial) -> Outcome:
    problem = None
    try:
        with Device(**trial.choices | {"profile": True, "check": False}) as device:
            for grid in trial.grids:
                request, memory = _placed(replace(trial.request, grid=grid), trial.memory)
                try:
                    launch = device.launch(request)
                except KernelFault as fault:
                    problem = str(fault)
                    continue
                if not (problem := _first_mismatch(memory, trial.expected)):
                    return _outcome(launch, grid)
    except Error as error:
        problem = str(error)
    return Outcome(problem)


def _outcome(launch: Launch, grid: Grid) -> Outcome:
    return Outcome(
        grid=grid,
        instructions=launch.instructions,
        cycles=launch.cycles,
        estimated_cycles=launch.estimated_cycles,
        scratch_bytes=launch.scratch_bytes,
        l1_fill_bytes=launch.l1_fill_bytes,
        l2_fill_bytes=launch.l2_fill_bytes,
        memory_stall_cycles=launch.memory_stall_cycles,
        assumed_costs=tuple(launch.assumed_costs or ()),
    )


def _first_mismatch(memory: Array, expected: Sequence[Expected]) -> str | None:
    for each in expected:
        got = memory[each.offset : each.offset + each.values.nbytes].view(each.values.dtype)
        if problem := mismatch(each.name, got, each.values, each.rtol, each.atol):
            return problem
    return None
