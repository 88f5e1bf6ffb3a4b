"""A model as the tables of templates/whole/steps.h.j2, its constants and its kernels' code.

Each array lies at one address for the whole run. An input or an output lies in the caller's memory. An array that no
launch writes lies among the constants. The rest share the workspace.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tritonrv.artifacts.whole.model import Model
from tritonrv.artifacts.whole.recording import LaunchStep
from tritonrv.artifacts.whole.replay import Allocation
from tritonrv.compiler.analysis.arena import Lifetime, aligned, place
from tritonrv.compiler.ir.interpreter import Array
from tritonrv.image.binary import Binary
from tritonrv.runtime.memory.layout import scalar_bits
from tritonrv.runtime.request import Argument

# The bases that an offset can be from. That of NUMBER is 0, and each parameter has its own, from PARAMETERS on.
NUMBER, CONSTANTS, WORKSPACE, PARAMETERS = range(4)
_ASSUMED_ALIGNMENT = 16  # Triton specialises a kernel on it


class Relative(NamedTuple):
    """An address, or a scalar, as an offset from a base that is known only at run time. It is `struct place` in C."""

    base: int
    offset: int


class Fill(NamedTuple):
    """A copy that the program makes. If the source is a NUMBER, it writes zeros."""

    to: Relative
    source: Relative
    size: int


class Tables:
    def __init__(self, model: Model, inputs: Sequence[Allocation], prefix: str, report: str = "") -> None:
        """Each kernel's symbol starts with `prefix`. Its prints and asserts call `report`, or else SYMBOL_report."""
        self.model, self.inputs = model, inputs
        self.parameters = list(dict.fromkeys([*inputs, *model.outputs]))
        self.constants = bytearray()
        self._constant_offsets: dict[bytes, int] = {}
        self._addresses = {each: Relative(PARAMETERS + index, 0) for index, each in enumerate(self.parameters)}
        others = [each for each in model.allocations.all if each not in self._addresses]
        self._addresses |= {each: self.constant(each.given, each.start) for each in others if not each.dtype}

        numbers: dict[str, int] = {}  # each distinct kernel's position in `kernels`, by its LLVM IR
        self.kernels: list[Binary] = []
        for step in model.steps:
            llvm_ir, number = step.job.binary.compiled.llvm_ir, len(self.kernels)
            if llvm_ir not in numbers:
                numbers[llvm_ir] = number
                self.kernels.append(_renamed(step.job.binary, f"{prefix}_kernel{number}", report))

        self.workspace_bytes, self.unshared_bytes = self._plan_workspace([each for each in others if each.dtype])

        steps = [self._step(step, numbers[step.job.binary.compiled.llvm_ir]) for step in model.steps]
        self.values: dict[str, object] = {
            "kernels": list(zip(_distinct([kernel.name for kernel in self.kernels]), self.kernels, strict=True)),
            "steps": steps,
            "most_arguments": max(len(step.job.snapshot.arguments) for step in model.steps),
            "target": model.recording.built_for,
        }

    def _plan_workspace(self, temporaries: list[Allocation]) -> tuple[int, int]:
        """Place the temporaries after the kernels' scratch. Return the workspace's size, and its size without reuse."""
        model = self.model
        # A tensor that replaces some state is copied over it when the last launch is done, so it must live until then.
        successors = {model.allocations.at(each.successor.address) for each in model.state if each.successor}
        lifetimes = []
        for array in temporaries:
            last_step = model.steps[-1] if array in successors else array.steps[-1]
            lifetimes.append(Lifetime(array.size + _skew(array.start), array.steps[0].number, last_step.number))
        offsets, shared_bytes = place(lifetimes)
        scratch_bytes = aligned(max(kernel.compiled.scratch_bytes for kernel in self.kernels))
        for array, offset in zip(temporaries, offsets, strict=True):
            self._addresses[array] = Relative(WORKSPACE, scratch_bytes + offset + _skew(array.start))
        unshared_bytes = sum(aligned(lifetime.size) for lifetime in lifetimes)
        return scratch_bytes + shared_bytes, scratch_bytes + unshared_bytes

    def constant(self, data: Array, start: int = 0) -> Relative:
        """Add data to the constants, aligned as the host address `start` is. Equal data is stored once."""
        key = bytes([_skew(start)]) + hashlib.sha256(data.data).digest()
        if key not in self._constant_offsets:
            offset = aligned(len(self.constants)) + _skew(start)
            self.constants += bytes(offset - len(self.constants))
            self.constants += data.data
            self._constant_offsets[key] = offset
        return Relative(CONSTANTS, self._constant_offsets[key])

    def first_contents(self, array: Allocation) -> Fill:
        """Return the copy that gives an array the contents which it had before its first launch."""
        source = self.constant(array.given) if array.given.any() else Relative(NUMBER, 0)
        return Fill(self._addresses[array], source, array.size)

    def address_of(self, host_address: int) -> Relative:
        """Return where the byte at this address of the host lies in the program."""
        allocation = self.model.allocations.at(host_address)
        base, offset = self._addresses[allocation]
        return Relative(base, offset + host_address - allocation.start)

    @property
    def summary(self) -> str:
        return (
            f"{len(self.model.steps):,} launches of {len(self.kernels):,} kernels, "
            f"{len(self.constants):,} bytes of constants, "
            f"{self.workspace_bytes:,} of workspace ({self.unshared_bytes:,} without reuse)"
        )

    def _step(self, step: LaunchStep, kernel: int) -> dict[str, object]:
        used = dict.fromkeys(self.model.allocations.at(block.start) for block in step.job.snapshot.blocks if block.size)
        fills = [
            self.first_contents(each)
            for each in used
            if each.steps[0] is step and each.needs_given and each.dtype and each not in self.inputs
        ]
        arguments = [self._argument(argument, step) for argument in step.job.snapshot.arguments]
        return {"kernel": kernel, "grid": step.job.grid, "arguments": arguments, "fills": fills}

    def _argument(self, argument: Argument, step: LaunchStep) -> Relative:
        if argument.extent is None:
            return Relative(NUMBER, scalar_bits(argument))
        buffers = (buffer for block in step.job.snapshot.blocks for buffer in block.buffers)
        extent = next(buffer.extent for buffer in buffers if buffer.argument is argument)
        if not extent.size:
            return Relative(NUMBER, 0)
        allocation = self.model.allocations.at(extent.start)
        base, offset = self._addresses[allocation]
        return Relative(base, (offset + int(argument.value) - allocation.start) % 2**64)


def _skew(address: int) -> int:
    """Return how far an address is past the alignment that Triton looks for. An array keeps this when it moves."""
    return address % _ASSUMED_ALIGNMENT


def _renamed(binary: Binary, symbol: str, report: str) -> Binary:
    """Give a kernel another symbol. Changing two names in its text is much quicker than compiling it again."""
    names = {binary.symbol: symbol, "tritonrv_report": report or f"{symbol}_report"}
    mention = f'@"?({"|".join(names)})\\b"?'  # LLVM IR writes a symbol as @name or @"name"
    text = re.sub(mention, lambda found: f"@{names[found[1]]}", binary.compiled.llvm_ir)
    return Binary(binary.name, symbol, replace(binary.compiled, llvm_ir=text), binary.target, binary.tools)


def _distinct(names: list[str]) -> list[str]:
    """Make the names differ. The second use of NAME becomes NAME.2, and so on."""
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [name if count == 1 else f"{name}.{count}" for name, count in zip(names, counts, strict=True)]
