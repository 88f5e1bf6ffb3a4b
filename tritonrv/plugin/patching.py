"""Changing other packages for a while. Each change is undone when the `ExitStack` that it was given closes."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any


def replace(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    """Set an attribute of a module, a class or an object, which may have inherited it or lacked it."""
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(_remove, owner, name)
    setattr(owner, name, value)


def _remove(owner: Any, name: str) -> None:
    with suppress(AttributeError):
        delattr(owner, name) if isinstance(owner, type) else vars(owner).pop(name, None)


def after_import(undo: ExitStack, name: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` with the module as soon as something has imported it, which may be now or never."""
    if module := sys.modules.get(name):
        action(module)
    else:
        finder = _Finder(name, action)
        sys.meta_path.insert(0, finder)
        undo.callback(finder.leave)


class _Finder:
    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self.name, self.action = name, action

    def leave(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        """A search need not lead to an import, so the finder stays until the module has run."""
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                self.leave()
                self.action(module)

        spec.loader.exec_module = exec_module
        return spec
