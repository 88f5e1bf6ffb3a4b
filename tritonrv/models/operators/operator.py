"""What an operator is, and the two torch ops through which all of them are called."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import torch

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call, launch_now
from tritonrv.models.devices import find_device

Tensor: TypeAlias = Any  # a real tensor, or a fake one with symbolic sizes
Length: TypeAlias = Any  # an int or a `torch.SymInt`

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
MOST_TILE_ELEMENTS = 1 << 20  # Triton's limit


@dataclass(frozen=True)
class Operator(ABC):
    needs_dense_tensors: ClassVar[bool] = False  # If so, Inductor hands it contiguous ones. Otherwise any strides do.
    is_in_place: ClassVar[bool] = False  # If so, its one result takes the memory of its first tensor.

    @abstractmethod
    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        """Allocate the results, and any buffer that the launches need beside them."""

    @abstractmethod
    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        """Yield the launches that fill the results."""

    def __call__(self, *tensors: Tensor) -> Tensor:
        """Return the first result."""
        return self.all_results(*tensors)[0]

    def all_results(self, *tensors: Tensor) -> Sequence[Tensor]:
        op, key = self.as_op()
        return list(op(list(tensors), key))

    def as_op(self) -> tuple[Any, str]:
        """Return torch's op, and the key that it must be given after the tensors."""
        _BY_KEY[repr(self)] = self
        return ON_DENSE_TENSORS if self.needs_dense_tensors else ON_ANY_TENSORS, repr(self)


_BY_KEY: dict[str, Operator] = {}  # An op of torch's takes only plain arguments, so it is given an operator's text.
OPERATORS: Mapping[str, Operator] = _BY_KEY


def most(length: Length) -> int:
    """The largest that a length can be."""
    if isinstance(length, int):
        return length
    return int(length.node.shape_env.bound_sympy(length.node.expr).upper)


def block_length(length: Length, longest: int) -> int:
    """A block that holds this length, if it can."""
    return max(min(most(length), longest), 1)


def with_four_axes(x: Tensor) -> Tensor:
    """Return the tensor with axes of length 1 in front, or with its leading axes joined, so that it has four."""
    return x if x.dim() == 4 else x[(None,) * (4 - x.dim())].flatten(0, -4)


def ceil_divide(length: Length, divisor: int) -> Length:
    return (length + (divisor - 1)) // divisor


def view_of(tensor: Tensor) -> object:
    """A key that is equal for real tensors that show the same memory in the same way."""
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()


def _allocate(tensors: list[Tensor], key: str) -> list[Tensor]:
    return list(OPERATORS[key].results(*tensors))


def _run(tensors: list[Tensor], key: str) -> list[Tensor]:
    """Under `torch.compile`, an operator makes its launches when it is called."""
    results, device = _allocate(tensors, key), find_device()
    for call in OPERATORS[key].calls(device.target, results, *tensors):
        launch_now(call, device)
    return results


def _define(name: str, layout: Any) -> Any:
    _library.define(f"{name}(Tensor[] tensors, str key) -> Tensor[]", tags=[layout])
    _library.impl(name, _run, "CPU")
    torch.library.register_fake(f"tritonrv::{name}", _allocate, lib=_library)
    return getattr(torch.ops.tritonrv, name).default


_library = torch.library.Library("tritonrv", "DEF")
ON_ANY_TENSORS = _define("on_any_tensors", torch.Tag.flexible_layout)
ON_DENSE_TENSORS = _define("on_dense_tensors", torch.Tag.needs_contiguous_strides)
