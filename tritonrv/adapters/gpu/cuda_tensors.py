"""Tensors on "cuda". They are ordinary CPU tensors, whose storage we remember as being the GPU's.

That memory makes `.cuda()` and `.cpu()` copy exactly when they would on a GPU, so a kernel that works in place leaves
the script's host tensor alone. Scripts and libraries see `cuda:0` as such a tensor's device, and torch sees `cpu`.
A function mode does all this. torch switches a mode off while it handles a call, so ours is switched on again wherever
torch calls back into a library: in a backward pass, and in a custom op.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext, _device_constructors

from tritonrv.adapters.callers import is_outsider, sees_gpu
from tritonrv.adapters.gpu import cuda_ops, triton_cpu
from tritonrv.plugin.driver import RiscvDriver
from tritonrv.plugin.patching import replace

GPU = torch.device("cuda", 0)
_MARK = "_tritonrv_on_gpu"
_ABOUT_DEVICES = (torch.device, torch._C._nn._parse_to)
_ANSWERS_ON_GPU = {torch.Tensor.device.__get__: GPU, torch.Tensor.is_cpu.__get__: False, torch.Tensor.get_device: 0}
_CUDA, _CPU, _TO, _PIN = torch.Tensor.cuda, torch.Tensor.cpu, torch.Tensor.to, torch.Tensor.pin_memory


def is_gpu(device: object) -> bool:
    if isinstance(device, str):
        return device.partition(":")[0] == "cuda"
    return device.type == "cuda" if isinstance(device, torch.device) else type(device) is int


def _storage(value: Any) -> Any:
    """None unless it is a tensor with memory of its own."""
    kind = type(value)
    is_real = issubclass(kind, torch.Tensor) and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    if is_real and torch._C._has_storage(value):
        with torch._C.DisableTorchFunction():
            return value.untyped_storage()
    return None


def _items(value: Any) -> Any:
    return value if isinstance(value, tuple | list) else (value,)


def on_gpu(value: Any) -> bool:
    return any(hasattr(_storage(item), _MARK) for item in _items(value))


def mark_on_gpu(value: Any) -> Any:
    for item in _items(value):
        if (storage := _storage(item)) is not None:
            setattr(storage, _MARK, True)
    return value


def _on_cpu(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any, Any, object]:
    """The same call with the CPU for the GPU, and the device that it had named, if any."""
    named = keywords.get("device")
    keywords = {name: value for name, value in keywords.items() if name != "pin_memory"}
    if is_gpu(named):
        keywords["device"] = "cpu"
    if keywords.get("out_dtype") and function in cuda_ops.MATRIX_PRODUCTS:
        return function, *cuda_ops.without_out_dtype(args, keywords), named
    if function is _CUDA:
        return _TO, args[:1], {"memory_format": keywords.get("memory_format", torch.preserve_format)}, GPU
    if function is _PIN:
        return torch.clone, args[:1], {}, None
    if function is _TO and len(args) > 1 and isinstance(args[1], str | torch.device | int):
        return _TO, (args[0], "cpu" if is_gpu(args[1]) else args[1], *args[2:]), keywords, args[1]
    return function, args, keywords, "cpu" if function is _CPU else named


def _caller() -> Any:
    """The frame that asked torch, beyond the handlers of any modes."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return frame


