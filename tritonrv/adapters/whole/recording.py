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
        """`variables` are the script's globals."""
        if left := host_ops(self):
            listed = "".join(f"\n    {op}" for op in left)
            raise Error(f"a whole program has no host, but torch.compile left these to it:{listed}")
        arguments = [(None, a.extent.owner) for step in self.steps for a in step.job.snapshot.arguments if a.extent]
        weights = [label for label in _labels(arguments) if label.is_weight]
        members = [
            Member(each.root, each.path, *labels)
            for each in self._modules.tensors(variables)
            if len(labels := _labels([(None, each.first), (None, each.tensor)])) == 2
        ]
        return assemble(self, [*_labels(list(variables.items())), *weights], inputs, outputs, members)


@contextmanager
def note_model_call(device: Device, arguments: Sequence[tuple[str | None, object]]) -> Iterator[list[object]]:
    """Surround a call of a compiled model, and put its results in the list. An argument with no name is a weight."""
    results: list[object] = []
    if not isinstance(device, Recording):
        yield results
        return
    first = len(device.steps) + 1
    yield results
    named = [("result", result) for result in results]
    device.calls.append(Call(range(first, len(device.steps) + 1), _labels(arguments, True), _labels(named)))


def _labels(values: Sequence[tuple[str | None, Any]], unnamed_are_weights: bool = False) -> list[Label]:
    labels = []
    for name, value in values:
        kinds = [kind.__name__ for kind in type(value).__mro__]
        if isinstance(value, np.ndarray) or ("TensorBase" in kinds and str(value.layout) == "torch.strided"):
            tensor = adapt(value)
            dense = value.flags.c_contiguous if isinstance(value, np.ndarray) else value.is_contiguous()
            layout = f"shape {tuple(tensor.shape)}" + ("" if dense else f", strides {tuple(tensor.stride())}")
            is_parameter = any(type(each).__name__ == "Parameter" for each in (value, getattr(value, "_base", None)))
            is_weight = is_parameter or (unnamed_are_weights and name is None)
            labels.append(Label(name, tensor.data_ptr(), layout, is_weight, value, value.nbytes if dense else None))
    return labels
