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
class LaunchStep:
    """One launch of the script, which becomes one step of the whole program."""

    number: int  # from 1
    job: Job  # compiled for the board
    after: Contents  # the host's memory when the launch had finished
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
    path: str  # the way to it from that module, such as "layers.0.keys"
    first: Label  # the tensor as it was when the module first ran
    last: Label  # and when the script ended; it is another array if the module has assigned to the attribute


@dataclass(frozen=True)
class Call:
    """One call of a compiled model. Any other array that its launches use is internal to the model."""

    steps: range  # the numbers of its launches
    arguments: list[Label]
    results: list[Label]


class Recording(Device):
    """Records launches, and also runs them on a simulator so that the script can go on."""

    def __init__(self, **choices: Unpack[Choices]) -> None:
        settings, self.built_for, self.board = settings_for_build(choices)
        if self.board.harts > 1:
            raise Error(f"`harts` is {self.board.harts}, but a whole program runs on one hart")
        super().__init__(settings)
        self.steps: list[LaunchStep] = []
        self.calls: list[Call] = []
        self._at_start: dict[Extent, int] = {}  # a checksum of each array that was alive at the first launch
        self._latest: dict[tuple[int, int], Array] = {}  # the last copy of each block, by its start and size
        self._recording = forks.Lock()

    def caller(self) -> Location | None:
        """Return the line of the script that is making a launch. Only a subclass can know it."""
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
            before[:] = map(self._shared_copy, blocks, before)
            launch = super()._launch(job, trial)
            after = [self._shared_copy(block, host_bytes(block.start, block.size)) for block in blocks]
            built = job.compiled_for(self.built_for)
            self.steps.append(LaunchStep(len(self.steps) + 1, built, after, late, self.caller() or job.kernel.loc))
        return launch

    def _is_late(self, block: Block) -> bool:
        """Return whether the host has made or changed any of the block's buffers since the first launch."""
        if not self.steps:
            return False
        return not all(self._is_as_at_start(buffer.extent) for buffer in block.buffers)

    def _is_as_at_start(self, extent: Extent) -> bool:
        """Return whether the extent lies in an array that was alive at the first launch, and has not changed since."""
        return any(
            old.start <= extent.start and extent.end <= old.end and _checksum(old) == checksum
            for old, checksum in self._at_start.items()
        )

    def _shared_copy(self, block: Block, data: Array) -> Array:
        """Return a copy of the data. If the block hasn't changed its last copy serves, so a weight is held once."""
        key = block.start, block.size
        if key not in self._latest or not np.array_equal(self._latest[key], data):
            self._latest[key] = data.copy()
        return self._latest[key]


def _checksum(extent: Extent) -> int:
    storage_bytes = getattr(extent.owner, "nbytes", None)  # a method of torch's storages, but a number in numpy
    if callable(storage_bytes) and storage_bytes() != extent.size:
        return -1  # torch has resized it, and the old memory is gone
    return zlib.crc32(host_bytes(extent.start, extent.size).data)