class _Redirection(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, tell: Callable[[], None], undo: ExitStack) -> None:
        self.tell, self.undo = tell, undo

    def __torch_function__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        if function in _ABOUT_DEVICES:
            return function(*args, **(keywords or {}))
        call = _on_cpu(function, args, keywords or {})
        if torch.compiler.is_dynamo_compiling():  # `torch.compile` traces this function, and can follow no further
            function, args, keywords, _ = call
            if function is torch.Tensor.unflatten:
                return torch.unflatten(*args, **keywords)  # it can't trace this method's call of `super()`
            return function(*args, **keywords)
        if function in _ANSWERS_ON_GPU and on_gpu(args[0]) and sees_gpu(_caller()):
            return _ANSWERS_ON_GPU[function]
        return self._call(types, *call)

    def _run(self, types: Any, function: Any, args: Any, keywords: Any) -> Any:
        if not cuda_ops.is_custom(function) or torch.compiler.is_compiling():
            return function(*args, **keywords)
        cuda_ops.admit_cpu_tensors(self.undo, function)
        if set(types) - {torch.Tensor}:  # a subclass has yet to see the call
            return function(*args, **keywords)
        with self:
            return torch.overrides.redispatch_function(function, types, args, keywords)

    def _call(self, types: Any, function: Any, args: Any, keywords: Any, device: object) -> Any:
        result = self._run(types, function, args, keywords)
        if function is _TO and len(args) > 1 and isinstance(args[1], torch.Tensor):
            device = GPU if on_gpu(args[1]) else "cpu"
        sources = [_storage(item) for value in (*args, *keywords.values()) for item in _items(value)]
        if device is None:
            if any(hasattr(source, _MARK) for source in sources):
                # What was changed in place, or is a view, stays where it was.
                mark_on_gpu([item for item in _items(result) if _storage(item) not in sources])
            return result
        if is_gpu(device):
            self.tell()
        if (storage := _storage(result)) is not None and is_gpu(device) != hasattr(storage, _MARK):
            # Memory that can't be resized is borrowed, as from a numpy array.
            if storage in sources or not storage.resizable():
                result = result.clone()
            if is_gpu(device):
                mark_on_gpu(result)
        return result


def _mark_gradients(undo: ExitStack) -> None:
    """torch makes gradients in C++, where no mode sees them. They lie where the backward pass started."""
    started_on_gpu = ContextVar("started_on_gpu", default=False)
    run_backward, apply = torch.autograd._engine_run_backward, BackwardCFunction.apply

    def _engine_run_backward(outputs: Any, *args: Any, **keywords: Any) -> Any:
        token = started_on_gpu.set(on_gpu(outputs))
        try:
            return run_backward(outputs, *args, **keywords)
        finally:
            started_on_gpu.reset(token)

    def apply_to_marked(context: Any, *gradients: Any) -> Any:
        return apply(context, *(mark_on_gpu(gradients) if started_on_gpu.get() else gradients))

    replace(undo, torch.autograd, "_engine_run_backward", _engine_run_backward)
    replace(undo, BackwardCFunction, "apply", apply_to_marked)


def redirect(undo: ExitStack, tell: Callable[[], None]) -> None:
    mode = _Redirection(tell, undo)
    undo.enter_context(mode)
    # Between the graphs of a compiled model, torch would take our handler for more of the model.
    skip = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
    eval_frame.set_code_exec_strategy(_Redirection.__torch_function__.__code__, skip)

    @contextmanager
    def in_force() -> Iterator[None]:
        with ExitStack() as stack:
            if mode not in torch.overrides._get_current_function_mode_stack():
                stack.enter_context(mode)
            yield

    _mark_gradients(undo)
    # A mode belongs to one thread, and is off while it handles a call, as it does `backward()`.
    for owner, name in ((threading.Thread, "_bootstrap_inner"), (torch.autograd, "_engine_run_backward")):
        replace(undo, owner, name, in_force()(getattr(owner, name)))

    # `torch.set_default_device` puts its own mode below ours, so it names its device after we have looked.
    with_default = DeviceContext.__torch_function__

    def __torch_function__(context: Any, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        if is_gpu(context.device) and function in _device_constructors() and (keywords or {}).get("device") is None:
            return mode.__torch_function__(function, types, args, {**(keywords or {}), "device": GPU})
        return with_default(context, function, types, args, keywords)

    def active_device(_: object) -> Any:
        return GPU if sees_gpu(sys._getframe(1)) and not triton_cpu.cpu_is_chosen() else torch.device("cpu")

    replace(undo, DeviceContext, "__torch_function__", __torch_function__)
    replace(undo, RiscvDriver, "get_active_torch_device", active_device)
    # A kernel can take any tensor here, and libraries refuse those that say no to this.
    replace(undo, torch.Tensor, "is_cuda", property(lambda _: is_outsider(sys._getframe(1))))
