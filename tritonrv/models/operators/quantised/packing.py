"""A quantised linear layer for `torch.compile`, which is given torchao's tensors in each call and not beforehand.

The host packs them in the first call, and again only when their contents have changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.epilogue import Epilogue
from tritonrv.models.operators.operator import Operator, Tensor
from tritonrv.models.operators.quantised.layout import Layout
from tritonrv.models.operators.quantised.linear import QuantisedLinear
from tritonrv.models.operators.quantised.matrix import from_integers


@dataclass(frozen=True)
class PackingLinear(Operator):
    """Takes x, the bias if there is one, the integers, and then the scales and the zeros as far as there are any."""

    needs_dense_tensors: ClassVar[bool] = True
    dtype: Any  # of the result
    has_bias: bool

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        x, integers = tensors[0], tensors[1 + self.has_bias]
        return [x.new_empty(*x.shape[:-1], integers.shape[0], dtype=self.dtype)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (x, *bias), parts = tensors[: 1 + self.has_bias], tensors[1 + self.has_bias :]
        _, _, layout, packed = _packed(parts, target, self.dtype)
        x, out = x.view(-1, layout.depth), results[0].view(-1, layout.columns)
        rounding, product = layout.rounding, QuantisedLinear(layout, self.dtype, Epilogue(self.has_bias))
        rounded = rounding.results(x)
        yield from rounding.calls(target, rounded, x)
        _, *buffers = product.results(*rounded, *packed, *bias)
        yield from product.calls(target, [out, *buffers], *rounded, *packed, *bias)


class _Packed(NamedTuple):
    made_for: tuple[Target, Any]  # with the type of the result
    parts: list[Tensor]  # Copies are compared, because a change inside a tensor subclass leaves no other trace.
    layout: Layout
    tensors: list[Tensor]


_BY_INTEGERS = WeakTensorKeyDictionary()


def _packed(parts: Sequence[Tensor], target: Target, dtype: Any) -> _Packed:
    known: _Packed | None = _BY_INTEGERS.get(parts[0])
    is_alike = known and known.made_for == (target, dtype) and len(known.parts) == len(parts)
    if known and is_alike and all(map(torch.equal, known.parts, parts)):
        return known
    copies = [part.clone() for part in parts]
    matrix = from_integers(*copies)
    layout = Layout.of(matrix, target, dtype)
    _BY_INTEGERS[parts[0]] = packed = _Packed((target, dtype), copies, layout, layout.pack(matrix))
    return packed
