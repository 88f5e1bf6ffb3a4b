"""Finds the weights that torchao has rounded. Traced, its tensors leave one of these forms in a graph:

    x @ ((integers.float() - zeros.float()) * scales).T     each reshaped to groups, and perhaps without the zeros
    x @ integers.T.float()                                  the scales multiply the product
    _int_mm(x, integers.T).float()                          the same, for activations that it has rounded too

An embedding looks its rows up in the first of those matrices. Nothing here imports torchao.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch

aten = torch.ops.aten
_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_RESHAPES = (aten.reshape.default, aten.view.default, aten._unsafe_view.default, aten.clone.default, aten.alias.default)


class Parts(NamedTuple):
    """The placeholders that one matrix is made of. The integers have a row for each output."""

    integers: Any
    scales: Any = None
    zeros: Any = None


def parts_of_table(table: Any, stored: Collection[Any]) -> Parts | None:
    """`table` has a row for each output. `stored` are the placeholders that torchao's tensors were taken apart into."""
    shape, scaled = _shape(table), _source(table)
    if scaled.target is not aten.mul.Tensor:
        return Parts(scaled) if _are_integers(scaled, shape, stored) else None
    if len(scaled.all_input_nodes) != 2 or _shape(scaled)[:1] != shape[:1]:
        return None
    centred, scales = _source(scaled.args[0]), scaled.args[1]
    has_zeros = centred.target is aten.sub.Tensor and len(centred.all_input_nodes) == 2 and not centred.kwargs
    integers, zeros = centred.args if has_zeros else (centred, None)
    if has_zeros and (_shape(zeros) != _shape(scales) or _shape(integers) != _shape(scaled)):
        return None

    *groups, group = _shape(scaled)
    is_for_each_group = _shape(scales) == (*groups, 1) and (group % 2 == 0 or group == shape[1])  # kernels take pairs
    if not (is_for_each_group or scales.meta["val"].numel() == 1):
        return None
    parts = Parts(_source(integers), _source(scales), zeros and _source(zeros))
    are_stored = all(part in stored for part in parts if part is not None)
    return parts if are_stored and _are_integers(parts.integers, shape, stored) else None


def parts_of_product(product: Any, stored: Collection[Any]) -> Parts | None:
    """The right operand of a product has a column for each output, and may be broadcast over a batch."""
    if product.target is aten._int_mm.default and not _only_becomes_float(product):
        return None
    node = product.args[-1]
    while (_keeps_order(node) or node.target is aten.expand.default) and _shape(node)[-2:] == _shape(node.args[0])[-2:]:
        node = node.args[0]
    is_transpose = node.target is aten.t.default or (node.target is aten.permute.default and node.args[1] == [1, 0])
    return parts_of_table(node.args[0], stored) if is_transpose and len(_shape(node)) == 2 else None


def _only_becomes_float(node: Any) -> bool:
    """Whether all users of an integer product convert it, so that it may as well be a float from the start."""
    return all(user.target in _CASTS and user.meta["val"].is_floating_point() for user in node.users)


def _source(node: Any) -> Any:
    while _keeps_order(node):
        node = node.args[0]
    return node


def _keeps_order(node: Any) -> bool:
    """Whether the node has the same numbers as its operand, in the same row-major order."""
    if node.target in _CASTS:
        is_widened = node.meta["val"].dtype == torch.int32 and node.args[0].meta["val"].dtype == torch.int8
        return bool(is_widened or node.meta["val"].is_floating_point())
    return node.target in _RESHAPES


def _are_integers(node: Any, shape: tuple[Any, ...], stored: Collection[Any]) -> bool:
    return node in stored and node.meta["val"].dtype == torch.int8 and _shape(node) == shape and all(shape)


def _shape(node: Any) -> tuple[Any, ...]:
    return tuple(node.meta["val"].shape)
