"""What `compile` and `run` do with a `.pt2` file."""

import copy
from pathlib import Path
from typing import Any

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
from tritonrv.plugin.activation import activate
from tritonrv.runtime.device import Device
from tritonrv.runtime.settings import Choices, settings_for_build
from tritonrv.workbench.checking import as_array, mismatch


def build_model(path: Path, name: str, choices: Choices) -> tuple[Library, Board]:
    """Return the library, and the board that it was built for."""
    settings, target, board = settings_for_build(choices)
    program = exported_program(path)
    with Device(settings) as device:
        return compile_model(program, device, target, board).library(name), board


def run_example(path: Path, device: Device) -> str | None:
    """Run the model on the inputs that it was exported with. Return how its result differs from torch's, if it does."""
    program = exported_program(path)
    if program.example_inputs is None:
        raise Error(f"{path} was saved without example inputs, so there is nothing to run it on")
    model = compile_model(program, device, device.target, device.settings.board)
    arguments, keywords = copy.deepcopy(program.example_inputs)
    with activate(device):
        got = tree_leaves(model(*arguments, **keywords))
    arguments, keywords = program.example_inputs
    with torch.no_grad():
        wanted = tree_leaves(program.module()(*arguments, **keywords))
    return next(filter(None, map(_difference, result_names(len(got)), got, wanted)), None)


def _difference(name: str, got: Any, wanted: Any) -> str | None:
    if isinstance(got, torch.Tensor):
        return mismatch(name, as_array(got.contiguous()), as_array(wanted.contiguous()))
    return None if got == wanted else f"wrong result: {name} is {got}, not {wanted}"
