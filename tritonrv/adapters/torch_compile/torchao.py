"""Gives the linear layers that torchao has quantised to the kernels that `models.compile` uses for them.

Inductor's own kernel for an embedding converts only the rows that it looks up, so that is left to it.
"""

import operator
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import SubclassGetAttrAOTInput

from tritonrv.models.operators.quantised.packing import PackingLinear
from tritonrv.models.weights.torchao import parts_of_product

aten = torch.ops.aten


def use_quantised_kernels(module: Any) -> None:
    """Changes a graph of ATen ops in place."""
    graph = module.graph
    placeholders = graph.find_nodes(op="placeholder")
    of_subclasses = {node for node in placeholders if isinstance(node.meta.get("desc"), SubclassGetAttrAOTInput)}
    if not of_subclasses:
        return
    for node in list(graph.nodes):
        if _is_linear(node) and (parts := parts_of_product(node, of_subclasses)):
            *bias, x, _ = node.args
            dtype = torch.float32 if node.target is aten._int_mm.default else node.meta["val"].dtype
            op, key = PackingLinear(dtype, has_bias=bool(bias)).as_op()
            with graph.inserting_before(node):
                results = graph.call_function(op, ([x, *bias, *filter(None, parts)], key))
            result = node.meta["val"].to(dtype).contiguous()
            results.meta = node.meta | {"val": [result]}
            node.target, node.args, node.meta["val"] = operator.getitem, (results, 0), result
    graph.eliminate_dead_code()
    module.recompile()


def _is_linear(node: Any) -> bool:
    if node.target is aten.addmm.default:
        return not node.kwargs and node.args[0].meta["val"].shape == node.meta["val"].shape[1:]
    return node.target in (aten.mm.default, aten.bmm.default, aten._int_mm.default)
