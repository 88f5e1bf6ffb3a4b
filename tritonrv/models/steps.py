"""Turns calls of kernels on fake tensors into a graph of launches: compiled code, buffers and formulas."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef

from tritonrv.artifacts.export.names import c_type, parameter_names
from tritonrv.artifacts.graph.formulas import Formula, apply, bounds
from tritonrv.artifacts.graph.graph import Address, Buffer, Graph, Parameter, Step
from tritonrv.compiler.pipeline import Options
from tritonrv.errors import Error
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.models.calls import Call, element_type
from tritonrv.models.inductor.launches import Launches
from tritonrv.models.operators.copying import Copy
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.origins import TOP_LEVEL
from tritonrv.models.program.interface import Array
from tritonrv.models.program.preparing import Prepared
from tritonrv.models.progress import with_progress
from tritonrv.plugin.parameters import Parameter as KernelParameter
from tritonrv.runtime.program import Extreme, Program, compile_for_launch, compile_for_range, parse
from tritonrv.runtime.request import Argument

_MOST_ELEMENTS = 2**31 - 1  # in one tensor, since kernels count them in 32 bits


@dataclass(frozen=True)
class ModelStep(Step):
    """A step, with what a device needs beside it to make the launch and to report on it."""

    program: Program
    options: Options
    parameters: tuple[KernelParameter, ...]
    layer: str
    multiply_adds: Formula
    tensor_bytes: Formula


class GraphBuilder:
    def __init__(self, prepared: Prepared, launches: Launches, target: Target, board: Board, tools: Tools) -> None:
        self.prepared, self.sizes, self.target, self.board, self.tools = prepared, prepared.sizes, target, board, tools
        self.calls = list(launches.calls)
        self._addresses: dict[Any, Address] = {}  # where the memory of each fake tensor starts
        self.arrays: dict[Array, Buffer] = {}  # the caller's
        self.state = {self._new_buffer(fake): _bytes_of(real) for fake, real in prepared.state}
        self._place_constants(prepared.constants + launches.constants)
        self.arrays |= {array: self._new_buffer(fake) for fake, array in prepared.inputs}
        outputs = [leaf for leaf in prepared.interface.outputs if isinstance(leaf, Array)]
        self.arrays |= {array: self._output(fake) for array, fake in zip(outputs, launches.outputs, strict=True)}

    def graph(self) -> Graph:
        """Compile the kernels. Layers that are alike have the same TTIR, and so are compiled once."""
        calls = with_progress(self.calls, f"compiling the kernels of {len(self.calls):,} launches")
        steps: list[Step] = [self._step(call, layer) for call, layer in calls]
        sizes = self.sizes
        return Graph(
            self.target, self.board, self.tools, steps, self._parameters(),
            self.state, takes_state_block=True, sizes=sizes.all, conditions=sizes.conditions,
        )  # fmt: skip

    def _new_buffer(self, fake: Tensor) -> Buffer:
        _, size = bounds(self.sizes.formula(fake.untyped_storage().nbytes()))
        if size > _MOST_ELEMENTS * fake.element_size():
            raise Error(f"the model has a tensor of up to {size:,} bytes, but the most is {_MOST_ELEMENTS:,} elements")
        buffer = Buffer(max(size, 0))
        self._addresses[_memory_of(fake)] = Address(buffer)
        return buffer

    def _place_constants(self, constants: list[tuple[Tensor, Tensor]]) -> None:
        """Views of the same memory share a buffer, which has only the part from the first of them to the last."""
        by_memory: dict[int, list[tuple[Tensor, Tensor]]] = {}
        for fake, real in constants:
            by_memory.setdefault(real.untyped_storage().data_ptr(), []).append((fake, real))
        for views in by_memory.values():
            starts = [real.storage_offset() * real.element_size() for _, real in views]
            ends = [start + fake.untyped_storage().nbytes() for start, (fake, _) in zip(starts, views, strict=True)]
            first = min(starts) // 8 * 8  # so that elements of any type stay aligned
            memory = torch.empty(0, dtype=torch.uint8).set_(views[0][1].untyped_storage()).numpy()[first : max(ends)]
            buffer = Buffer(len(memory), memory, is_constant=True)
            for start, (fake, _) in zip(starts, views, strict=True):
                self._addresses[_memory_of(fake)] = Address(buffer, start - first)

    def _output(self, flat: Tensor) -> Buffer:
        """The launch that computes an output writes it for the caller, if all of its buffer is that output."""
        fills_memory = statically_known_true(flat.untyped_storage().nbytes() == flat.numel() * flat.element_size())
        if fills_memory and _memory_of(flat) not in self._addresses:
            return self._new_buffer(flat)
        with self.prepared.fake_mode:
            source = flat[None, None, None]
            (copy,) = Copy().results(source)
        self.calls += [(call, TOP_LEVEL) for call in Copy().calls(self.target, [copy], source)]
        return self._new_buffer(copy)

    def _parameters(self) -> list[Parameter]:
        inputs, updated = [array for _, array in self.prepared.inputs], self.prepared.updated_inputs
        roles = {each: "inout" if each in updated else "in" if each in inputs else "out" for each in self.arrays}
        names = parameter_names(
            (f"{role}_{array.name}" for array, role in roles.items()), [each.name for each in self.sizes.all]
        )
        parameters = []
        for name, (array, buffer) in zip(names, self.arrays.items(), strict=True):
            dtype, signed = element_type(array.dtype)
            notes = f"{dtype.name}, shape ({array.shape_text})" + (", channels last" if array.is_channels_last else "")
            element = ("const " if roles[array] == "in" else "") + c_type(dtype, signed)
            parameters.append(Parameter(name, buffer, element, buffer.size // dtype.size, notes))
        return parameters

    def _step(self, call: Call, layer: str) -> ModelStep:
        ttir, given = call.specialised()
        parameters = tuple(parameter for parameter, _ in given)
        arguments = tuple(self._argument(value) for _, value in given)
        x, y, z = map(self.sizes.formula, call.grid)
        program, options = parse(ttir), self._options(arguments)
        smallest, largest = (_extreme(arguments, (x, y, z), end) for end in (0, 1))
        if smallest == largest:
            numbers = [
                Argument(each.name, each.dtype, each.signed, number)
                for each, number in zip(parameters, largest.arguments, strict=True)
            ]
            options, binary = compile_for_launch(program, options, self.target, self.tools, numbers, largest.grid)
        else:
            options, binary = compile_for_range(program, options, self.target, self.tools, smallest, largest)
        work = self.sizes.formula(call.multiply_adds), 0 if call.continues else self._bytes_in(given)
        return ModelStep(binary, (x, y, z), arguments, program, options, parameters, layer, *work)

    def _bytes_in(self, given: list[tuple[KernelParameter, Any]]) -> Formula:
        total: Formula = 0
        for tensor in (value for _, value in given if isinstance(value, torch.Tensor)):
            viewed = self.sizes.formula(tensor.numel() * tensor.element_size())
            held = self.sizes.formula(tensor.untyped_storage().nbytes())  # less, if the view is a broadcast
            total = apply("+", total, apply("min", viewed, held))
        return total

    def _argument(self, value: Any) -> Address | Formula:
        if not isinstance(value, torch.Tensor):
            return self.sizes.formula(value)
        if _memory_of(value) not in self._addresses:
            self._new_buffer(value)
        buffer, start = self._addresses[_memory_of(value)]
        return Address(buffer, apply("+", start, self.sizes.formula(value.storage_offset() * value.element_size())))

    def _options(self, arguments: tuple[Address | Formula, ...]) -> Options:
        """Constants are never written, so it does not matter if they overlap."""
        pointers = {
            at: each for at, each in enumerate(arguments) if isinstance(each, Address) and not each.buffer.is_constant
        }

        def groups(key: Any) -> tuple[tuple[int, ...], ...]:
            found = {
                tuple(at for at, other in pointers.items() if key(other) == key(each)) for each in pointers.values()
            }
            return tuple(sorted(group for group in found if len(group) > 1))

        overlapping, identical = groups(lambda address: address.buffer), groups(lambda address: address)
        return Options(overlapping=overlapping, identical=identical, concurrent=self.board.harts > 1)


def _extreme(arguments: tuple[Address | Formula, ...], grid: tuple[Formula, ...], end: int) -> Extreme:
    x, y, z = (bounds(length)[end] for length in grid)
    return Extreme([0 if isinstance(each, Address) else bounds(each)[end] for each in arguments], (x, y, z))


def _memory_of(fake: Tensor) -> Any:
    return StorageWeakRef(fake.untyped_storage())


def _bytes_of(tensor: Tensor) -> Any:
    return np.asarray(tensor.flatten().view(torch.uint8))
