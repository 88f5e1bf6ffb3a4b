"""Running the recorded launches in the interpreter, each from the last one's results, with the host left out.

This gives expected outputs that don't depend on the compiler. It also shows where each byte that a launch reads came
from: an earlier launch, the script's own data, or a change that the host made between launches.
"""

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tritonrv.artifacts.whole.recording import LaunchStep
from tritonrv.compiler.ir import interpreter
from tritonrv.compiler.ir.interpreter import Array
from tritonrv.compiler.ir.interpreter.faults import ProgramPosition
from tritonrv.compiler.ir.types import DType
from tritonrv.errors import Error
from tritonrv.runtime.memory.snapshot import Block
from tritonrv.runtime.reference import interpret
from tritonrv.runtime.request import Argument

# The origins that a byte's value can have. Each but the first is a bit, so that those of many bytes can be merged.
WRITTEN = 0  # an earlier launch stored it
GIVEN = 1  # it was there before the first launch
LATE = 2  # the host made it after the first launch, but before any launch was given it
CHANGED = 4  # the host changed it after a launch had been given it
UNSEEN = 8  # no launch has been given it yet
_JUST_WRITTEN = 16  # the running launch stored it, so it tells us nothing if that launch reads it back

ADVICE = "A whole program has no host. Do that work in a kernel, or before the first launch."


@dataclass(eq=False)
class Allocation:
    """A stretch of the host's memory that launches were given, and its history.

    Its given contents are what the host had put there when a launch first saw it.
    """

    start: int
    size: int
    argument: Argument  # the first argument that pointed into it, or the last that was stored through
    steps: list[LaunchStep] = field(default_factory=list)  # the launches that were given it
    dtype: DType | None = None  # the type of its last store, or None if no launch stores to it
    given_is_read: bool = False  # whether a launch read its given contents
    # Whether the program must set it to its given contents. That is so if they were read, and also if new inputs might
    # lead a launch to a byte of them that it didn't read this time.
    needs_given: bool = False
    late_read: LaunchStep | None = None  # the first launch to read a LATE byte of it
    changed_after: LaunchStep | None = None  # the launch after which the host last changed it
    last_read: int = 0  # the number of the last launch that read what an earlier one wrote
    unread: list[LaunchStep] = field(default_factory=list)  # the launches whose stores no later one has read
    lost: LaunchStep | None = None  # the first launch whose stores were overwritten unread

    def __post_init__(self) -> None:
        self.origins = np.full(self.size, UNSEEN, np.uint8)
        self.given = np.zeros(self.size, np.uint8)
        self.data = np.zeros(self.size, np.uint8)  # its contents in the replay
        self.on_host = np.zeros(self.size, np.uint8)  # its contents on the host, after the last launch that had it

    @property
    def has_unwritten_bytes(self) -> bool:
        return bool((self.origins != WRITTEN).any())

    def part(self, start: int, size: int) -> slice:
        return slice(start - self.start, start - self.start + size)

    def start_launch(self, block: Block, before: Array, late: bool) -> Array:
        """Take note of the host's bytes at the start of a launch. Return the bytes that the replay starts from."""
        part = self.part(block.start, block.size)
        unseen = self.origins[part] == UNSEEN
        changed = (before != self.on_host[part]) & ~unseen
        if changed.any():
            self.origins[part][changed] = CHANGED
            self.changed_after = self.steps[-1]
        for array in (self.given, self.data):
            np.copyto(array[part], before, where=unseen)
        self.origins[part][unseen] = LATE if late else GIVEN
        return self.data[part]

    def finish_launch(self, step: LaunchStep) -> None:
        """Bring the history up to date, once a launch has been replayed."""
        self.steps.append(step)
        stored = self.origins == _JUST_WRITTEN
        self.origins[stored] = WRITTEN
        if self.last_read == step.number:
            self.unread = []
            self.needs_given |= self.has_unwritten_bytes
        elif self.unread and stored.all():
            self.lost = self.lost or self.unread[0]
            self.unread = []
        if stored.any():
            self.unread.append(step)
        self.needs_given |= self.given_is_read

    def refuse_change(self, step: LaunchStep, name: str, index: int) -> Error:
        """Return the error for a launch that depends on an element which the host changed."""
        what = (
            f"the host changed `{name}`[{index}] between {self.changed_after} "
            f"and launch {step.number} ({step.job.kernel.name})"
        )
        return Error(step.loc.explain(what, ADVICE))


