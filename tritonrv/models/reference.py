"""A torch module that computes what a compiled model with quantised weights does, for checking and for perplexity."""

import copy
import warnings
from typing import Any

import torch
from torch.export.graph_signature import OutputKind

from tritonrv.models.program.simplifying import simplified
from tritonrv.models.weights.choosing import quantise_layers
from tritonrv.models.weights.precision import Precision

_STATE = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def rounded_module(program: Any, precision: Precision) -> Any:
    """The module has state of its own, so calling it leaves the program as it was."""
    without_warnings = warnings.catch_warnings(action="ignore", category=FutureWarning)  # of torch's own internals
    with torch.no_grad(), torch.autocast("cpu", enabled=False), without_warnings:
        program = simplified(program)
        quantise_layers(program, precision)
        program.graph_module.recompile()
        module = program.module(check_guards=False)  # torch's guards may take a size of 1 to be impossible
        for spec in program.graph_signature.output_specs:
            if spec.kind in _STATE:
                _copy_attribute(module, spec.target)
    return module


def _copy_attribute(module: Any, path: str) -> None:
    owner_path, _, name = path.rpartition(".")
    owner = module.get_submodule(owner_path)
    setattr(owner, name, copy.deepcopy(getattr(owner, name)))
