"""Turns an exported program into one graph for Inductor, which takes every tensor as an argument."""

from dataclasses import dataclass
from typing import Any

import torch
from torch._export.utils import _detect_fake_mode_from_gm
from torch._subclasses import FakeTensorMode
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from tritonrv.artifacts.graph.formulas import Size
from tritonrv.errors import Error
from tritonrv.machine.target import Target
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.program.constants import Constants
from tritonrv.models.program.interface import Array, Fixed, Interface, leaf_of
from tritonrv.models.program.layers import use_operators
from tritonrv.models.program.outputs import changed_placeholders, finish_graph
from tritonrv.models.program.quantised_layers import use_quantised_operators
from tritonrv.models.program.refusals import refuse_data_dependence, refuse_shared_state
from tritonrv.models.program.rotations import use_rotations
from tritonrv.models.program.shortest import ranges_that_hold
from tritonrv.models.program.sizes import Sizes

aten = torch.ops.aten
_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


@dataclass
class Prepared:
    """`arguments` are the module's, and are fake. The next three lists say what they stand for."""

    interface: Interface
    sizes: Sizes
    module: Any  # It returns the `Array`s among the interface's outputs, and then any state written in place.
    fake_mode: Any
    arguments: list[Any]
    inputs: list[tuple[Tensor, Array]]
    constants: list[tuple[Tensor, Tensor]]  # each with its value
    state: list[tuple[Tensor, Tensor]]  # each with its first value
    updated_inputs: list[Array]


def prepare(program: Any, target: Target) -> Prepared:
    """The program must have been through `simplifying.py`, and is changed in place."""
    module, signature, graph = program.graph_module, program.graph_signature, program.graph
    fake_mode = _detect_fake_mode_from_gm(module) or FakeTensorMode(shape_env=ShapeEnv())
    specs = dict(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    changed = changed_placeholders(specs, signature.output_specs)
    refuse_data_dependence(graph)
    constants, state = _sort_stored_tensors(program, specs, changed)

    given = {node: spec.arg for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT}
    sizes = Sizes(ranges_that_hold(program))
    sources = _declare_sizes(list(given), sizes)
    inputs = {node: leaf_of(node.name, node, argument, sizes) for node, argument in given.items()}
    _take_out_checks(graph, sizes)

    constants.fold()
    use_quantised_operators(graph, constants, target)
    use_operators(graph, constants, target)
    use_rotations(graph)
    outputs = finish_graph(graph, signature.output_specs, changed, sizes)

    # Each tensor gets a new fake, which starts its memory and is laid out as the caller or the constant has it.
    arrays = {node: leaf for node, leaf in inputs.items() if isinstance(leaf, Array)}
    with fake_mode:
        for node, real in (constants.values | state).items():
            node.meta["val"] = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype)
        for node, array in arrays.items():
            node.meta["val"] = torch.empty(node.meta["val"].shape, dtype=array.dtype, memory_format=array.memory_format)
    for node in (node for node, leaf in inputs.items() if isinstance(leaf, Fixed)):
        graph.erase_node(node)
    module.recompile()

    trees = program.call_spec.in_spec, program.call_spec.out_spec
    return Prepared(
        Interface(list(inputs.values()), outputs, *trees, sources, sizes.conditions),
        sizes,
        module,
        fake_mode,
        arguments=[node.meta["val"] for node in graph.find_nodes(op="placeholder")],
        inputs=[(node.meta["val"], array) for node, array in arrays.items()],
        constants=[(node.meta["val"], real) for node, real in constants.values.items()],
        state=[(node.meta["val"], real) for node, real in state.items()],
        updated_inputs=[array for node, array in arrays.items() if node in changed],
    )


def _sort_stored_tensors(
    program: Any, specs: dict[Any, Any], changed: list[Any]
) -> tuple[Constants, dict[Any, Tensor]]:
    """Return the constants, and the first value of each placeholder that is state."""
    stored = {**program.state_dict, **program.constants}
    refuse_shared_state(stored, [specs[node].target for node in changed if specs[node].kind in _STORED])
    constants, state = Constants(program.graph), {}
    for node, spec in specs.items():
        if spec.kind in _STORED and node in changed:
            state[node] = stored[spec.target].detach().contiguous().clone()
        elif spec.kind in _STORED:
            node.replace_all_uses_with(constants.add(stored[spec.target].detach()))
            program.graph.erase_node(node)
        elif spec.kind != InputKind.USER_INPUT:
            raise Error(f"the model takes `{node.name}`, a {spec.kind.name.lower()}, which can't be compiled")
    return constants, state


def _declare_sizes(inputs: list[Any], sizes: Sizes) -> dict[Size, tuple[int, int | None]]:
    """Return the input and the axis that each size is read from. A plain `Dim` is preferred to a derived one."""
    lengths: list[tuple[Any, int, int | None]] = []
    for position, node in enumerate(inputs):
        value = node.meta.get("val")
        by_axis = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
        lengths += [(length, position, axis) for axis, length in by_axis if isinstance(length, torch.SymInt)]
    sources = {}
    for length, position, axis in sorted(lengths, key=lambda each: not each[0].node.expr.is_Symbol):
        name = inputs[position].name
        meaning = f"`{name}`" if axis is None else f"axis {axis} of `{name}`"
        if size := sizes.declare(
            length, f"{name}_size{'' if axis is None else axis}", meaning, is_length=axis is not None
        ):
            sources[size] = position, axis
    return sources


def _take_out_checks(graph: Any, sizes: Sizes) -> None:
    """The program's checks of its sizes are made once, before the first launch."""
    for node in list(graph.nodes):
        if node.target is aten._assert_scalar.default:
            (holds, _) = node.args
            sizes.require(holds.meta["val"] if isinstance(holds, torch.fx.Node) else holds)
            graph.erase_node(node)
