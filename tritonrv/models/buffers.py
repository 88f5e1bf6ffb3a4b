"""Gives the memory of each fake tensor a buffer in the graph of launches."""

from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef

from tritonrv.artifacts.export.names import c_type, parameter_names
from tritonrv.artifacts.graph.formulas import apply, bounds
from tritonrv.artifacts.graph.graph import Address, Buffer, Parameter
from tritonrv.errors import Error
from tritonrv.machine.target import Target
from tritonrv.models.calls import Call, element_type
from tritonrv.models.inductor.launches import Launches
from tritonrv.models.operators.copying import Copy
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.program.interface import Array
from tritonrv.models.program.preparing import Prepared

_MOST_ELEMENTS = 2**31 - 1  # in one tensor, since kernels count them in 32 bits


class Buffers:
    def __init__(self, prepared: Prepared, launches: Launches, target: Target) -> None:
        self.prepared, self.sizes, self.target = prepared, prepared.sizes, target
        self._addresses: dict[Any, Address] = {}  # where the memory of each fake tensor starts
        self.last_calls: list[Call] = []  # They copy the outputs that no launch writes for the caller.
        self.state = {self._new_buffer(fake): _bytes_of(real) for fake, real in prepared.state}
        self._place_constants(prepared.constants + launches.constants)
        self.arrays = {array: self._new_buffer(fake) for fake, array in prepared.inputs}  # the caller's
        outputs = [leaf for leaf in prepared.interface.outputs if isinstance(leaf, Array)]
        returned = launches.outputs[: len(outputs)]  # The rest is state that was written in place.
        self.arrays |= {array: self._output(fake) for array, fake in zip(outputs, returned, strict=True)}

    def address_of(self, fake: Tensor) -> Address:
        if _memory_of(fake) not in self._addresses:
            self._new_buffer(fake)
        buffer, start = self._addresses[_memory_of(fake)]
        return Address(buffer, apply("+", start, self.sizes.formula(fake.storage_offset() * fake.element_size())))

    def parameters(self) -> list[Parameter]:
        """The arrays of the C function."""
        inputs, updated = [array for _, array in self.prepared.inputs], self.prepared.updated_inputs
        roles = {each: "inout" if each in updated else "in" if each in inputs else "out" for each in self.arrays}
        wanted_names = [f"{role}_{array.name}" for array, role in roles.items()]
        names = parameter_names(wanted_names, taken=[size.name for size in self.sizes.all])
        parameters = []
        for name, (array, buffer) in zip(names, self.arrays.items(), strict=True):
            dtype, signed = element_type(array.dtype)
            notes = f"{dtype.name}, shape ({array.shape_text})" + (", channels last" if array.is_channels_last else "")
            element = ("const " if roles[array] == "in" else "") + c_type(dtype, signed)
            parameters.append(Parameter(name, buffer, element, buffer.size // dtype.size, notes))
        return parameters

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
        self.last_calls += Copy().calls(self.target, [copy], source)
        return self._new_buffer(copy)


def _memory_of(fake: Tensor) -> Any:
    return StorageWeakRef(fake.untyped_storage())


def _bytes_of(tensor: Tensor) -> Any:
    return np.asarray(tensor.flatten().view(torch.uint8))
