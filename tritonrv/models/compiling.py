"""The steps from an exported program to a model that can be called or saved."""

import warnings
from typing import Any

import torch

from tritonrv.artifacts.graph.plan import Plan
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.models.inductor.launches import launches_of
from tritonrv.models.memory import check_fit
from tritonrv.models.model import Model
from tritonrv.models.program.guards import Guards
from tritonrv.models.program.preparing import prepare
from tritonrv.models.progress import announce
from tritonrv.models.steps import GraphBuilder
from tritonrv.plugin.activation import activate
from tritonrv.runtime.device import Device


def compile_model(program: Any, device: Device, target: Target, board: Board) -> Model:
    """The model is for this target and board, which need not be the device's. Nothing is launched."""
    # torch warns of its own internals, about which the user can do nothing.
    with activate(device), torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        announce("folding and packing the weights")
        guards = Guards(program)
        prepared = prepare(program, target)
        weights = {real.untyped_storage().data_ptr(): real.nbytes for _, real in prepared.constants}
        check_fit({"constants": sum(weights.values())}, board)  # before the long part

        announce("writing the kernels")
        launches = launches_of(prepared.module, prepared.arguments, device, target)
        builder = GraphBuilder(prepared, launches, target, board, device.settings.tools)
        guards.impose_on(prepared.sizes)

        plan = Plan(builder.graph())
        check_fit(plan.needs, board)
        return Model(plan, prepared.interface, builder.arrays, prepared.updated_inputs)
