"""Where in the user's model a node of an FX graph came from."""

import os
import re
from typing import Any, NamedTuple

from tritonrv.errors import Error, Location
from tritonrv.image.process import package_folder

TOP_LEVEL = "(top level)"  # the layer of whatever the outermost module does itself
_FOLDERS_OUTSIDE_MODEL = tuple(folder + os.sep for folder in map(package_folder, ("torch", "tritonrv")) if folder)


class Origin(NamedTuple):
    """Where a launch came from."""

    layer: str = TOP_LEVEL
    lookup: Location | None = None  # the line that gives it a tensor of indices, if just one line does


def is_in_model(file: str) -> bool:
    """Whether a line of this file can be an op's source. torch's files and ours only pass ops on."""
    return not file.startswith(_FOLDERS_OUTSIDE_MODEL)


def source_of(node: Any) -> Location | None:
    """Return the innermost line of the model in the node's stack trace."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return next((Location(file, int(line)) for file, line in reversed(frames) if is_in_model(file)), None)


def layer_of(node: Any) -> str:
    """Return the name of the innermost module, such as "layers.0.attention"."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return next((path for path in reversed(paths) if path), TOP_LEVEL)


def origin_of(node: Any) -> dict[str, Any]:
    """Return the `meta` for a new node that is to count as coming from the same layer and line."""
    return {key: node.meta[key] for key in ("stack_trace", "nn_module_stack") if key in node.meta}


def refusal(node: Any, what: str, advice: str) -> Error:
    """Return the error for a node that can't be compiled."""
    layer, source = layer_of(node), source_of(node)
    what += f", in the layer `{layer}`" if layer != TOP_LEVEL else ""
    return Error(source.explain(what, advice) if source else f"{what}\n    {advice}")
