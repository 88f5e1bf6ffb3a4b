"""One configuration of a launch, in a form that any process on any computer can run and check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tritonrv.compiler.ir.interpreter import Array, numpy_type
from tritonrv.compiler.ir.ops import ATOMICS
from tritonrv.errors import Error, KernelFault
from tritonrv.machine.board import PAGE
from tritonrv.runtime.device import Device
from tritonrv.runtime.job import prepare
from tritonrv.runtime.memory.snapshot import Snapshot
from tritonrv.runtime.program import parse
from tritonrv.runtime.reference import reference_for
from tritonrv.runtime.request import Argument, Extent, Request
from tritonrv.runtime.settings import Choices, Settings
from tritonrv.workbench.checking import mismatch

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class Expected:
    name: str
    offset: int  # in the memory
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

    @property
    def cost(self) -> float | None:
        return self.cycles or self.estimated_cycles


class Inputs:
    """The memory of requests that differ only in their constexprs, and what the interpreter makes of the first."""

    def __init__(self, requests: Sequence[Request], settings: Settings) -> None:
        programs = [parse(request.ttir) for request in requests]
        if any(program.pointers.makes_pointers for program in programs):
            raise Error(f"can't tune {programs[0].kernel.name}: it makes pointers from numbers")
        snapshot = Snapshot(requests[0].arguments, programs[0].pointers, settings.board.ram_size)
        self._moves, end = [], 0  # each block's host addresses, and how far it moves
        for block in snapshot.blocks:
            offset = end + PAGE + (block.start - end) % PAGE
            self._moves.append((range(block.start, block.start + block.size + 1), offset - block.start))
            end = offset + block.size
        self.memory = np.zeros(end, np.uint8)
        for (addresses, distance), data in zip(self._moves, snapshot.before, strict=True):
            self.memory[addresses.start + distance :][: len(data)] = data
        first = self.moved(requests[0])
        if not any(op.name in ATOMICS for program in programs for op in program.kernel.body.walk()):
            self._add_noise([first.arguments[index] for index in programs[0].pointers.stored_to], first.arguments)
        request, memory = _placed(first, self.memory)
        job = prepare(request, settings)
        reference = reference_for(job, settings.timeout)
        self.expected = [
            Expected(
                f"`{output.buffer.argument.name}`",
                job.snapshot.blocks[output.block].start + output.offset - memory.ctypes.data,
                output.elements(reference.after),
                output.rtol,
                output.atol,
            )
            for output in reference.outputs
        ]

    def moved(self, request: Request) -> Request:
        def move(argument: Argument) -> Argument:
            if not (argument.extent and argument.extent.start):
                return argument
            start = argument.extent.start
            return _shifted(argument, next(by for addresses, by in reversed(self._moves) if start in addresses), None)

        return replace(request, arguments=tuple(map(move, request.arguments)))

    def _add_noise(self, outputs: Sequence[Argument], arguments: Sequence[Argument]) -> None:
        """An output that already holds the right values, such as zeros, would hide a config that skips some."""
        for output in outputs:
            extent = output.extent
            shared = sum(each.extent is not None and each.extent == extent for each in arguments) > 1
            if extent and output.dtype.is_float and not shared and not extent.size % output.dtype.size:
                elements = self.memory[extent.start : extent.end].view(numpy_type(output.dtype))
                elements[:] = np.random.default_rng(0).uniform(1, 2, len(elements))


def _shifted(argument: Argument, distance: int, owner: object) -> Argument:
    if not (extent := argument.extent) or not extent.start:
        return argument
    moved = Extent(extent.start + distance, extent.size, extent.writable, owner)
    return replace(argument, value=argument.value + distance, extent=moved)


def _placed(request: Request, contents: Array) -> tuple[Request, Array]:
    """The request over a fresh copy of the memory, in which each buffer has its old alignment."""
    room = np.empty(len(contents) + PAGE, np.uint8)
    memory = room[-room.ctypes.data % PAGE :][: len(contents)]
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
                    figures = launch.instructions, launch.cycles, launch.estimated_cycles, launch.scratch_bytes
                    return Outcome(None, grid, *figures)
    except Error as error:
        problem = str(error)
    return Outcome(problem)


def _first_mismatch(memory: Array, expected: Sequence[Expected]) -> str | None:
    for each in expected:
        got = memory[each.offset : each.offset + each.values.nbytes].view(each.values.dtype)
        if problem := mismatch(each.name, got, each.values, each.rtol, each.atol):
            return problem
    return None
