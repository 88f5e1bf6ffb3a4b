"""Changing other packages for a while. Each change is undone when the `ExitStack` that it was given closes.

A change to something that a new release has renamed would have no effect, so a missing target is an error.
"""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

from tritonrv import versions
from tritonrv.errors import Error

_ABSENT = object()


def require(owner: Any, *names: str) -> None:
    """Check that a module, a class or an object has the attributes that we replace or override."""
    for name in names:
        if inspect.getattr_static(owner, name, _ABSENT) is _ABSENT and not hasattr(owner, name):
            raise missing(f"{_full_name(owner)}.{name}")


def missing(target: str) -> Error:
    """Return the error for a name that we need inside another package and can't find. `target` is its full name."""
    package = target.partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", "as installed")
    what = f"tritonrv has to patch `{target}`, but {package} {version} doesn't have it."
    if package in versions.SUPPORTED:
        return Error(f"{what} To get a release that does, run: {versions.mend(package)}")
    return Error(f"{what} Install a release of {package} that tritonrv's documentation names.")


def _full_name(owner: Any) -> str:
    if isinstance(owner, ModuleType):
        return owner.__name__
    kind = owner if isinstance(owner, type) else type(owner)
    return f"{kind.__module__}.{kind.__qualname__}"


def replace(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    """Set an attribute that a module, a class or an object has, or has inherited."""
    require(owner, name)
    add(undo, owner, name, value)


def add(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    """Set an attribute that the owner may well lack."""
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(_remove, owner, name)
    setattr(owner, name, value)


def _remove(owner: Any, name: str) -> None:
    with suppress(AttributeError):
        if isinstance(owner, type):
            delattr(owner, name)
        else:
            vars(owner).pop(name, None)


def after_import(undo: ExitStack, name: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` with the module as soon as something has imported it, which may be now or never."""
    if module := sys.modules.get(name):
        action(module)
    else:
        finder = _Finder(name, action)
        sys.meta_path.insert(0, finder)
        undo.callback(finder.leave)


class _Finder:
    """An import hook that lets the other finders load one module, and calls `action` once that module has run."""

    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self.name, self.action = name, action

    def leave(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        """A search need not lead to an import, so the finder stays until the module has run."""
        if name != self.name:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders)
        spec: Any = next(filter(None, specs), None)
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
