"""The steps from an exported program to a model that can be called or saved."""

import warnings
from typing import Any

import torch

from tritonrv.artifacts.graph.graph import Graph, Step
from tritonrv.artifacts.graph.plan import Plan
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.models.buffers import Buffers
from tritonrv.models.inductor.launches import launches_of
from tritonrv.models.memory import check_fit
from tritonrv.models.model import Model
from tritonrv.models.origins import Origin, layer_of
from tritonrv.models.program.guards import Guards
from tritonrv.models.program.preparing import Prepared, prepare
from tritonrv.models.program.refusals import refuse_odd_tensors
from tritonrv.models.program.simplifying import simplified
from tritonrv.models.progress import with_progress
from tritonrv.models.steps import compile_step
from tritonrv.models.tracing import fast_tracing
from tritonrv.models.weights.choosing import quantise_layers
from tritonrv.models.weights.precision import Precision
from tritonrv.plugin.activation import activate
from tritonrv.runtime.device import Device
from tritonrv.text import notify

# Inductor warns that it leaves complex numbers to the host. Such an op is then refused, with an error of our own.
_INDUCTORS_HOST_WARNING = "Torchinductor does not support code generation for complex operators"


@fast_tracing()
def compile_model(program: Any, device: Device, target: Target, board: Board, precision: Precision) -> Model:
    """The model is for this target and board, which need not be the device's. Nothing is launched."""
    without_warnings = warnings.catch_warnings(action="ignore", category=FutureWarning)  # of torch's own internals
    with activate(device), torch.no_grad(), torch.autocast("cpu", enabled=False), without_warnings:
        warnings.filterwarnings("ignore", _INDUCTORS_HOST_WARNING)
        notify("folding and packing the weights")
        refuse_odd_tensors(program)
        _warn_of_training(program.graph)
        program = simplified(program)
        quantise_layers(program, precision)
        prepared = prepare(program, target)
        guards = Guards(prepared.fake_mode.shape_env, prepared.sizes)
        check_fit({"constants": _weight_bytes(prepared)}, board)  # before the long part

        notify("writing the kernels")
        launches = launches_of(prepared.module, prepared.arguments, device, target)
        buffers, sizes, tools = Buffers(prepared, launches, target), prepared.sizes, device.settings.tools
        guards.refuse_new_ones()

        calls = launches.calls + [(call, Origin()) for call in buffers.last_calls]
        in_turn = with_progress(calls, f"compiling the kernels of {len(calls):,} launches")
        steps: list[Step] = [compile_step(call, origin, buffers, board, tools) for call, origin in in_turn]

    graph = Graph(
        target, board, tools, steps, buffers.parameters(),
        buffers.state, takes_state_block=True, sizes=sizes.all, conditions=sizes.conditions,
    )  # fmt: skip
    plan = Plan(graph)
    check_fit(plan.needs, board)
    return Model(plan, prepared.interface, buffers.arrays, prepared.updated_inputs)


def _warn_of_training(graph: Any) -> None:
    """A batch norm that is training compiles and matches torch, so nothing else would show the mistake."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default):
        _, _, _, running_mean, _, is_training, *_ = node.args
        if is_training and running_mean is not None:
            notify(f"warning: the batch norm `{layer_of(node)}` is training. Call .eval() before you export.")
            return


def _weight_bytes(prepared: Prepared) -> int:
    """At least this many. Views of one memory may overlap, so only one of them counts."""
    memories = [(real.untyped_storage(), real) for _, real in prepared.constants]
    return sum({memory.data_ptr(): min(real.nbytes, memory.nbytes()) for memory, real in memories}.values())
