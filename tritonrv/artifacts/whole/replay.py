"""Running the recorded launches in the interpreter, each from the last one's results, with the host left out.

That gives outputs to check against which owe nothing to the compiler. It also shows where each byte that a launch
reads came from: an earlier launch, the script's own data, or the host's meddling in between.
"""

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tritonrv.artifacts.whole.recording import Step
from tritonrv.compiler.ir import interpreter
from tritonrv.compiler.ir.interpreter import Array
from tritonrv.compiler.ir.interpreter.faults import Site
from tritonrv.compiler.ir.types import DType
from tritonrv.errors import Error
from tritonrv.runtime.memory.snapshot import Block
from tritonrv.runtime.reference import interpret
from tritonrv.runtime.request import Argument

# Where a byte's value came from. Each but the first is a bit, so that the origins of many bytes can be merged.
WRITTEN, GIVEN, LATE, CHANGED, UNSEEN = 0, 1, 2, 4, 8
_JUST_WRITTEN = 16  # by the launch that is running, whose reading of its own stores tells nothing
ADVICE = "A whole program has no host. Do that work in a kernel, or before the first launch."


@dataclass(eq=False)
class Allocation:
    """A stretch of the host's memory that launches were given, and its history."""

    start: int
    size: int
    argument: Argument  # the first that pointed into it, or the last that wrote it
    steps: list[Step] = field(default_factory=list)  # those that were given it
    dtype: DType | None = None  # of its last store, if it has had one
    given_is_read: bool = False
    needs_given: bool = False  # also where new inputs might lead a launch to a byte that it didn't read this time
    late_read: Step | None = None  # the first to read what the host made after the first launch
    changed_after: Step | None = None
    last_read: int = 0  # the number of the last step that read what an earlier one wrote
    unread: list[Step] = field(default_factory=list)  # those whose stores no later one has read
    lost: Step | None = None  # the first whose stores were overwritten unread

    def __post_init__(self) -> None:
        self.origins = np.full(self.size, UNSEEN, np.uint8)
        self.given, self.data, self.on_host = (np.zeros(self.size, np.uint8) for _ in range(3))

    def part(self, start: int, size: int) -> slice:
        return slice(start - self.start, start - self.start + size)

    def meet(self, block: Block, before: Array, late: bool) -> Array:
        """Take note of the host's bytes at the start of a launch, and give ours."""
        part = self.part(block.start, block.size)
        unseen = self.origins[part] == UNSEEN
        if (changed := (before != self.on_host[part]) & ~unseen).any():
            self.origins[part][changed], self.changed_after = CHANGED, self.steps[-1]
        for array in (self.given, self.data):
            np.copyto(array[part], before, where=unseen)
        self.origins[part][unseen] = LATE if late else GIVEN
        return self.data[part]

    def refuse_change(self, step: Step, name: str, index: int) -> Error:
        what = (
            f"the host changed `{name}`[{index}] between {self.changed_after} "
            f"and launch {step.number} ({step.job.kernel.name})"
        )
        return Error(step.loc.explain(what, ADVICE))


class Allocations:
    def __init__(self, steps: Sequence[Step]) -> None:
        """Blocks that overlap, in any launches, are one allocation."""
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
            if (index := bisect.bisect_right(self._starts, block.start) - 1) not in self._found:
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


class _Watched(interpreter.Memory):
    """The memory of one launch."""

    def __init__(self, buffers: Iterable[interpreter.Buffer], allocations: Allocations, step: Step) -> None:
        super().__init__(buffers)
        self.allocations, self.step = allocations, step

    def _locate(
        self, lanes: Array, dtype: DType, site: Site, access: str
    ) -> list[tuple[interpreter.Buffer, Array | slice]]:
        found = super()._locate(lanes, dtype, site, access)
        for buffer, chosen in found:
            allocation, addresses = self.allocations.at(buffer.address), lanes["address"][chosen]
            twin = interpreter.Buffer(buffer.name, allocation.start, allocation.origins)
            origins, index = twin.elements(addresses, dtype.size)
            if access == "store":
                origins[index] = _each_byte(_JUST_WRITTEN, dtype)
                continue
            read = origins[index]
            merged = int(np.bitwise_or.reduce(read))
            if merged & _each_byte(CHANGED, dtype):
                address = int(addresses[(read & _each_byte(CHANGED, dtype)).argmax()])
                at = [param.name for param in self.step.job.kernel.params].index(buffer.name)
                argument = self.step.job.snapshot.arguments[at]
                raise allocation.refuse_change(self.step, argument.name, (address - int(argument.value)) // dtype.size)
            allocation.given_is_read |= bool(merged & _each_byte(GIVEN | LATE, dtype))
            if merged & _each_byte(LATE, dtype):
                allocation.late_read = allocation.late_read or self.step
            if (read == WRITTEN).any():
                allocation.last_read = self.step.number
        return found


def _each_byte(bits: int, dtype: DType) -> int:
    return int.from_bytes(bytes([bits] * dtype.size), "little")


def replay(steps: Sequence[Step], seconds: float) -> Allocations:
    """Raise if a launch reads what the host changed after an earlier launch."""
    allocations = Allocations(steps)
    for step in steps:
        _replay_step(step, allocations, seconds)
    return allocations


def _replay_step(step: Step, allocations: Allocations, seconds: float) -> None:
    snapshot = step.job.snapshot
    used = {index: allocations.at(block.start) for index, block in enumerate(snapshot.blocks) if block.size}
    before = list(snapshot.before)
    for index, allocation in used.items():
        before[index] = allocation.meet(snapshot.blocks[index], before[index], step.late[index])
    after, written = interpret(step.job, seconds, before, make_memory=lambda views: _Watched(views, allocations, step))
    for index, allocation in used.items():
        part = allocation.part(snapshot.blocks[index].start, snapshot.blocks[index].size)
        allocation.data[part], allocation.on_host[part] = after[index], step.after[index]
    for index, buffer, dtype in written:
        used[index].argument, used[index].dtype = buffer.argument, dtype
    for allocation in dict.fromkeys(used.values()):
        allocation.steps.append(step)
        stored = allocation.origins == _JUST_WRITTEN
        allocation.origins[stored] = WRITTEN
        if allocation.last_read == step.number:
            allocation.unread = []
            allocation.needs_given |= bool(allocation.origins.any())
        elif allocation.unread and stored.all():
            allocation.lost, allocation.unread = allocation.lost or allocation.unread[0], []
        allocation.unread += [step] * bool(stored.any())
        allocation.needs_given |= allocation.given_is_read