class Allocations:
    """All the memory that launches were given. Blocks that overlap, in any launches, form one allocation."""

    def __init__(self, steps: Sequence[LaunchStep]) -> None:
        blocks = [block for step in steps for block in step.job.snapshot.blocks if block.size]
        spans: list[list[int]] = []
        for block in sorted(blocks, key=lambda block: block.start):
            if spans and block.start < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], block.start + block.size)
            else:
                spans.append([block.start, block.start + block.size])
        self._starts = [start for start, _ in spans]
        self._found: dict[int, Allocation] = {}  # in the order of their first use
        for block in blocks:
            index = bisect.bisect_right(self._starts, block.start) - 1
            if index not in self._found:
                start, end = spans[index]
                self._found[index] = Allocation(start, end - start, block.buffers[0].argument)
        self.all = list(self._found.values())

    def find(self, address: int) -> Allocation | None:
        found = self._found.get(bisect.bisect_right(self._starts, address) - 1)
        return found if found and address < found.start + found.size else None

    def at(self, address: int) -> Allocation:
        found = self.find(address)
        assert found, "every block is in an allocation"
        return found


class _WatchedMemory(interpreter.Memory):
    """The interpreter's memory for one launch. It records the origins of the bytes that the launch accesses."""

    def __init__(self, buffers: Iterable[interpreter.Buffer], allocations: Allocations, step: LaunchStep) -> None:
        super().__init__(buffers)
        self.allocations, self.step = allocations, step

    def locate(
        self, lanes: Array, dtype: DType, site: ProgramPosition, access: str
    ) -> list[tuple[interpreter.Buffer, Array | slice]]:
        found = super().locate(lanes, dtype, site, access)
        for buffer, chosen in found:
            allocation, addresses = self.allocations.at(buffer.address), lanes["address"][chosen]
            # A buffer over the origins picks out the same bytes as the access does in the data.
            shadow = interpreter.Buffer(buffer.name, allocation.start, allocation.origins)
            origins, index = shadow.elements(addresses, dtype.size)
            if access == "store":
                origins[index] = _in_each_byte(_JUST_WRITTEN, dtype)
            else:
                self._note_load(allocation, buffer.name, addresses, origins[index], dtype)
        return found

    def _note_load(
        self, allocation: Allocation, parameter: str, addresses: Array, origins: Array, dtype: DType
    ) -> None:
        """Record a load, or raise if it reads what the host changed. `origins` has those of each element's bytes."""
        merged = int(np.bitwise_or.reduce(origins))
        changed = _in_each_byte(CHANGED, dtype)
        if merged & changed:
            address = int(addresses[(origins & changed).argmax()])
            position = [param.name for param in self.step.job.kernel.params].index(parameter)
            argument = self.step.job.snapshot.arguments[position]
            element = (address - int(argument.value)) // dtype.size
            raise allocation.refuse_change(self.step, argument.name, element)
        if merged & _in_each_byte(GIVEN | LATE, dtype):
            allocation.given_is_read = True
        if merged & _in_each_byte(LATE, dtype):
            allocation.late_read = allocation.late_read or self.step
        if (origins == WRITTEN).any():
            allocation.last_read = self.step.number


def _in_each_byte(bits: int, dtype: DType) -> int:
    """Return an integer as wide as the type, with these bits in every byte."""
    return int.from_bytes(bytes([bits] * dtype.size), "little")


def replay(steps: Sequence[LaunchStep], seconds: float) -> Allocations:
    """Replay the launches, and return their memory's history. Raise if one reads what the host changed between them."""
    allocations = Allocations(steps)
    for step in steps:
        _replay_step(step, allocations, seconds)
    return allocations


def _replay_step(step: LaunchStep, allocations: Allocations, seconds: float) -> None:
    snapshot = step.job.snapshot
    used = {index: allocations.at(block.start) for index, block in enumerate(snapshot.blocks) if block.size}
    before = list(snapshot.before)
    for index, allocation in used.items():
        before[index] = allocation.start_launch(snapshot.blocks[index], before[index], step.late[index])
    after, written = interpret(
        step.job, seconds, before, make_memory=lambda views: _WatchedMemory(views, allocations, step)
    )
    for index, allocation in used.items():
        part = allocation.part(snapshot.blocks[index].start, snapshot.blocks[index].size)
        allocation.data[part], allocation.on_host[part] = after[index], step.after[index]
    for index, buffer, dtype in written:
        used[index].argument, used[index].dtype = buffer.argument, dtype
    for allocation in dict.fromkeys(used.values()):
        allocation.finish_launch(step)
