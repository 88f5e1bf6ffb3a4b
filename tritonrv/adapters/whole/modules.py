"""Finding the torch modules of a script that is being recorded, and the names that they give their tensors."""

import gc
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

_COMPILED = "_orig_mod"  # the attribute in which `torch.compile` keeps the module that it wraps


class NamedTensor(NamedTuple):
    root: str  # the script's name for the outermost module, or else the name of its class
    path: str  # from there, as in its `state_dict()`
    tensor: Any
    first: Any  # what stood at that path when the module was first seen


class Modules:
    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}  # they are kept alive, as the script may not keep them
        self._first: dict[tuple[int, str], Any] = {}

    def look_at_callers(self) -> None:
        """Take note of the modules in the variables of every function that is running."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            for value in list(frame.f_locals.values()):
                if _is_module(value) and id(value) not in self._seen:
                    self._note(value)
            frame = frame.f_back

    def _note(self, outer: Any) -> None:
        for module in outer.modules():
            self._seen[id(module)] = module
            for name, tensor in _own_tensors(module):
                self._first.setdefault((id(module), name), tensor)

    def tensors(self, variables: Mapping[str, object]) -> Iterator[NamedTensor]:
        """Those of every module, also of one that a compiled function reached through some other object."""
        if "torch" not in sys.modules:
            return
        graph = sys.modules["torch"].fx.GraphModule  # torch.compile makes these for itself
        alive = [each for each in gc.get_objects() if _is_module(each) and not isinstance(each, graph)]
        modules = {id(module): module for module in map(_unwrapped, [*self._seen.values(), *alive])}
        inner = {id(each) for module in modules.values() for each in module.modules() if each is not module}
        names = {id(_unwrapped(value)): name for name, value in reversed(list(variables.items())) if _is_module(value)}
        for root in (module for key, module in modules.items() if key not in inner):
            root_name = names.get(id(root), type(root).__name__)
            for prefix, module in root.named_modules():
                parts = [part for part in prefix.split(".") if part not in ("", _COMPILED)]
                for name, tensor in _own_tensors(module):
                    first = self._first.get((id(module), name), tensor)
                    yield NamedTensor(root_name, ".".join([*parts, name]), tensor, first)


def _is_module(value: object) -> bool:
    """One whose constructor is still running may not be fit to look into."""
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    return module is not None and issubclass(type(value), module) and "_modules" in vars(value)


def _unwrapped(module: Any) -> Any:
    return dict(module.named_children()).get(_COMPILED, module)


def _own_tensors(module: Any) -> Iterator[tuple[str, Any]]:
    """Its buffers and parameters, its plain attributes, and the items of those that are lists or dicts."""
    torch = sys.modules["torch"]
    attributes = {name: value for name, value in vars(module).items() if name not in ("_buffers", "_parameters")}
    named = [*module._buffers.items(), *module._parameters.items(), *attributes.items()]
    for name, value in attributes.items():
        items = value.items() if isinstance(value, dict) else enumerate(value) if type(value) in (list, tuple) else ()
        named += [(f"{name}.{key}", item) for key, item in items if isinstance(item, torch.Tensor)]
    for name, value in named:
        if type(value) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(value):
            yield name, value
