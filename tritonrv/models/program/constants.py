"""The constants of a graph, and constant folding. Each constant is a placeholder, so that Inductor never copies one."""

from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from tritonrv.models.operators.operator import Tensor, view_of

# A result that is larger than its operands would cost memory, so it is folded only up to this many elements. A table
# of positions is worth that, and a tensor of one value is not.
_LARGEST_TABLE, _LARGEST_FILLING = 1 << 20, 1 << 12
_FILLINGS = ("full", "zeros", "ones", "empty")


class Constants:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.values: dict[Any, Tensor] = {}  # by placeholder
        self._nodes: dict[object, Any] = {}

    def get(self, argument: object) -> Tensor | None:
        """The value of one of a node's arguments, if it is a constant tensor."""
        return self.values.get(argument) if isinstance(argument, torch.fx.Node) else None

    def add(self, tensor: Tensor) -> Any:
        """Return the placeholder for a tensor. Equal views of the same memory share one."""
        key = view_of(tensor)
        if key not in self._nodes:
            with self.graph.inserting_before(None):
                node = self.graph.placeholder("constant")
            node.target, node.meta["val"] = node.name, tensor
            self._nodes[key], self.values[node] = node, tensor
        return self._nodes[key]

    def fold(self) -> None:
        """Replace each node that depends only on constants by its value."""
        known: dict[Any, Any] = dict(self.values)
        for node in [node for node in self.graph.nodes if node.op == "call_function"]:
            if all(operand in known for operand in node.all_input_nodes) and _is_worth_folding(node, known):
                known[node] = node.target(*map_arg(node.args, known.get), **map_arg(node.kwargs, known.get))
        for node, value in known.items():
            is_needed = any(user not in known for user in node.users)
            if node not in self.values and is_needed and isinstance(value, torch.Tensor):
                node.replace_all_uses_with(self.add(value))
        self.drop_unused()

    def drop_unused(self) -> None:
        self.graph.eliminate_dead_code()
        for node in [node for node in self.values if not node.users]:
            del self._nodes[view_of(self.values.pop(node))], node.meta["val"]
            self.graph.erase_node(node)

    def is_tied(self, node: Any) -> bool:
        """Whether its memory is also read in some other way, as an embedding's is when the last layer shares it."""
        storage = self.values[node].untyped_storage()
        views = [each for each in self.values.values() if each.untyped_storage().data_ptr() == storage.data_ptr()]
        has_other_uses = (
            len({(user.target, user.args.index(node) if node in user.args else None) for user in node.users}) > 1
        )
        return has_other_uses or sum(view.nbytes for view in views) > storage.nbytes()


def _is_worth_folding(node: Any, known: dict[Any, Any]) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    if is_random or isinstance(node.target, torch._ops.HigherOrderOperator) or node.meta.get("val") is None:
        return False
    if getattr(node.target, "is_view", False):
        return True
    given, made = _elements([known[each] for each in node.all_input_nodes]), _elements(node.meta["val"])
    if any(word in str(node.target) for word in _FILLINGS):
        return bool(made <= _LARGEST_FILLING)
    return bool(made <= max(given, _LARGEST_TABLE))


def _elements(values: Any) -> Any:
    """Those that some tensors take up in memory."""
    tensors = [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]
    return sum(min(each.numel(), each.untyped_storage().nbytes() // each.element_size()) for each in tensors)
