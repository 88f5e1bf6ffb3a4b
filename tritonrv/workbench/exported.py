"""What `compile` and `run` do with a `.pt2` file."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

from tritonrv.versions import check_torch

check_torch()  # another release may lack what is imported below

import torch
from torch.utils._pytree import tree_leaves

from tritonrv.artifacts.graph.library import Library
from tritonrv.errors import Error
from tritonrv.machine.board import Board
from tritonrv.models.compiling import compile_model
from tritonrv.models.loading import exported_program
from tritonrv.models.program.interface import result_names
from tritonrv.models.reference import rounded_module
from tritonrv.models.weights.choosing import has_torchao_tensors
from tritonrv.models.weights.precision import Precision
from tritonrv.plugin.activation import activate
from tritonrv.runtime.device import Device
from tritonrv.runtime.settings import Choices, settings_for_build
from tritonrv.workbench.checking import as_array, mismatch

# Activations are rounded to int8, so a difference in their last bit can become one of a 127th, in each layer.
_QUANTISED_TOLERANCE = 0.05


class Comparison(NamedTuple):
    fault: str | None  # how the result differs from torch's, if it does
    rounding_error: float | None  # the relative distance that the rounding of weights has moved the result by


def build_model(path: Path, name: str, choices: Choices, precision: Precision) -> tuple[Library, Board]:
    """Return the library, and the board that it was built for."""
    settings, target, board = settings_for_build(choices)
    program = exported_program(path)
    with Device(settings) as device:
        return compile_model(program, device, target, board, precision).library(name), board


def run_example(path: Path, device: Device, precision: Precision) -> Comparison:
    """Run the model on the inputs that it was exported with, and compare its result with torch's."""
    program = exported_program(path)
    if program.example_inputs is None:
        raise Error(f"{path} was saved without example inputs, so there is nothing to run it on")

    def results_of(model: Any) -> list[Any]:
        arguments, keywords = copy.deepcopy(program.example_inputs)
        with torch.no_grad():
            return list(tree_leaves(model(*arguments, **keywords)))

    model = compile_model(program, device, device.target, device.settings.board, precision)
    with activate(device):
        got = results_of(model)
    names = result_names(len(got))
    if not (precision.rounds_weights or has_torchao_tensors(program)):
        return Comparison(next(filter(None, map(_difference, names, got, results_of(program.module()))), None), None)
    fault = next(filter(None, map(_rough_difference, names, got, results_of(rounded_module(program, precision)))), None)
    pairs = zip(got, results_of(program.module()), strict=True)
    return Comparison(fault, max((_distance(ours, exact) for ours, exact in pairs if _is_float(ours)), default=None))


def _difference(name: str, got: Any, wanted: Any) -> str | None:
    if isinstance(got, torch.Tensor):
        return mismatch(name, as_array(got.contiguous()), as_array(wanted.contiguous()))
    return None if got == wanted else f"wrong result: {name} is {got}, not {wanted}"


def _rough_difference(name: str, got: Any, wanted: Any) -> str | None:
    if not _is_float(got) or got.shape != wanted.shape or not torch.equal(got.isfinite(), wanted.isfinite()):
        return _difference(name, got, wanted)
    distance = _distance(got, wanted)
    return None if distance <= _QUANTISED_TOLERANCE else f"wrong result: {name} is {distance:.1%} away"


def _is_float(result: Any) -> bool:
    return isinstance(result, torch.Tensor) and result.is_floating_point()


def _distance(got: Any, wanted: Any) -> float:
    """The distance between the finite elements, relative to the length of the wanted ones."""
    got, wanted = (each.double().nan_to_num(0, 0, 0) for each in (got, wanted))
    return float((got - wanted).norm() / wanted.norm().clamp(min=torch.finfo(torch.float64).tiny))
