"""Finding the ops of a compiled model that never reach the back end.

What Dynamo can't trace, it leaves to run as plain torch, and it tells no back end. That may be one op between two
graphs, or a whole model, such as one from `quantize_dynamic`. So each call of the model runs under a dispatch mode,
which sees every op that torch itself carries out.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import TorchDispatchMode

from tritonrv.adapters.torch_compile.host import HostOp, host_ops
from tritonrv.models.origins import is_in_model
from tritonrv.plugin.patching import require
from tritonrv.runtime.device import Device
from tritonrv.text import notify

require(TorchDispatchMode, "ignore_compile_internals")

# These only allocate memory, look at it in another shape, or hand one number to Python.
_NO_WORK = (
    "aten.empty", "aten.new_empty", "aten._unsafe_view", "aten.sym_", "aten.is_", "aten.item",
    "aten._local_scalar_dense", "prim.", "profiler.",
)  # fmt: skip

_watching: ContextVar[bool] = ContextVar("watching", default=False)


def watched(model: Callable[..., Any], find_device: Callable[[], Device]) -> Callable[..., Any]:
    """Wrap a function that `torch.compile` has made, so that what it leaves to torch is announced and counted."""
    announced: set[HostOp] = set()

    def call(*args: Any, **keywords: Any) -> Any:
        if _watching.get():  # it is part of a larger compiled model
            return model(*args, **keywords)
        with _watch(True), _Watcher(find_device(), announced):
            return model(*args, **keywords)

    # Dynamo must not take the wrapper for a model, and knows its own wrappers by this number when it unwraps them.
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(call.__code__, eval_frame._FrameExecStrategy(skip, skip))
    functools.update_wrapper(call, model)
    require(model, "_torchdynamo_wrapper_id")
    vars(call)["_torchdynamo_wrapper_id"] = id(call)
    return call


def unwatched() -> AbstractContextManager[None]:
    """Stop watching while a graph is compiled or run. A graph has its own list of what it leaves to the host."""
    return _watch(False)


@contextmanager
def _watch(on: bool) -> Iterator[None]:
    token = _watching.set(on)
    try:
        yield
    finally:
        _watching.reset(token)


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, device: Device, announced: set[HostOp]) -> None:
        super().__init__()
        self.device, self.announced = device, announced

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Dynamo compiles nothing under a mode for which this is false."""
        return True

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        launches_before = len(self.device.launches)
        result = function(*args, **(keywords or {}))
        # An operator library may have given the op a Triton kernel.
        ran_on_device = len(self.device.launches) != launches_before
        if _watching.get() and _does_work(function) and not ran_on_device:
            op = HostOp(str(function), _line_of_model())
            host_ops(self.device)[op] += 1
            if op not in self.announced:
                self.announced.add(op)
                notify(f"{op} stays on the host, outside the graphs of torch.compile")
        return result


def _does_work(function: Any) -> bool:
    is_view = getattr(function, "is_view", False) or torch.Tag.inplace_view in getattr(function, "tags", ())
    return not is_view and not str(function).startswith(_NO_WORK)


def _line_of_model() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and not is_in_model(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
