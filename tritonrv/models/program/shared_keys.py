"""Takes out the copies that a model makes of its keys and values, so that several heads of queries can share them.

    expand [batch, 3, 1, tokens, 64] to [batch, 3, 4, tokens, 64], copy, and reshape to [batch, 12, tokens, 64]

That is what `repeat_interleave` comes to, and `repeat_kv` of the `transformers` library. Head `h` of the copy is head
`h // 4` of the original. Our attention reads that very head when it is given 3 heads of keys for 12 of queries, so it
can take the original.
"""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten
_KEY, _VALUE = 1, 2  # their places among attention's arguments
_REPEATS = -3  # the axis along which each head is repeated


def share_keys(graph: Any) -> None:
    """Changes the graph in place. Only the attention that our kernel takes may be left in it."""
    for node in graph.find_nodes(op="call_function", target=aten.scaled_dot_product_attention.default):
        keys, values = _repeated_heads(node.args[_KEY]), _repeated_heads(node.args[_VALUE])
        if keys and values and keys.meta["val"].shape[_REPEATS] == values.meta["val"].shape[_REPEATS]:
            for place, repeated in ((_KEY, keys), (_VALUE, values)):
                with graph.inserting_before(node):
                    original = graph.call_function(aten.select.int, (repeated, _REPEATS, 0))
                original.meta = {**repeated.meta, "val": repeated.meta["val"].select(_REPEATS, 0)}
                node.update_arg(place, original)
            node.update_kwarg("enable_gqa", True)
    graph.eliminate_dead_code()


def _repeated_heads(node: Any) -> Any:
    """Return the broadcast of [..., heads, repeats, tokens, features] that this node is a copy of, if it is one."""
    if node.target is not aten.reshape.default:
        return None
    source = node.args[0]
    while source.target is aten.clone.default:
        source = source.args[0]
    if source.target is not aten.expand.default:
        return None
    joined, broadcast = node.meta["val"], source.meta["val"]
    if broadcast.dim() != joined.dim() + 1 or not statically_known_true(broadcast.stride(_REPEATS) == 0):
        return None
    *batch, heads, repeats, tokens, features = broadcast.shape
    joins_heads = statically_known_true(sym_eq(tuple(joined.shape), (*batch, heads * repeats, tokens, features)))
    return source if joins_heads else None
