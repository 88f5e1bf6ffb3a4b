"""Finding the torch modules of a script that is being recorded, and the names that they give their tensors."""

import gc
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

_COMPILED = "_orig_mod"  # the attribute in which `torch.compile` keeps the module that it wraps


class NamedTensor(NamedTuple):
    root: str  # the script's name for the outermost module, or else the name of its class
    path: str  # from there, as in its `state_dict()`
    tensor: Any
    first: Any  # what stood at that path when the module was first seen


class Modules:
    """The modules that were seen during a recording, and the tensors that each held at that time."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}  # by id; this keeps them alive, which the script may not
        self._first: dict[tuple[int, str], Any] = {}  # tensors, by their module's id and their name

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
        """Yield the tensors of every module. `variables` are the script's globals, which name the outermost ones."""
        if "torch" not in sys.modules:
            return
        names: dict[int, str] = {}
        for variable, value in list(variables.items()):
            if _is_module(value):
                names.setdefault(id(_unwrapped(value)), variable)
        for root in self._outermost():
            root_name = names.get(id(root), type(root).__name__)
            for prefix, module in root.named_modules():
                parts = [part for part in prefix.split(".") if part not in ("", _COMPILED)]
                for name, tensor in _own_tensors(module):
                    first = self._first.get((id(module), name), tensor)
                    yield NamedTensor(root_name, ".".join([*parts, name]), tensor, first)

    def _outermost(self) -> list[Any]:
        """Return the modules that are not part of another.

        All live objects are searched, because a compiled function may have reached a module through some other object.
        """
        graph_module = sys.modules["torch"].fx.GraphModule  # torch.compile makes these for itself
        alive = [each for each in gc.get_objects() if _is_module(each) and not isinstance(each, graph_module)]
        modules = {id(module): module for module in map(_unwrapped, [*self._seen.values(), *alive])}
        inner = {id(part) for module in modules.values() for part in module.modules() if part is not module}
        return [module for key, module in modules.items() if key not in inner]


def _is_module(value: object) -> bool:
    """Whether a value is a torch module that is fit to look into. One that is still being constructed may not be."""
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    return module is not None and issubclass(type(value), module) and "_modules" in vars(value)


def _unwrapped(module: Any) -> Any:
    return dict(module.named_children()).get(_COMPILED, module)


def _own_tensors(module: Any) -> Iterator[tuple[str, Any]]:
    """Yield a module's buffers and parameters, and the tensors in its plain attributes, lists and dicts."""
    torch = sys.modules["torch"]
    attributes = {name: value for name, value in vars(module).items() if name not in ("_buffers", "_parameters")}
    named = [*module._buffers.items(), *module._parameters.items(), *attributes.items()]
    for name, value in attributes.items():
        named += [(f"{name}.{key}", item) for key, item in _entries(value) if isinstance(item, torch.Tensor)]
    for name, value in named:
        if type(value) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(value):
            yield name, value


def _entries(value: Any) -> Iterable[tuple[object, Any]]:
    """Return the keys or indices of a container, with its items. Any other value has none."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if type(value) in (list, tuple) else ()
