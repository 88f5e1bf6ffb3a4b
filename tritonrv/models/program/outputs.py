"""The end of a model's graph, which returns its outputs and updates its state."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.export.graph_signature import InputKind, OutputKind

from tritonrv.models.operators.copying import dense
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.origins import origin_of
from tritonrv.models.program.in_place import try_in_place
from tritonrv.models.program.interface import Array, Leaf, leaf_of, result_names
from tritonrv.models.program.sizes import Sizes

aten = torch.ops.aten


def changed_placeholders(inputs: Mapping[Any, Any], outputs: Sequence[Any]) -> list[Any]:
    """Both have the specs of an exported program's signature. An input and a buffer may have the same name."""
    given = {node.name: node for node, spec in inputs.items() if spec.kind == InputKind.USER_INPUT}
    stored = {spec.target: node for node, spec in inputs.items() if spec.kind != InputKind.USER_INPUT}
    changes = [spec for spec in outputs if spec.kind != OutputKind.USER_OUTPUT]
    return [(given if spec.kind == OutputKind.USER_INPUT_MUTATION else stored)[spec.target] for spec in changes]


def finish_graph(graph: Any, specs: Sequence[Any], placeholders: Sequence[Any], sizes: Sizes) -> list[Leaf]:
    """Make the graph return each tensor flat, in the caller's order. Return the outputs.

    An exported graph also returns the new value of whatever the model changes. Those go to `placeholders`. One
    that is written in place is returned after the outputs, so that Inductor neither drops it nor reuses its memory.
    """
    (end,) = graph.find_nodes(op="output")
    results = list(zip(end.args[0], specs, strict=True))
    returned = [(node, spec.arg) for node, spec in results if spec.kind == OutputKind.USER_OUTPUT]
    changed = [node for node, spec in results if spec.kind != OutputKind.USER_OUTPUT]

    def append(function: Any, origin: Any, *arguments: Any) -> Any:
        with graph.inserting_before(end):
            new = graph.call_function(function, arguments)
        new.meta = origin_of(origin)
        return new

    outputs, flat = [], []
    for name, (node, argument) in zip(result_names(len(returned)), returned, strict=True):
        outputs.append(leaf := leaf_of(name, node, argument, sizes))
        if isinstance(leaf, Array):
            flat.append(append(_flat_copy, node, node, leaf.is_channels_last))
    updates = dict(zip(placeholders, changed, strict=True))
    in_place = [
        updates.pop(placeholder) for placeholder in placeholders if try_in_place(updates[placeholder], placeholder)
    ]
    # All are copied first, so that no update changes a value that is still needed. Inductor drops needless copies.
    copies = [append(aten.clone.default, node, node) for node in updates.values()]
    for new, placeholder in zip(copies, updates, strict=True):
        append(aten.copy_.default, new, placeholder, new)
    end.args = ((*flat, *in_place),)
    graph.eliminate_dead_code()
    return outputs


def _flat_copy(x: Tensor, is_channels_last: bool) -> Tensor:
    """An image that must change its layout takes our own copy, which transposes more cheaply than Inductor's."""
    if x.dim() == 4 and not is_channels_last and suggest_memory_format(x) == torch.channels_last:
        return dense(x.flatten(2).unsqueeze(1)).flatten()
    in_order = x.permute(0, 2, 3, 1) if is_channels_last else x
    return in_order.clone(memory_format=torch.contiguous_format).flatten()
