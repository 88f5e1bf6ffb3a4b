"""Telling a whole-program recording what only Python knows: the script's lines, its arrays' names, a model's calls."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, Unpack

import numpy as np

from tritonrv.adapters.callers import is_script
from tritonrv.adapters.torch_compile.host import host_ops
from tritonrv.adapters.whole.modules import Modules
from tritonrv.artifacts.whole import Call, Label, Member, Model, Recording, assemble
from tritonrv.errors import Error, Location
from tritonrv.plugin.arrays import adapt
from tritonrv.runtime.device import Device
from tritonrv.runtime.job import Job
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.settings import Choices


class ScriptRecording(Recording):
    def __init__(self, **choices: Unpack[Choices]) -> None:
        super().__init__(**choices)
        self._modules = Modules()

    def _launch(self, job: Job, trial: bool) -> Launch:
        self._modules.look_at_callers()
        return super()._launch(job, trial)

    def caller(self) -> Location | None:
        frame: FrameType | None = sys._getframe()
        while frame and not is_script(frame):
            frame = frame.f_back
        return frame and Location(frame.f_code.co_filename, frame.f_lineno or 1)

    def model(self, variables: Mapping[str, object], inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Model:
        """Assemble the recorded launches into one program. `variables` are the script's globals."""
        if left := host_ops(self):
            listed = "".join(f"\n    {op}" for op in left)
            raise Error(f"a whole program has no host, but torch.compile left these to it:{listed}")
        arguments = [argument for step in self.steps for argument in step.job.snapshot.arguments]
        arrays = [(None, argument.extent.owner) for argument in arguments if argument.extent]
        weights = [label for label in _labels(arrays) if label.is_weight]
        members = list(self._members(variables))
        return assemble(self, [*_labels(list(variables.items())), *weights], inputs, outputs, members)

    def _members(self, variables: Mapping[str, object]) -> Iterator[Member]:
        for named in self._modules.tensors(variables):
            if _is_array(named.first) and _is_array(named.tensor):
                yield Member(named.root, named.path, _label(None, named.first), _label(None, named.tensor))


@contextmanager
def note_model_call(device: Device, arguments: Sequence[tuple[str | None, object]]) -> Iterator[list[object]]:
    """Tell a recording that the launches inside the block are one call of a compiled model.

    The caller adds the model's results to the list that this yields. An argument with no name is a weight.
    """
    results: list[object] = []
    if not isinstance(device, Recording):
        yield results
        return
    first = len(device.steps) + 1
    yield results
    numbers = range(first, len(device.steps) + 1)
    argument_labels = _labels(arguments, unnamed_are_weights=True)
    result_labels = _labels([("result", result) for result in results])
    device.calls.append(Call(numbers, argument_labels, result_labels))


def _labels(values: Sequence[tuple[str | None, Any]], unnamed_are_weights: bool = False) -> list[Label]:
    """Label the arrays among some named values, and skip the rest."""
    return [_label(name, value, unnamed_are_weights and name is None) for name, value in values if _is_array(value)]


def _is_array(value: Any) -> bool:
    """Whether a value is a numpy array or a strided tensor. Classes are told by name, as torch may not be imported."""
    if isinstance(value, np.ndarray):
        return True
    is_tensor = any(kind.__name__ == "TensorBase" for kind in type(value).__mro__)
    return is_tensor and str(value.layout) == "torch.strided"


def _label(name: str | None, array: Any, is_weight: bool = False) -> Label:
    """Describe an array. A torch `Parameter`, or a view of one, always counts as a weight."""
    tensor = adapt(array)
    is_dense = array.flags.c_contiguous if isinstance(array, np.ndarray) else array.is_contiguous()
    layout = f"shape {tuple(tensor.shape)}"
    if not is_dense:
        layout += f", strides {tuple(tensor.stride())}"
    is_parameter = any(type(each).__name__ == "Parameter" for each in (array, getattr(array, "_base", None)))
    dense_bytes = array.nbytes if is_dense else None
    return Label(name, tensor.data_ptr(), layout, is_parameter or is_weight, array, dense_bytes)
