"""Makes torch trace a graph of symbolic sizes faster.

For each tensor that it makes, torch works out the same strides and byte counts again, one symbolic operation at a
time, and records each of them in the graph. A deep model asks for a few hundred distinct results millions of times.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode

from tritonrv import forks
from tritonrv.plugin.patching import replace, require

# Each of these depends only on its operands' expressions, and adds no guard. A remainder also reads their ranges.
_BINARY = ("add", "sub", "mul", "int_floordiv", "sym_max", "sym_min", "eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")
_OF_ONE_SIZE = ("maybe_as_int", "wrap_int")
_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # Python's own is 700, at which it scans the growing graphs again and again.

_patches = ExitStack()  # what `fast_tracing` has changed, for the thread that holds the lock
_tracing = forks.Lock(recover=_patches.close)


@contextmanager
def fast_tracing() -> Iterator[None]:
    """Within this, arithmetic on symbolic sizes is memoised, and garbage is collected less often. It may not nest."""
    require(SymNode, *_BINARY, *_OF_ONE_SIZE)
    with _tracing, _patches as undo:
        for name in _BINARY:
            replace(undo, SymNode, name, _memoised_binary(getattr(SymNode, name)))
        for name in _OF_ONE_SIZE:
            replace(undo, SymNode, name, _memoised(getattr(SymNode, name)))
        undo.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        yield


def _memoised_binary(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A result stands for a node of the graph that was being traced, so each graph has results of its own."""
    results: dict[object, Any] = {}

    def memoised(left: Any, right: Any) -> Any:
        if type(right) is not SymNode:
            return method(left, right)
        key = _identity(left), right._expr, right.pytype, get_proxy_mode()
        if (result := results.get(key)) is None:
            result = results[key] = method(left, right)
        return result

    return memoised


def _memoised(method: Callable[..., Any]) -> Callable[..., Any]:
    results: dict[object, Any] = {}

    def memoised(size: Any, *numbers: int) -> Any:
        key = _identity(size), numbers
        try:
            return results[key]
        except KeyError:
            return results.setdefault(key, method(size, *numbers))

    return memoised


def _identity(size: Any) -> object:
    """An expression means something else once torch has learnt that one of its symbols equals another, or a number."""
    shapes = size.shape_env
    return size._expr, size.pytype, shapes, shapes and shapes._replacements_version_counter
