"""Mends three things that Inductor gets wrong, or can't do, when it compiles a graph ahead of time for a CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._inductor import config, ir
from torch._inductor.codegen.wrapper_fxir import FxConverter
from torch._inductor.fx_utils import get_node_storage
from torch._inductor.graph import GraphLowering

from tritonrv.plugin.patching import replace


@contextmanager
def repaired() -> Iterator[None]:
    """Within this, the offset of an `as_strided` in the FX wrapper counts from the start of its operand."""
    with ExitStack() as undo:
        replace(undo, FxConverter, "_generate_reinterpret_helper", _view_with_relative_offset)
        # Inductor would have the host read a tensor of no axes, and pass its value.
        replace(undo, GraphLowering, "is_unspec_arg", lambda graph, name: False)
        undo.enter_context(config.patch(post_grad_custom_post_pass=_copy_old_state_first))
        yield


def _view_with_relative_offset(converter: Any, source: Any, result: Any, layout: Any) -> None:
    """Inductor counts the offset from the start of memory, but forgets that of a source which is part of a `cat`."""
    offset = (layout.view.layout if isinstance(layout, ir.NonOwningLayout) else layout).offset
    operand = converter.buffer_to_node[source.get_name()]
    view = converter._create_as_strided(operand, tuple(layout.size), tuple(layout.stride), offset)
    view.name = result.get_name()
    converter._record_allocation(result, view)


def _copy_old_state_first(graph: Any) -> None:
    """Where one buffer gets the old value of another that changes too, Inductor drops the clone that kept it."""
    updates = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    updated = {get_node_storage(update.args[0]) for update in updates}
    for update in updates:
        if get_node_storage(source := update.args[1]) in updated:
            with graph.inserting_before(min(updates)):
                clone = graph.call_function(torch.ops.aten.clone.default, (source,))
            clone.meta = {**source.meta, "val": source.meta["val"].clone()}
            update.update_arg(1, clone)
