"""Puts one operator in the place of the seven ops that rotate the two halves of each row.

    x * a + cat([-x[..., half:], x[..., :half]], -1) * b    ->    rotate(x, a, b)

The operator computes that very formula, whatever `a` and `b` hold, so nothing depends on their being cosines and
sines. Inductor would make three launches of it, and work `a` and `b` out afresh for each head of each layer.
"""

from itertools import permutations
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from tritonrv.models.operators.rotation import LONGEST_ROW, rotate

aten = torch.ops.aten
_TYPES = (torch.float32, torch.float16, torch.bfloat16)  # The operator computes in fp32.


def use_rotations(graph: Any) -> None:
    """Changes the graph in place."""
    for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        if operands := _operands_of_rotation(node):
            node.target, node.args = rotate, operands
    graph.eliminate_dead_code()


def _operands_of_rotation(total: Any) -> tuple[Any, Any, Any] | None:
    for straight, crossed in _either_order(total, aten.add.Tensor):
        for x, cosines in _either_order(straight, aten.mul.Tensor):
            for swapped, sines in _either_order(crossed, aten.mul.Tensor):
                if _swaps_halves(swapped, x) and _suits_operator(total, x, cosines, sines):
                    return x, cosines, sines
    return None


def _either_order(node: Any, op: Any) -> list[tuple[Any, ...]]:
    """Return the node's two operands in each order, if it is this op on two tensors."""
    if node.target is not op or node.kwargs or not all(_is_tensor(each) for each in node.args):
        return []
    return list(permutations(node.args))


def _is_tensor(argument: Any) -> bool:
    return isinstance(argument, torch.fx.Node) and isinstance(argument.meta.get("val"), torch.Tensor)


def _swaps_halves(node: Any, x: Any) -> bool:
    """Whether the node is the second half of x, negated, and then the first half."""
    if node.target is not aten.cat.default or len(node.args) != 2 or len(node.args[0]) != 2:
        return False
    (negated, first), axis = node.args
    if negated.target is not aten.neg.default or axis not in (-1, node.meta["val"].dim() - 1):
        return False
    first_columns, second_columns = _columns(first, x), _columns(negated.args[0], x)
    if not (first_columns and second_columns):
        return False
    half = len(first_columns)
    return (first_columns, second_columns, x.meta["val"].shape[-1]) == (range(half), range(half, 2 * half), 2 * half)


def _columns(node: Any, x: Any) -> range | None:
    """Return the elements of each row of x that the node has, if it is a fixed slice along the last axis."""
    if node.target is not aten.slice.Tensor or node.args[0] is not x or len(node.args) < 4 or node.kwargs:
        return None
    (_, axis, *bounds), shape = node.args, x.meta["val"].shape
    is_fixed = all(isinstance(each, int | None) for each in (*bounds, shape[-1]))
    return range(shape[-1])[slice(*bounds)] if is_fixed and axis in (-1, len(shape) - 1) else None


def _suits_operator(*nodes: Any) -> bool:
    """The result must have the shape and the type of x, so that only the factors are broadcast."""
    total, x, *factors = (node.meta["val"] for node in nodes)
    has_one_type = x.dtype in _TYPES and all(each.dtype == x.dtype for each in factors)
    has_own_shape = statically_known_true(sym_eq(tuple(total.shape), tuple(x.shape)))
    return bool(has_one_type and has_own_shape and x.dim() <= 4 and x.shape[-1] <= LONGEST_ROW)
