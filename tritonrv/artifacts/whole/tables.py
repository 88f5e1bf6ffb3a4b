"""A model as the tables of templates/whole/steps.h.j2, its constants and its kernels' code.

Each array has one home. An input's or an output's is the caller's memory. One that no launch writes lies among the
constants. The rest share the workspace.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from tritonrv.artifacts.whole.model import Model
from tritonrv.artifacts.whole.recording import Step
from tritonrv.artifacts.whole.replay import Allocation
from tritonrv.compiler.analysis.arena import Lifetime, aligned, place
from tritonrv.compiler.ir.interpreter import Array
from tritonrv.image.binary import Binary
from tritonrv.runtime.memory.layout import scalar_bits
from tritonrv.runtime.request import Argument

NUMBER, CONSTANTS, WORKSPACE, PARAMETERS = range(4)  # what an offset is from; each parameter has a base of its own
Place = tuple[int, int]
Fill = tuple[Place, Place, int]  # to, from, bytes
_ASSUMED_ALIGNMENT = 16  # Triton specialises a kernel on it


class Tables:
    def __init__(self, model: Model, inputs: Sequence[Allocation], prefix: str, report: str = "") -> None:
        """Each kernel's symbol starts with `prefix`. Its prints and asserts call `report`, or else SYMBOL_report."""
        self.model, self.inputs = model, inputs
        self.parameters = list(dict.fromkeys([*inputs, *model.outputs]))
        self.constants = bytearray()
        self._stored: dict[bytes, int] = {}
        self._homes = {each: (PARAMETERS + index, 0) for index, each in enumerate(self.parameters)}
        others = [each for each in model.allocations.all if each not in self._homes]
        self._homes |= {each: self.constant(each.given, each.start) for each in others if not each.dtype}

        numbers: dict[str, int] = {}
        self.kernels: list[Binary] = []
        for binary in (step.job.binary for step in model.steps):
            if numbers.setdefault(binary.compiled.llvm_ir, len(numbers)) == len(self.kernels):
                self.kernels.append(_renamed(binary, f"{prefix}_kernel{len(self.kernels)}", report))

        temporaries = [each for each in others if each not in self._homes]
        successors = {model.allocations.at(each.successor.address) for each in model.state if each.successor}
        lasts = {each: model.steps[-1] if each in successors else each.steps[-1] for each in temporaries}
        lifetimes = [Lifetime(e.size + _skew(e.start), e.steps[0].number, lasts[e].number) for e in temporaries]
        offsets, shared_bytes = place(lifetimes)
        scratch_bytes = aligned(max(kernel.compiled.scratch_bytes for kernel in self.kernels))  # it comes first
        for each, offset in zip(temporaries, offsets, strict=True):
            self._homes[each] = WORKSPACE, scratch_bytes + offset + _skew(each.start)
        self.workspace_bytes = scratch_bytes + shared_bytes
        self.unshared_bytes = scratch_bytes + sum(aligned(lifetime.size) for lifetime in lifetimes)

        steps = [self._step(step, numbers[step.job.binary.compiled.llvm_ir]) for step in model.steps]
        self.values: dict[str, object] = {
            "kernels": list(zip(_distinct([kernel.name for kernel in self.kernels]), self.kernels, strict=True)),
            "steps": steps,
            "most_arguments": max(len(step.job.snapshot.arguments) for step in model.steps),
            "target": model.recording.built_for,
        }

    def constant(self, data: Array, start: int = 0) -> Place:
        """Equal data is stored once."""
        key = bytes([_skew(start)]) + hashlib.sha256(data.data).digest()
        if key not in self._stored:
            self.constants += bytes(aligned(len(self.constants)) - len(self.constants) + _skew(start))
            self._stored[key] = len(self.constants)
            self.constants += data.data
        return CONSTANTS, self._stored[key]

    def first_contents(self, array: Allocation) -> Fill:
        return self._homes[array], self.constant(array.given) if array.given.any() else (NUMBER, 0), array.size

    def place_of(self, address: int) -> Place:
        """Where the byte at this address of the host lies in the program."""
        allocation = self.model.allocations.at(address)
        base, offset = self._homes[allocation]
        return base, offset + address - allocation.start

    @property
    def summary(self) -> str:
        return (
            f"{len(self.model.steps):,} launches of {len(self.kernels):,} kernels, "
            f"{len(self.constants):,} bytes of constants, "
            f"{self.workspace_bytes:,} of workspace ({self.unshared_bytes:,} without reuse)"
        )

    def _step(self, step: Step, kernel: int) -> dict[str, object]:
        used = dict.fromkeys(self.model.allocations.at(block.start) for block in step.job.snapshot.blocks if block.size)
        fills = [
            self.first_contents(each)
            for each in used
            if each.steps[0] is step and each.needs_given and each.dtype and each not in self.inputs
        ]
        arguments = [self._argument(argument, step) for argument in step.job.snapshot.arguments]
        return {"kernel": kernel, "grid": step.job.grid, "arguments": arguments, "fills": fills}

    def _argument(self, argument: Argument, step: Step) -> Place:
        if argument.extent is None:
            return NUMBER, scalar_bits(argument)
        buffers = (buffer for block in step.job.snapshot.blocks for buffer in block.buffers)
        extent = next(buffer.extent for buffer in buffers if buffer.argument is argument)
        if not extent.size:
            return NUMBER, 0
        allocation = self.model.allocations.at(extent.start)
        base, offset = self._homes[allocation]
        return base, (offset + int(argument.value) - allocation.start) % 2**64


def _skew(address: int) -> int:
    return address % _ASSUMED_ALIGNMENT


def _renamed(binary: Binary, symbol: str, report: str) -> Binary:
    """Changing two names in the text is much quicker than compiling again with them."""
    names = {binary.symbol: symbol, "tritonrv_report": report or f"{symbol}_report"}
    text = re.sub(f'@"?({"|".join(names)})\\b"?', lambda found: f"@{names[found[1]]}", binary.compiled.llvm_ir)
    return Binary(binary.name, symbol, replace(binary.compiled, llvm_ir=text), binary.target, binary.tools)


def _distinct(names: list[str]) -> list[str]:
    """Further variants of a name are NAME.2 and so on."""
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [name if count == 1 else f"{name}.{count}" for name, count in zip(names, counts, strict=True)]
