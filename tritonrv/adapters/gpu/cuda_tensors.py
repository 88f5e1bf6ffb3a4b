"""Tensors on "cuda". They are ordinary CPU tensors, whose storage we mark as being the GPU's.

A mark on the storage makes `.cuda()` and `.cpu()` copy exactly when they would on a GPU, so a kernel that works in
place leaves the script's host tensor alone. Scripts and libraries see `cuda:0` as such a tensor's device, and torch
sees `cpu`.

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
    if isinstance(device, torch.device):
        return bool(device.type == "cuda")
    return type(device) is int  # torch takes a bare number for a GPU's index


def _storage(value: Any) -> Any:
    """Return the storage of a tensor that has memory of its own, or None for any other value."""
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
    """Rewrite a call to use the CPU in place of the GPU.

    The result is the function, its arguments, its keywords, and the device that the call had named, if any.
    """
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
    """Return the frame that called torch, skipping the handlers of any modes."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return frame


class _Redirection(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, announce: Callable[[], None], undo: ExitStack) -> None:
        self.announce, self.undo = announce, undo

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
        return self._run_and_mark(types, *call)

    def _run(self, types: Any, function: Any, args: Any, keywords: Any) -> Any:
        """Call the function. A custom op calls back into its library, so it runs with this mode switched on again."""
        if not cuda_ops.is_custom(function) or torch.compiler.is_compiling():
            return function(*args, **keywords)
        cuda_ops.admit_cpu_tensors(self.undo, function)
        if set(types) - {torch.Tensor}:  # a subclass has yet to see the call
            return function(*args, **keywords)
        with self:
            return torch.overrides.redispatch_function(function, types, args, keywords)

    def _run_and_mark(self, types: Any, function: Any, args: Any, keywords: Any, device: object) -> Any:
        """Call the function, and put its result on `device`. With no device, the result follows the arguments."""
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
            self.announce()
        return _moved(result, is_gpu(device), sources)


def _moved(result: Any, to_gpu: bool, sources: list[Any]) -> Any:
    """Return a result on the GPU or off it. It is copied if it has to change sides and its memory is not its own."""
    storage = _storage(result)
    if storage is None or hasattr(storage, _MARK) == to_gpu:
        return result
    # Memory that can't be resized is borrowed, as from a numpy array.
    if storage in sources or not storage.resizable():
        result = result.clone()
    return mark_on_gpu(result) if to_gpu else result


def _mark_gradients(undo: ExitStack) -> None:
    """Mark the gradients of a backward pass that started on the GPU. torch makes them in C++, unseen by modes."""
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


def redirect(undo: ExitStack, announce: Callable[[], None]) -> None:
    """Make tensors for "cuda" work. `announce` is called whenever a call names that device."""
    mode = _Redirection(announce, undo)
    undo.enter_context(mode)
    # Between the graphs of a compiled model, torch would take our handler for more of the model.
    skip = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
    eval_frame.set_code_exec_strategy(_Redirection.__torch_function__.__code__, skip)
    _mark_gradients(undo)
    _keep_mode_on(undo, mode)
    _redirect_default_device(undo, mode)

    def active_device(_: object) -> Any:
        return GPU if sees_gpu(sys._getframe(1)) and not triton_cpu.cpu_is_chosen() else torch.device("cpu")

    replace(undo, RiscvDriver, "get_active_torch_device", active_device)
    # A kernel can take any tensor here, but libraries refuse a tensor whose `is_cuda` is false.
    replace(undo, torch.Tensor, "is_cuda", property(lambda _: is_outsider(sys._getframe(1))))


def _keep_mode_on(undo: ExitStack, mode: _Redirection) -> None:
    """Switch the mode on in new threads and in backward passes.

    A mode belongs to one thread, and it is off while it handles a call, as it does `backward()`.
    """

    @contextmanager
    def in_force() -> Iterator[None]:
        with ExitStack() as stack:
            if mode not in torch.overrides._get_current_function_mode_stack():
                stack.enter_context(mode)
            yield

    for owner, name in ((threading.Thread, "_bootstrap_inner"), (torch.autograd, "_engine_run_backward")):
        replace(undo, owner, name, in_force()(getattr(owner, name)))


def _redirect_default_device(undo: ExitStack, mode: _Redirection) -> None:
    """Handle `torch.set_default_device("cuda")`. Its mode lies below ours, and adds the device after we have looked."""
    original = DeviceContext.__torch_function__

    def __torch_function__(context: Any, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        if is_gpu(context.device) and function in _device_constructors() and (keywords or {}).get("device") is None:
            return mode.__torch_function__(function, types, args, {**(keywords or {}), "device": GPU})
        return original(context, function, types, args, keywords)

    replace(undo, DeviceContext, "__torch_function__", __torch_function__)
