"""What the caller of a model passes and gets back, and the checks of that in Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.export.graph_signature import ConstantArgument
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tritonrv.artifacts.graph.formulas import Formula, Size, evaluate
from tritonrv.artifacts.graph.graph import Condition
from tritonrv.errors import Error
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.program.sizes import Sizes


@dataclass(frozen=True, eq=False)
class Array:
    """A tensor that lies in the caller's memory, without gaps: in row-major order, or else channels last."""

    name: str
    dtype: Any
    shape: tuple[Formula, ...]
    is_channels_last: bool
    shape_text: str

    @staticmethod
    def of(name: str, example: Tensor, sizes: Sizes) -> "Array":
        differs = example.dim() == 4 and not statically_known_true(example.shape[1] == 1)
        is_channels_last = differs and suggest_memory_format(example) == torch.channels_last
        shape_text = ", ".join(map(sizes.text, example.shape))
        return Array(name, example.dtype, tuple(map(sizes.formula, example.shape)), is_channels_last, shape_text)

    @property
    def memory_format(self) -> Any:
        return torch.channels_last if self.is_channels_last else torch.contiguous_format

    def lengths(self, sizes: Mapping[Size, int]) -> tuple[int, ...]:
        return tuple(evaluate(length, sizes) for length in self.shape)


@dataclass(frozen=True)
class Number:
    """An integer that depends on the sizes."""

    name: str
    formula: Formula


@dataclass(frozen=True)
class Fixed:
    """A Python value that `torch.export` has built into the program."""

    name: str
    value: object


Leaf = Array | Number | Fixed


def leaf_of(name: str, node: Any, argument: Any, sizes: Sizes) -> Leaf:
    """`argument` is what the exported program's signature says of the node."""
    if isinstance(argument, ConstantArgument):
        return Fixed(name, argument.value)
    value = node.meta["val"]
    return Array.of(name, value, sizes) if isinstance(value, torch.Tensor) else Number(name, sizes.formula(value))


def result_names(count: int) -> list[str]:
    return ["result"] if count == 1 else [f"result{number}" for number in range(count)]


@dataclass(frozen=True)
class Interface:
    inputs: list[Leaf]
    outputs: list[Leaf]
    input_tree: Any  # how the inputs are nested in the arguments and keywords,
    output_tree: Any  # and the outputs in the result
    sources: dict[Size, tuple[int, int | None]]  # the input that gives each size, and the axis if it is a tensor
    conditions: list[Condition]

    def flatten(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[list[Any], dict[Size, int]]:
        """Return a value for each of `inputs`, and the sizes. Raise if the model was not compiled for them."""
        try:
            values = self.input_tree.flatten_up_to((tuple(arguments), dict(keywords)))
        except ValueError:
            names = ", ".join(each.name for each in self.inputs)
            raise Error(f"the model takes {names}. Pass them by position or by name, as the example did.") from None
        for leaf, value in zip(self.inputs, values, strict=True):
            _check_kind(leaf, value)

        sizes = {
            size: values[at] if axis is None else values[at].shape[axis] for size, (at, axis) in self.sources.items()
        }
        for size, value in sizes.items():
            if not size.least <= value <= size.most:
                raise Error(f"{size.meaning} is {value}, but the model was compiled for {size.least} to {size.most}")
        given = ", ".join(f"{size.name} is {value}" for size, value in sizes.items())
        for condition in self.conditions:
            if not evaluate(condition.holds, sizes):
                raise Error(f"the model needs {condition.text}, but {given}")
        for leaf, value in zip(self.inputs, values, strict=True):
            if isinstance(leaf, Array) and tuple(value.shape) != leaf.lengths(sizes):
                raise Error(f"`{leaf.name}` must have the shape {leaf.lengths(sizes)}, not {tuple(value.shape)}")
            if isinstance(leaf, Number) and value != evaluate(leaf.formula, sizes):
                raise Error(f"`{leaf.name}` must be {evaluate(leaf.formula, sizes)}, not {value}")
        return values, sizes


def _check_kind(leaf: Leaf, value: Any) -> None:
    if isinstance(leaf, Fixed):
        if isinstance(value, torch.Tensor) or value != leaf.value:
            raise Error(f"`{leaf.name}` was {leaf.value!r} when the model was exported, and can't be changed")
    elif isinstance(leaf, Number):
        if not isinstance(value, int):
            raise Error(f"`{leaf.name}` must be an int, not a {type(value).__name__}")
    elif not isinstance(value, torch.Tensor):
        raise Error(f"`{leaf.name}` must be a tensor, not a {type(value).__name__}")
    elif value.dtype != leaf.dtype:
        raise Error(f"`{leaf.name}` must be of {leaf.dtype}, not of {value.dtype}")
    elif value.dim() != len(leaf.shape):
        raise Error(f"`{leaf.name}` must have the shape ({leaf.shape_text}), not {tuple(value.shape)}")
