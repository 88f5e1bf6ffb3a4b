"""numpy arrays and scalars as arguments. Triton takes only what looks like a torch tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from triton._utils import type_canonicalisation_dict

from tritonrv.errors import Error
from tritonrv.plugin.compiler import RiscvBackend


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
    """An argument as Triton can take it."""
    if isinstance(value, np.ndarray):
        if str(value.dtype) not in type_canonicalisation_dict:
            raise Error(f"Triton has no element type for an array of {value.dtype}: convert it with `astype`")
        return value.view(TensorView)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        items = [adapt(item) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def call_adapted(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return function(*map(adapt, args), **{name: adapt(value) for name, value in keywords.items()})


def binding_arrays(original: Callable[..., Any]) -> Callable[..., Any]:
    """Every launch passes its arguments through a binder that this function makes."""

    def create_function_from_signature(signature: Any, params: Any, backend: Any) -> Any:
        binder = original(signature, params, backend)
        if not isinstance(backend, RiscvBackend):
            return binder
        return lambda *args, **keywords: call_adapted(binder, *args, **keywords)

    return create_function_from_signature


def describing_arrays(original: Callable[[Any], None]) -> Callable[[Any], None]:
    def __post_init__(descriptor: Any) -> None:
        descriptor.base = adapt(descriptor.base)
        original(descriptor)

    return __post_init__


def describing_whole_arrays(original: Callable[..., Any]) -> Any:
    return staticmethod(lambda *args, **keywords: call_adapted(original, *args, **keywords))
