"""numpy arrays and scalars as arguments. Triton takes only what looks like a torch tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from triton.runtime.jit import mangle_type

from tritonrv.errors import Error
from tritonrv.plugin.compiler import RiscvBackend


class ArgumentError(Error, TypeError, OverflowError):
    """A launch was given a bad argument. It inherits Triton's classes for that, which callers may catch."""


_REFUSALS = (TypeError, KeyError, OverflowError)  # what Triton raises for an argument that it can't take


class TensorView(np.ndarray[Any, Any]):
    """A view of an array, with the methods that Triton calls on a tensor."""

    def data_ptr(self) -> int:
        return int(self.__array_interface__["data"][0])

    def stride(self) -> tuple[int, ...]:
        return tuple(step // self.itemsize for step in self.strides)

    def clone(self) -> "TensorView":
        return self.copy()

    def copy_(self, source: "TensorView") -> None:
        self[...] = source

    def zero_(self) -> None:
        self[...] = 0


def adapt(value: Any) -> Any:
    """Return an argument in a form that Triton accepts. Anything that holds no numpy value is returned as it is."""
    if isinstance(value, np.ndarray):
        return value.view(TensorView)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        items = [adapt(item) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            is_named_tuple = hasattr(value, "_fields")
            return type(value)(*items) if is_named_tuple else tuple(items)
    return value


def call_adapted(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return function(*map(adapt, args), **{name: adapt(value) for name, value in keywords.items()})


def binding_arrays(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the function that makes a kernel's binder, through which every launch passes its arguments."""

    def create_function_from_signature(signature: Any, params: Any, backend: Any) -> Any:
        binder = original(signature, params, backend)
        if not isinstance(backend, RiscvBackend):
            return binder

        def bind(*args: Any, **keywords: Any) -> Any:
            try:
                return call_adapted(binder, *args, **keywords)
            except _REFUSALS as error:
                given = dict(zip(signature.parameters, args, strict=False)) | keywords
                for param in params:
                    if param.name in given and not param.is_constexpr:
                        _check_type(param.name, given[param.name])
                # No type is wrong, so the call itself is. Triton's generated binder is called `dynamic_func`.
                raise ArgumentError(str(error).replace("dynamic_func()", "the launch:")) from None

        return bind

    return create_function_from_signature


def _check_type(name: str, value: Any) -> None:
    """Raise an error that names the parameter if Triton has no type for this value."""
    try:
        mangle_type(adapt(value))
    except _REFUSALS:
        if hasattr(value, "data_ptr") or isinstance(value, np.ndarray):
            problem = f"has elements of {getattr(value, 'dtype', 'no type')}, which Triton lacks"
        elif isinstance(value, int):
            problem = "does not fit in 64 bits"
        else:
            problem = f"is a {type(value).__name__}: pass an array, a tensor, a number or a tuple of those"
        raise ArgumentError(f"`{name}` {problem}") from None


def describing_arrays(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """Let the constructor of a `TensorDescriptor` take a numpy array."""

    def __post_init__(descriptor: Any) -> None:
        descriptor.base = adapt(descriptor.base)
        original(descriptor)

    return __post_init__


def describing_whole_arrays(original: Callable[..., Any]) -> Any:
    """Let `TensorDescriptor.from_tensor` take a numpy array."""
    return staticmethod(lambda *args, **keywords: call_adapted(original, *args, **keywords))
