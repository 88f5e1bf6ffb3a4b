"""`sort` and `topk`. The values become integer keys that are in the wanted order, and a kernel orders their indices.

Equal values keep the order of their indices, and NaN is the greatest value, as in torch's stable sort.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, no_type_check

import torch
import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import Length, Operator, Tensor, block_length

_MOST_TO_SELECT = 128  # Each takes a pass of vector code over the row. For more, the scalar merge sort is cheaper.
_LONGEST_BLOCK = 4096


def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    return _first_in_order(x, dim, descending, count=None)


def topk(x: Tensor, k: Length, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return _first_in_order(x, dim, largest, count=k)


def _first_in_order(x: Tensor, dim: int, descending: bool, count: Length | None) -> tuple[Tensor, Tensor]:
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    keys = _keys(x).transpose(dim, -1)
    rows = (~keys if descending else keys).reshape(math.prod(keys.shape[:-1]), keys.shape[-1])
    selects = isinstance(count, int) and count <= _MOST_TO_SELECT
    order = Select(int(count or 0))(rows) if selects else MergeSort()(rows)[:, :count]
    indices = order.reshape(*keys.shape[:-1], order.shape[1]).transpose(dim, -1).contiguous()
    return x.gather(dim, indices), indices


def _keys(x: Tensor) -> Tensor:
    """Integers that are in the order of the values. A float's are its bits, with sign and magnitude made one number."""
    integer = torch.int64 if x.element_size() == 8 or x.dtype == torch.uint32 else torch.int32
    if x.dtype == torch.uint64:
        return x.to(integer) ^ torch.iinfo(integer).min
    if not x.is_floating_point():
        return x.to(integer)
    greatest = torch.iinfo(integer).max
    bits = (x if x.element_size() == 8 else x.float()).view(integer)
    magnitude = bits & greatest
    return torch.where(x != x, greatest, torch.where(bits < 0, -magnitude, magnitude))


@dataclass(frozen=True)
class Select(Operator):
    """Takes rows of keys, and gives the indices of each row's least few, in order."""

    needs_dense_tensors: ClassVar[bool] = True

    count: int

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        return [tensors[0].new_empty(tensors[0].shape[0], self.count, dtype=torch.int64)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (keys,), (order,) = tensors, results
        rows, length = keys.shape
        limits = torch.iinfo(keys.dtype)
        arguments = {
            "keys": keys, "order": order, "length": length, "COUNT": self.count,
            "LEAST": limits.min, "GREATEST": limits.max, "BLOCK": block_length(length, _LONGEST_BLOCK),
        }  # fmt: skip
        yield Call(select, (rows, 1, 1), arguments)


@no_type_check
@triton.jit
def select(
    keys, order, length, COUNT: tl.constexpr, LEAST: tl.constexpr, GREATEST: tl.constexpr, BLOCK: tl.constexpr
):  # fmt: skip
    """Each pass finds the first element, by key and then by index, that comes after the one which was found last."""
    keys += tl.program_id(0) * length
    greatest = tl.full((), GREATEST, keys.dtype.element_ty)
    last_key, last_index = tl.full((), LEAST, greatest.dtype), -1
    for rank in range(COUNT):
        best_key, best_start = greatest, 0
        for start in range(0, length, BLOCK):
            key, index, is_left = _candidates(keys, start, length, last_key, last_index, BLOCK)
            least = tl.min(tl.where(is_left, key, greatest))
            best_start, best_key = tl.where(least < best_key, start, best_start), min(least, best_key)
        # The first block with that key holds the element. Only the greatest key may have to be looked for further on.
        best_index = tl.cast(length, tl.int32)
        while (best_index == length) & (best_start < length):
            key, index, is_left = _candidates(keys, best_start, length, last_key, last_index, BLOCK)
            best_index = tl.min(tl.where(is_left & (key == best_key), index, length))
            best_start += BLOCK
        last_key, last_index = best_key, best_index
        tl.store(order + tl.program_id(0) * COUNT + rank, best_index)


@no_type_check
@triton.jit
def _candidates(keys, start, length, last_key, last_index, BLOCK: tl.constexpr):
    index = start + tl.arange(0, BLOCK)
    key = tl.load(keys + index, index < length)
    return key, index, (index < length) & ((key > last_key) | ((key == last_key) & (index > last_index)))


@dataclass(frozen=True)
class MergeSort(Operator):
    """Takes rows of keys, and gives the indices of each row in order."""

    needs_dense_tensors: ClassVar[bool] = True

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        return [
            torch.empty_like(tensors[0], dtype=torch.int64, memory_format=torch.contiguous_format) for _ in range(2)
        ]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (keys,), (order, spare) = tensors, results
        rows, length = keys.shape
        yield Call(merge_sort, (rows, 1, 1), {"keys": keys, "order": order, "spare": spare, "length": length})


@no_type_check
@triton.jit
def merge_sort(keys, order, spare, length):
    """Each round merges twice, into `spare` and back, so the runs that are in order grow fourfold."""
    first = tl.program_id(0) * length
    for start in range(0, length, 1024):
        index = start + tl.arange(0, 1024)
        tl.store(order + first + index, index, index < length)
    run = tl.full((), 1, tl.int64)
    while run < length:
        _merge_runs(keys + first, order + first, spare + first, length, run)
        _merge_runs(keys + first, spare + first, order + first, length, 2 * run)
        run *= 4


@no_type_check
@triton.jit
def _merge_runs(keys, source, target, length, run):
    for start in range(0, length, 2 * run):
        middle, end = min(start + run, length), min(start + 2 * run, length)
        left, right = start, middle
        for position in range(start, end):
            # A run that is used up still reads an element of the row, which is then not taken.
            from_left, from_right = tl.load(source + min(left, end - 1)), tl.load(source + min(right, end - 1))
            in_order = tl.load(keys + from_left) <= tl.load(keys + from_right)
            takes_left = (left < middle) & ((right == end) | in_order)
            tl.store(target + position, tl.where(takes_left, from_left, from_right))
            left, right = left + takes_left.to(tl.int64), right + 1 - takes_left.to(tl.int64)
