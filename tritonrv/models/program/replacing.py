"""Puts a call of a Python function in the place of some nodes. Inductor then traces that function."""

from collections.abc import Callable, Sequence
from typing import Any

from tritonrv.models.operators.operator import Tensor
from tritonrv.models.origins import origin_of
from tritonrv.models.program.fusion import Fusion


def call_before(place: Any, origin: Any, function: Callable[..., Tensor], operands: Sequence[Any]) -> Any:
    """A new node, which counts as coming from the same layer and source line as `origin`."""

    def layer(*tensors: Tensor) -> Tensor:  # FX needs a plain function
        return function(*tensors)

    with place.graph.inserting_before(place):
        new = place.graph.call_function(layer, tuple(operands))
    new.meta = origin_of(origin)
    return new


def replace_fused(fusion: Fusion, function: Callable[..., Tensor], operands: Sequence[Any]) -> None:
    """The function is given the operands, and then the residual if there is one."""
    residual = [] if fusion.residual is None else [fusion.residual]
    new = call_before(fusion.last, fusion.nodes[0], function, [*operands, *residual])
    new.meta["val"] = fusion.last.meta["val"]
    fusion.last.replace_all_uses_with(new)
    # The old nodes go at once, so that their operands have no more users than before.
    for old in reversed(fusion.nodes):
        new.graph.erase_node(old)
