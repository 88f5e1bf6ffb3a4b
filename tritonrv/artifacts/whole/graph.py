"""Turns a recorded script into a graph of launches, and that into a library."""

from collections.abc import Sequence

from tritonrv.artifacts.export.library import warn_if_too_large
from tritonrv.artifacts.export.names import c_type
from tritonrv.artifacts.graph.formulas import Formula
from tritonrv.artifacts.graph.graph import Address, Buffer, FinalCopy, Graph, Parameter, Step
from tritonrv.artifacts.graph.library import build_library
from tritonrv.artifacts.graph.plan import Plan
from tritonrv.artifacts.whole.model import Model
from tritonrv.artifacts.whole.recording import LaunchStep
from tritonrv.artifacts.whole.replay import Allocation
from tritonrv.runtime.memory.layout import scalar_bits
from tritonrv.runtime.request import Argument
from tritonrv.text import notify

_ASSUMED_ALIGNMENT = 16  # Triton specialises a kernel on it, so an array keeps its place within that when it moves.


def build_whole_library(model: Model, name: str) -> tuple[dict[str, bytes], str]:
    """Build the library and the files that go with it. Return them by name, with a line on what they hold."""
    for warning in model.lost_state:
        notify(warning)
    library = build_library(Plan(graph_of(model, model.inputs)), name)
    warn_if_too_large(library.name, model.recording.board, library.needs)
    return library.files, library.summary


def graph_of(model: Model, inputs: Sequence[Allocation]) -> Graph:
    """The parameters are `inputs`, and then the model's outputs. Any other array starts as it did in the script."""
    passed = list(dict.fromkeys([*inputs, *model.outputs]))
    buffers = {array: _buffer(array, is_input=array in inputs) for array in model.allocations.all}

    def address_of(host_address: int) -> Address:
        array = model.allocations.at(host_address)
        return Address(buffers[array], host_address - array.start)

    def value_of(argument: Argument, step: LaunchStep) -> Address | Formula:
        if argument.extent is None:
            return scalar_bits(argument)
        reached = (buffer for block in step.job.snapshot.blocks for buffer in block.buffers)
        extent = next(buffer.extent for buffer in reached if buffer.argument is argument)
        if not extent.size:
            return 0
        array = model.allocations.at(extent.start)
        return Address(buffers[array], int(argument.value) - array.start)

    steps = [
        Step(step.job.binary, step.job.grid, tuple(value_of(each, step) for each in step.job.snapshot.arguments))
        for step in model.steps
    ]
    state = [each for each in model.state if each.array in inputs]
    # Where the module put a new tensor in the place of an old one, the old one's memory gets its contents.
    replacements = [
        FinalCopy(address_of(each.label.address), address_of(each.successor.address), each.label.dense_bytes)
        for each in state
        if each.successor and each.label.dense_bytes  # `check_successor` has made sure of the size
    ]
    recording = model.recording
    parameters = [_parameter(model, array, buffers[array]) for array in passed]
    first_state = {buffers[each.array]: each.array.given for each in state}
    settings = recording.built_for, recording.board, recording.settings.tools
    return Graph(*settings, steps, parameters, first_state, final_copies=replacements)


def _buffer(array: Allocation, is_input: bool) -> Buffer:
    is_constant = not (array.dtype or is_input)
    needs_contents = is_constant or (array.needs_given and not is_input)
    return Buffer(array.size, array.given if needs_contents else None, is_constant, array.start % _ASSUMED_ALIGNMENT)


def _parameter(model: Model, array: Allocation, buffer: Buffer) -> Parameter:
    dtype = array.dtype or array.argument.dtype
    count = array.size // dtype.size
    if array not in model.inputs:
        role = "out"
    elif array.dtype or any(each.array is array for each in model.state):
        role = "inout"
    else:
        role = "in"
    notes = [f"{count} of {dtype.name}"]
    if label := model.labels.get(array):
        notes.append(label.layout)
        if skipped := (label.address - array.start) // dtype.size:
            notes.append(f"starting at element {skipped}")
    element = ("const " if role == "in" else "") + c_type(dtype, array.argument.signed)
    return Parameter(f"{role}_{model.names[array]}", buffer, element, count, ", ".join(notes))
