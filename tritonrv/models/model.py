"""A compiled model. Called from Python, it makes the launches of its C function, with the same code and memory plan."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from tritonrv import forks
from tritonrv.artifacts.graph.formulas import Formula, Size, evaluate
from tritonrv.artifacts.graph.graph import Address, Buffer
from tritonrv.artifacts.graph.library import Library, build_library
from tritonrv.artifacts.graph.plan import Plan
from tritonrv.compiler.ir.interpreter import Array as Bytes
from tritonrv.errors import Error, KernelFault
from tritonrv.image.atomic import write_files
from tritonrv.models.devices import find_device
from tritonrv.models.memory import Memory, check_fit
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.program.interface import Array, Fixed, Interface, Leaf
from tritonrv.models.steps import ModelStep
from tritonrv.runtime.device import Device
from tritonrv.runtime.job import InModel, Job
from tritonrv.runtime.launch import Layer
from tritonrv.runtime.memory.snapshot import Snapshot
from tritonrv.runtime.request import Argument, Extent


class Model:
    def __init__(self, plan: Plan, interface: Interface, arrays: Mapping[Array, Buffer], updated: list[Array]) -> None:
        self._plan, self._interface, self._arrays, self._updated = plan, interface, arrays, updated
        self._lock = forks.Lock()
        self._memory = Memory(plan)
        self.reset()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Run the model on the open device. If that fails, the state is as it was before."""
        values, sizes = self._interface.flatten(arguments, keywords)
        device = find_device()
        self._check_device(device)
        given = {
            leaf: value for leaf, value in zip(self._interface.inputs, values, strict=True) if isinstance(leaf, Array)
        }
        with self._lock, torch.no_grad():
            for array, value in given.items():
                self._tensor(array, sizes).copy_(value)
            self._run(device, sizes)
            for array in self._updated:
                given[array].copy_(self._tensor(array, sizes))
            results = [self._result(leaf, sizes) for leaf in self._interface.outputs]
        return self._interface.output_tree.unflatten(results)

    def reset(self) -> None:
        """Give the state the contents that it had when the model was compiled."""
        with self._lock:
            for buffer, contents in self._plan.graph.state.items():
                self._memory.of(buffer)[:] = contents

    def save(self, folder: str | PathLike[str], name: str = "model") -> None:
        """Write libNAME.a, NAME.h and NAME.cmake, and NAME.c to read."""
        write_files({Path(folder) / file: data for file, data in self.library(name).files.items()})

    def library(self, name: str) -> Library:
        library = build_library(self._plan, name)
        check_fit(library.needs, self._plan.graph.board)
        return library

    def _check_device(self, device: Device) -> None:
        graph, target, harts = self._plan.graph, device.target, device.settings.harts
        own = graph.target
        if (own.name, own.isa, own.vlen, graph.board.harts) != (target.name, target.isa, target.vlen, harts):
            raise Error(
                f"the model was compiled for {own.name} ({own.isa}) on {graph.board.harts} hart(s), but the device has "
                f"{target.name} ({target.isa}) on {harts}. Call it inside the same `tritonrv.device(...)`."
            )

    def _run(self, device: Device, sizes: Mapping[Size, int]) -> None:
        old_state = {buffer: self._memory.of(buffer).copy() for buffer in self._plan.graph.state}
        cache_lines: dict[int, Bytes] = {}
        try:
            for step in self._plan.graph.steps:
                assert isinstance(step, ModelStep)
                self._launch(device, step, sizes, cache_lines)
        except BaseException:
            for buffer, contents in old_state.items():
                self._memory.of(buffer)[:] = contents
            raise

    def _launch(
        self, device: Device, step: ModelStep, sizes: Mapping[Size, int], cache_lines: dict[int, Bytes]
    ) -> None:
        try:
            device.launch_job(partial(self._job, step, sizes, cache_lines))
        except KernelFault as fault:
            raise KernelFault(f"in the layer `{step.layer}` of the model: {fault}") from None

    def _job(self, step: ModelStep, sizes: Mapping[Size, int], cache_lines: dict[int, Bytes]) -> Job:
        def value_of(argument: Address | Formula) -> tuple[int, Extent | None]:
            if not isinstance(argument, Address):
                return evaluate(argument, sizes), None
            memory = self._memory.of(argument.buffer)
            extent = Extent(memory.ctypes.data, len(memory), not argument.buffer.is_constant, memory)
            return extent.start + evaluate(argument.offset, sizes), extent

        pairs = zip(step.parameters, step.arguments, strict=True)
        arguments = [Argument(each.name, each.dtype, each.signed, *value_of(argument)) for each, argument in pairs]
        snapshot = Snapshot(arguments, step.program.pointers, self._plan.graph.board.ram_size)
        x, y, z = (evaluate(length, sizes) for length in step.grid)
        layer = Layer(step.layer, evaluate(step.multiply_adds, sizes), evaluate(step.tensor_bytes, sizes))
        return Job(step.program, (x, y, z), snapshot, step.options, step.binary, InModel(layer, cache_lines))

    def _tensor(self, array: Array, sizes: Mapping[Size, int]) -> Tensor:
        """A view of the memory that stands for one of the caller's arrays."""
        layout = torch.empty(array.lengths(sizes), dtype=array.dtype, device="meta", memory_format=array.memory_format)
        if not layout.numel():
            return torch.empty_like(layout, device="cpu")
        elements = torch.from_numpy(self._memory.of(self._arrays[array])).view(array.dtype)
        return elements.as_strided(layout.shape, layout.stride())

    def _result(self, leaf: Leaf, sizes: Mapping[Size, int]) -> object:
        if isinstance(leaf, Array):
            return self._tensor(leaf, sizes).clone()
        return leaf.value if isinstance(leaf, Fixed) else evaluate(leaf.formula, sizes)
