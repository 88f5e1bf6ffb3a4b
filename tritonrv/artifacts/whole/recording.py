"""A device that keeps every launch, with the host's memory as it was before and after.

It also keeps each argument alive. No address is then used twice, so an address says which array is meant.
"""

import zlib
from dataclasses import dataclass, field
from typing import Unpack

import numpy as np

from tritonrv import forks
from tritonrv.compiler.ir.interpreter import Array
from tritonrv.errors import Error, Location
from tritonrv.runtime.device import Device
from tritonrv.runtime.job import Job
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.memory.discovery import live_extents
from tritonrv.runtime.memory.snapshot import Block, Contents, host_bytes
from tritonrv.runtime.request import Extent
from tritonrv.runtime.settings import Choices, settings_for_build


@dataclass(frozen=True)
class Step:
    number: int  # from 1
    job: Job  # compiled for the board
    after: Contents
    late: list[bool]  # for each block: whether the host made its contents after the first launch
    loc: Location  # in the script

    def __str__(self) -> str:
        return f"launch {self.number} ({self.job.kernel.name}, at {self.loc})"


@dataclass(frozen=True)
class Label:
    """What the script knows of an array."""

    name: str | None
    address: int
    layout: str  # such as "shape (2, 3)"
    is_weight: bool = False
    owner: object = field(default=None, compare=False, repr=False)
    dense_bytes: int | None = None  # its size, if its elements lie side by side and in order


@dataclass(frozen=True)
class Member:
    """A tensor of a torch module, such as a buffer."""

    root: str  # what the outermost module is called
    path: str  # from there, such as "layers.0.keys"
    first: Label  # when the module first ran
    last: Label  # when the script ended: another array, if the module has assigned to the attribute


@dataclass(frozen=True)
class Call:
    """One call of a compiled model. Any other array that its launches use is its own affair."""

    steps: range  # their numbers
    arguments: list[Label]
    results: list[Label]


class Recording(Device):
    """Launches also run, on a simulator, so that the script can go on."""

    def __init__(self, **choices: Unpack[Choices]) -> None:
        settings, self.built_for, self.board = settings_for_build(choices)
        if self.board.harts > 1:
            raise Error(f"`harts` is {self.board.harts}, but a whole program runs on one hart")
        super().__init__(settings)
        self.steps: list[Step] = []
        self.calls: list[Call] = []
        self._at_start: dict[Extent, int] = {}  # a checksum of each array that was alive at the first launch
        self._latest: dict[tuple[int, int], Array] = {}
        self._recording = forks.Lock()

    def caller(self) -> Location | None:
        """The line of the script that is making a launch."""
        return None

    def _launch(self, job: Job, trial: bool) -> Launch:
        if trial or not job.programs:
            return super()._launch(job, trial)
        if job.program.pointers.makes_pointers:
            what = f"{job.kernel.name} makes pointers from numbers, so it can't be part of a whole program"
            raise Error(job.kernel.loc.explain(what, "The program moves every array. Pass each as an argument."))
        with self._recording:
            if not self.steps:
                self._at_start = {extent: _checksum(extent) for extent in set(live_extents())}
            blocks, before = job.snapshot.blocks, job.snapshot.before
            late = [(block.start, block.size) not in self._latest and self._is_late(block) for block in blocks]
            before[:] = map(self._shared, blocks, before)
            launch = super()._launch(job, trial)
            after = [self._shared(block, host_bytes(block.start, block.size)) for block in blocks]
            built = job.compiled_for(self.built_for)
            self.steps.append(Step(len(self.steps) + 1, built, after, late, self.caller() or job.kernel.loc))
        return launch

    def _is_late(self, block: Block) -> bool:
        return bool(self.steps) and not all(
            any(
                old.start <= buffer.extent.start and buffer.extent.end <= old.end and _checksum(old) == checksum
                for old, checksum in self._at_start.items()
            )
            for buffer in block.buffers
        )

    def _shared(self, block: Block, data: Array) -> Array:
        """A copy of the data, but only one of a weight, however many launches use it."""
        key = block.start, block.size
        if key not in self._latest or not np.array_equal(self._latest[key], data):
            self._latest[key] = data.copy()
        return self._latest[key]


def _checksum(extent: Extent) -> int:
    if hasattr(extent.owner, "nbytes") and callable(size := extent.owner.nbytes) and size() != extent.size:
        return -1  # torch has resized it, and the old memory is gone
    return zlib.crc32(host_bytes(extent.start, extent.size).data)
