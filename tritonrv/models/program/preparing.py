"""Turns an exported program into one graph for Inductor, which takes every tensor as an argument."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch._export.utils import _detect_fake_mode_from_gm
from torch._prims_common import suggest_memory_format
from torch._subclasses import FakeTensorMode
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from tritonrv.artifacts.export.names import c_name
from tritonrv.artifacts.graph.formulas import Size
from tritonrv.errors import Error
from tritonrv.machine.target import Target
from tritonrv.models.operators.copying import dense
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.origins import origin_of, refusal
from tritonrv.models.program.constants import Constants
from tritonrv.models.program.interface import Array, Fixed, Interface, Leaf, Number
from tritonrv.models.program.layers import use_operators
from tritonrv.models.program.simplifying import simplified
from tritonrv.models.program.sizes import Sizes

aten = torch.ops.aten
_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


@dataclass
class Prepared:
    """`arguments` are the module's, and are fake. The three lists say which tensors of the model they stand for."""

    interface: Interface
    sizes: Sizes
    module: Any  # It returns the `Array`s among the interface's outputs.
    fake_mode: Any
    arguments: list[Any] = field(default_factory=list)
    inputs: list[tuple[Tensor, Array]] = field(default_factory=list)
    constants: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # each with its value
    state: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # each with its first value
    updated_inputs: list[Array] = field(default_factory=list)


def prepare(program: Any, target: Target) -> Prepared:
    program = simplified(program)
    module, signature, graph = program.graph_module, program.graph_signature, program.graph
    placeholders = list(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    mutated = [spec.target for spec in signature.output_specs if spec.kind != OutputKind.USER_OUTPUT]
    constants, stored = Constants(graph), {**program.state_dict, **program.constants}

    state: dict[Any, Tensor] = {}
    for node, spec in placeholders:
        if spec.kind in _STORED and spec.target in mutated:
            state[node] = stored[spec.target].detach().contiguous().clone()
        elif spec.kind in _STORED:
            node.replace_all_uses_with(constants.add(stored[spec.target].detach()))
            graph.erase_node(node)
        elif spec.kind != InputKind.USER_INPUT:
            raise Error(f"the model takes `{node.name}`, a {spec.kind.name.lower()}, which can't be compiled")
    _refuse_shared_state(stored, mutated)

    given = {node: spec.arg for node, spec in placeholders if spec.kind == InputKind.USER_INPUT}
    sizes = Sizes(program.range_constraints)
    sources = _declare_sizes(given, sizes)
    inputs = {node: _leaf(node.name, node, argument, sizes) for node, argument in given.items()}
    fake_mode = _detect_fake_mode_from_gm(module) or FakeTensorMode(shape_env=ShapeEnv())
    _refuse_data_dependence(graph)
    _take_out_checks(graph, sizes)

    constants.fold()
    use_operators(graph, constants, target)
    by_name = {spec.target or node.name: node for node, spec in placeholders}
    outputs = _finish(graph, signature.output_specs, by_name, sizes)

    trees = program.call_spec.in_spec, program.call_spec.out_spec
    interface = Interface(list(inputs.values()), outputs, *trees, sources, sizes.conditions)
    prepared = Prepared(interface, sizes, module, fake_mode)
    for node in graph.find_nodes(op="placeholder"):
        leaf, real = inputs.get(node), state.get(node, constants.get(node))
        with fake_mode:
            if real is not None:
                node.meta["val"] = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype)
                (prepared.state if node in state else prepared.constants).append((node.meta["val"], real))
            elif isinstance(leaf, Array):
                node.meta["val"] = torch.empty(
                    node.meta["val"].shape, dtype=leaf.dtype, memory_format=leaf.memory_format
                )
                prepared.inputs.append((node.meta["val"], leaf))
                prepared.updated_inputs += [leaf] if node.name in mutated else []
            elif isinstance(leaf, Fixed):
                graph.erase_node(node)
                continue
        prepared.arguments.append(node.meta["val"])
    module.recompile()
    return prepared


def _refuse_shared_state(stored: dict[str, Tensor], mutated: list[str]) -> None:
    """torch.export takes two buffers for separate, even if one is a view of the other."""
    for name in (name for name in mutated if name in stored and stored[name].numel()):
        for other, tensor in stored.items():
            if tensor is not stored[name] and _overlap(stored[name], tensor) and not tensor.is_set_to(stored[name]):
                raise Error(f"the model changes `{name}`, which shares memory with `{other}`. Give each its own.")


