"""Updates a slice of the state where it lies, at a cost that does not depend on the size of the rest.

    state[:, start:end] = values

torch writes that as a new tensor, `slice_scatter(state, values, 1, start, end)`, which is copied to the state when the
model ends. If nothing else reads the old state, no one can tell that the new one has taken its memory from the start.
"""

from typing import Any

import torch

from tritonrv.models.operators.operator import Tensor
from tritonrv.models.operators.overwriting import Overwrite

aten = torch.ops.aten


def try_in_place(update: Any, state: Any) -> bool:
    """Make the node that gives a placeholder its last value overwrite that placeholder, if it can. Say if it does."""
    if update.target is not aten.slice_scatter.default or update.args[0] is not state or state.meta["val"].dim() > 4:
        return False
    _, values, *where = update.args
    readers = set(state.users) - {update}
    if _only_fits_to_slice(values, state):
        old_slice, values = values.args[:2]
        readers.remove(old_slice)
    if readers or values is state:
        return False
    update.target, update.args = _overwrite_slice, (state, values, *where)
    return True


def _only_fits_to_slice(node: Any, state: Any) -> bool:
    """Whether the node is `copy(state[...], values)`, which takes only its shape and its type from the state."""
    if node.target is not aten.copy.default or len(node.users) != 1:
        return False
    old_slice, values = node.args[:2]
    is_slice_of_state = old_slice.target is aten.slice.Tensor and old_slice.args[0] is state
    is_tensor = isinstance(values, torch.fx.Node) and isinstance(values.meta.get("val"), torch.Tensor)
    return is_slice_of_state and is_tensor and len(old_slice.users) == 1 and values is not old_slice


def _overwrite_slice(state: Tensor, values: Tensor, *where: Any, **keywords: Any) -> Tensor:
    return Overwrite()(state, aten.slice.Tensor(state, *where, **keywords), values.to(state.dtype))
