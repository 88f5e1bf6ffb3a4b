"""Showing scripts and libraries our stand-in where they look for `torch.cuda` or `torch.accelerator`.

The module's own names stay as they are. It gets a class whose properties hide them, except from torch itself.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType, ModuleType
from typing import Any

import torch

from tritonrv.adapters.callers import is_outsider, is_script
from tritonrv.adapters.gpu import accelerator, cuda
from tritonrv.adapters.gpu.cuda_tensors import is_gpu
from tritonrv.plugin.patching import add, replace


def redirect(undo: ExitStack, announce: Callable[[], None]) -> None:
    """Put the stand-ins in place. `announce` is called when the user's own script gets one."""
    # `torch.manual_seed` seeds every GPU through this.
    replace(undo, torch.cuda, "manual_seed_all", cuda.default_generators[0].manual_seed)
    cuda.default_generators[0].manual_seed(torch.initial_seed())
    shared = [name for name in vars(cuda) if name in torch.cuda.__all__ and not name.startswith("_")]
    stand_ins = {name: getattr(cuda, name) for name in (*shared, "default_generators")}
    _disguise(undo, torch.cuda, stand_ins, announce)
    _disguise(undo, torch.accelerator, accelerator.STAND_INS, announce)
    _disguise_generator(undo)
    # Libraries take this for granted once there is a GPU, but torch's CPU build lacks it.
    add(undo, torch._C, "_cuda_getCurrentRawStream", lambda device: 0)
    _redirect_autocast(undo)


def _redirect_autocast(undo: ExitStack) -> None:
    """Make `torch.autocast("cuda")` apply to CPU tensors, with the dtype that it would have on a GPU."""
    original = torch.autocast.__init__

    @functools.wraps(original)  # Dynamo reads its signature
    def __init__(autocast: Any, device_type: str, *args: Any, **keywords: Any) -> None:
        if device_type == "cuda" and not args and keywords.get("dtype") is None:
            keywords["dtype"] = torch.get_autocast_dtype("cuda")
        original(autocast, "cpu" if device_type == "cuda" else device_type, *args, **keywords)

    replace(undo, torch.autocast, "__init__", __init__)


def _disguise(undo: ExitStack, module: ModuleType, stand_ins: dict[str, object], announce: Callable[[], None]) -> None:
    """Give a module a subclass that has a property for each stand-in."""

    def hiding(name: str, stand_in: object) -> property:
        original = vars(module).get(name)

        def get(_: ModuleType) -> object:
            caller, present = sys._getframe(1), vars(module).get(name)
            patched_by_script = present is not original
            if patched_by_script or not _gets_stand_in(caller, name):
                return present
            if is_script(caller):
                announce()
            return stand_in

        def set_(_: ModuleType, value: object) -> None:
            vars(module)[name] = value

        return property(get, set_)

    own_class = type(module)
    undo.callback(setattr, module, "__class__", own_class)
    properties = {name: hiding(name, stand_in) for name, stand_in in stand_ins.items()}
    module.__class__ = type(own_class.__name__, (own_class,), properties)


def _disguise_generator(undo: ExitStack) -> None:
    """Show our stand-in for `torch.Generator`.

    The module `torch` must keep its class, or Triton would not know it for a module where a kernel names it. So the
    name is taken out of the module, and the module's own `__getattr__` supplies it.
    """
    original, get_missing = vars(torch).pop("Generator"), torch.__getattr__
    undo.callback(setattr, torch, "Generator", original)

    def __getattr__(name: str) -> Any:
        caller = sys._getframe(1)
        if name == "Generator":
            return _Generator if _gets_stand_in(caller, name) else original
        if name in torch._deprecated_attrs and not is_outsider(caller):
            return torch._deprecated_attrs[name]()  # torch hides its own warnings only if they come from its frames
        return get_missing(name)

    replace(undo, torch, "__getattr__", __getattr__)


def _gets_stand_in(frame: FrameType, name: str) -> bool:
    return is_outsider(frame) or _is_tracing(frame, name)


def _is_tracing(frame: FrameType, name: str) -> bool:
    """Whether `torch.compile` is looking a name up on the script's behalf.

    When torch wants a name for its own use, it spells that name out in the code of the frame.
    """
    module = str(frame.f_globals.get("__name__"))
    looks_up = module.startswith(("torch._dynamo.", "torch.nn.modules.")) and module != "torch._dynamo.trace_rules"
    return looks_up and name not in frame.f_code.co_names


class _LikeGenerator(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)

    def __call__(cls, device: object = "cpu") -> Any:
        return torch._C.Generator("cpu" if is_gpu(device) else device)


class _Generator(metaclass=_LikeGenerator):
    """Stands in for `torch.Generator`, whose construction torch's function modes don't see."""