def _overlap(first: Tensor, second: Tensor) -> bool:
    def end(tensor: Tensor) -> int:
        last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return int(tensor.data_ptr() + (last + 1) * tensor.element_size())

    return bool(second.numel() and first.data_ptr() < end(second) and second.data_ptr() < end(first))


def _declare_sizes(given: dict[Any, Any], sizes: Sizes) -> dict[Size, tuple[int, int | None]]:
    """Return where each size is read from. A plain `Dim` is preferred to one that is derived from it."""
    lengths: list[tuple[Any, int, int | None, str]] = []
    for position, (node, argument) in enumerate(given.items()):
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor):
            lengths += [(length, position, axis, node.name) for axis, length in enumerate(value.shape)]
        elif not isinstance(argument, ConstantArgument):
            lengths.append((value, position, None, node.name))
    symbolic = [each for each in lengths if isinstance(each[0], torch.SymInt)]
    sources = {}
    for length, position, axis, name in sorted(symbolic, key=lambda each: not each[0].node.expr.is_Symbol):
        in_c, meaning = (
            (f"{name}_size", f"`{name}`") if axis is None else (f"{name}_size{axis}", f"axis {axis} of `{name}`")
        )
        if size := sizes.declare(length, c_name(in_c), meaning):
            sources[size] = position, axis
    return sources


def _leaf(name: str, node: Any, argument: Any, sizes: Sizes) -> Leaf:
    if isinstance(argument, ConstantArgument):
        return Fixed(name, argument.value)
    value = node.meta["val"]
    return Array.of(name, value, sizes) if isinstance(value, torch.Tensor) else Number(name, sizes.formula(value))


def _take_out_checks(graph: Any, sizes: Sizes) -> None:
    """The program's checks of its sizes are made once, before the first launch."""
    for node in list(graph.nodes):
        if node.target is aten._assert_scalar.default:
            (holds, _) = node.args
            sizes.require(holds.meta["val"] if isinstance(holds, torch.fx.Node) else holds)
        if node.target in (aten._assert_scalar.default, aten._assert_tensor_metadata.default):
            graph.erase_node(node)


def _refuse_data_dependence(graph: Any) -> None:
    for node in graph.nodes:
        if node.meta.get("unbacked_bindings"):
            what = f"{node.target} gives a size or a Python number that depends on a tensor's values"
            raise refusal(node, what, "Memory is planned ahead, so keep it in a tensor of a fixed shape, and mask it.")
        if isinstance(node.target, torch._ops.HigherOrderOperator) and "triton" not in node.target.name():
            what = f"there is no kernel for torch's `{node.target.name()}`"
            raise refusal(node, what, "A model makes the same launches in every call. For a branch, use torch.where.")


def _finish(graph: Any, specs: list[Any], by_name: dict[str, Any], sizes: Sizes) -> list[Leaf]:
    """Make the graph return each output flat, in the caller's order, and then update its state. Return the outputs."""
    (end,) = graph.find_nodes(op="output")
    returned = [
        (node, spec) for node, spec in zip(end.args[0], specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT
    ]
    changed = [
        (node, spec) for node, spec in zip(end.args[0], specs, strict=True) if spec.kind != OutputKind.USER_OUTPUT
    ]

    def call_before_end(function: Any, origin: Any, *arguments: Any) -> Any:
        with graph.inserting_before(end):
            new = graph.call_function(function, arguments)
        new.meta = origin_of(origin)
        return new

    outputs, flat = [], []
    for number, (node, spec) in enumerate(returned):
        outputs.append(leaf := _leaf("result" if len(returned) == 1 else f"result{number}", node, spec.arg, sizes))
        if isinstance(leaf, Array):
            flat.append(call_before_end(_flat_copy, node, node, leaf.is_channels_last))
    # All are copied first, so that no update changes a value that is still needed. Inductor drops needless copies.
    new_values = [call_before_end(aten.clone.default, node, node) for node, _ in changed]
    for new, (_, spec) in zip(new_values, changed, strict=True):
        call_before_end(aten.copy_.default, new, by_name[spec.target], new)
    end.args = (tuple(flat),)
    return outputs


def _flat_copy(x: Tensor, is_channels_last: bool) -> Tensor:
    """An image that must change its layout takes our own copy, which transposes more cheaply than Inductor's."""
    if x.dim() == 4 and not is_channels_last and suggest_memory_format(x) == torch.channels_last:
        return dense(x.flatten(2).unsqueeze(1)).flatten()
    in_order = x.permute(0, 2, 3, 1) if is_channels_last else x
    return in_order.clone(memory_format=torch.contiguous_format).flatten()
