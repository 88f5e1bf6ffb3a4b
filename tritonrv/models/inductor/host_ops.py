"""Finds the ops for which Inductor has no kernel, and which it would leave to torch's own library on the host."""

from collections.abc import Iterator
from typing import Any

from torch._inductor import ir

_ONLY_VIEWS = ("aten.view.dtype", "aten.view_as_real.default", "aten.view_as_complex.default", "aten.reshape.default")


def ops_without_kernels(fused_nodes: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield each one's name, and the FX node that it came from or None. `fused_nodes` are the scheduler's."""
    for node in (part.node for fused in fused_nodes for part in fused.get_nodes()):
        does_nothing_on_host = isinstance(node, ir.MultiOutput | ir.UserDefinedTritonKernel | ir.AssertScalar)
        if not isinstance(node, ir.ExternKernel) or does_nothing_on_host:
            continue
        origins = [origin for origin in (node.origin_node, node.fx_node, *node.origins) if origin is not None]
        name = str(node.op_overload or (origins[0].target if origins else type(node).__name__))
        if name not in _ONLY_VIEWS and not name.startswith("tritonrv."):
            yield name, next(iter(origins), None)
