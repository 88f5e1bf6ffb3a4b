"""Scaled dot-product attention, as flash attention: the scores are never all in memory.

The heads of queries that share one head of keys are rows of the same products, so each key is loaded once for all of
them. The work follows the keys that can be seen: a block of queries skips those before the first and after the last
that its mask shows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import no_type_check

import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import Operator, Tensor, block_length, ceil_divide, with_four_axes

_MOST_ROWS, _MOST_KEYS = 64, 64  # in a block
_SCANNED_KEYS = tl.constexpr(128)  # how many of a mask's columns are searched at a time


@dataclass(frozen=True)
class Attention(Operator):
    """Takes queries, keys, values and perhaps a mask, each of [batch, heads, positions, last axis].

    Several heads of queries may share one of keys and values. The result has its heads side by side in memory, which
    is how the next linear layer takes them.
    """

    scale: float
    is_causal: bool

    def results(self, *tensors: Tensor) -> Sequence[Tensor]:
        queries, _, values, *_ = tensors
        batch, heads, length, _ = queries.shape
        return [queries.new_empty(batch, length, heads, values.shape[3]).transpose(1, 2)]

    def calls(self, target: Target, results: Sequence[Tensor], *tensors: Tensor) -> Iterator[Call]:
        (queries, keys, values, *masks), (out,) = tensors, results
        (batch, heads, query_count, width), (_, key_heads, key_count, value_width) = queries.shape, values.shape
        group = heads // key_heads
        block = block_length(query_count, _MOST_ROWS // group)
        arguments = {
            "queries": queries, "keys": keys, "values": values, "mask": masks[0] if masks else None, "out": out,
            "query_strides": queries.stride(), "key_strides": keys.stride(), "value_strides": values.stride(),
            "mask_strides": masks[0].stride() if masks else None, "out_strides": out.stride(),
            "query_count": query_count, "key_count": key_count,
            "SCALE": self.scale, "IS_CAUSAL": self.is_causal, "WIDTH": width, "VALUE_WIDTH": value_width,
            "GROUP": group, "BLOCK_QUERIES": block, "BLOCK_KEYS": block_length(key_count, _MOST_KEYS),
        }  # fmt: skip
        multiply_adds = batch * heads * query_count * key_count * (width + value_width) // (2 if self.is_causal else 1)
        yield Call(attention, (ceil_divide(query_count, block), key_heads, batch), arguments, multiply_adds)


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """As `F.scaled_dot_product_attention`, for tensors whose leading axes are the same but for the heads."""
    shape = query.shape[:-1]
    tensors = [query, key, value] if mask is None else [query, key, value, mask.expand(*shape, key.shape[-2])]
    operator = Attention(query.shape[-1] ** -0.5 if scale is None else scale, is_causal)
    result = operator(*map(with_four_axes, tensors))
    return result if query.dim() == 4 else result.reshape(*shape, value.shape[-1])


@no_type_check
@triton.jit
def attention(
    queries, keys, values, mask, out, query_strides, key_strides, value_strides, mask_strides, out_strides,
    query_count, key_count, SCALE: tl.constexpr, IS_CAUSAL: tl.constexpr, GROUP: tl.constexpr,
    WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr,
):  # fmt: skip
    """A program takes a block of queries, in the `GROUP` heads that share one head of keys."""
    tensors = queries, keys, values, out
    strides = query_strides, key_strides, value_strides, mask_strides, out_strides
    first_query = tl.program_id(0) * BLOCK_QUERIES
    # One query, as in decoding, gets code of its own. Its rows are then known, and all their sums stay in registers.
    if query_count == 1:
        _attend_block(
            tensors, mask, strides, 0, 1, key_count, SCALE, IS_CAUSAL, GROUP, WIDTH, VALUE_WIDTH, 1, BLOCK_KEYS
        )
    else:
        _attend_block(
            tensors, mask, strides, first_query, query_count, key_count,
            SCALE, IS_CAUSAL, GROUP, WIDTH, VALUE_WIDTH, BLOCK_QUERIES, BLOCK_KEYS,
        )  # fmt: skip


@no_type_check
@triton.jit
def _attend_block(
    tensors, mask, strides, first_query, query_count, key_count,
    SCALE: tl.constexpr, IS_CAUSAL: tl.constexpr, GROUP: tl.constexpr,
    WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr,
):  # fmt: skip
    """Each row is one query in one head."""
    queries, keys, values, out = tensors
    key_head, batch = tl.program_id(1), tl.program_id(2)
    row = tl.arange(0, BLOCK_QUERIES * GROUP)[:, None]
    query, head = first_query + row // GROUP, key_head * GROUP + row % GROUP
    row_exists = row < (query_count - first_query) * GROUP
    feature, value_feature = tl.arange(0, WIDTH)[None, :], tl.arange(0, VALUE_WIDTH)[None, :]
    query_block = tl.load(_at(queries, strides[0], batch, head, query, feature), row_exists, other=0)

    first_key, end_key = 0, min(key_count, first_query + BLOCK_QUERIES) if IS_CAUSAL else key_count
    if mask is not None:
        mask_rows = _at(mask, strides[3], batch, head, query, 0)
        if mask.dtype.element_ty == tl.int1:
            first_key, end_key = _shown_keys(mask_rows, strides[3][3], row_exists, end_key)

    # The largest score starts finite, so that a query which has seen no key yet has weights of zero, and not NaN.
    largest = tl.full([BLOCK_QUERIES * GROUP], -3.4028234663852886e38, tl.float32)
    denominator = tl.zeros([BLOCK_QUERIES * GROUP], tl.float32)
    numerator = tl.zeros([BLOCK_QUERIES * GROUP, VALUE_WIDTH], tl.float32)
    for start in range(first_key, end_key, BLOCK_KEYS):
        key = start + tl.arange(0, BLOCK_KEYS)
        exists = key < end_key
        key_block = tl.load(_at(keys, strides[1], batch, key_head, key[:, None], feature), exists[:, None], other=0)
        value_block = tl.load(
            _at(values, strides[2], batch, key_head, key[:, None], value_feature), exists[:, None], other=0
        )

        scores, visible = tl.dot(query_block, key_block.T) * SCALE, exists[None, :]
        if mask is not None:
            given = tl.load(mask_rows + key[None, :] * strides[3][3], visible & row_exists)
            scores = tl.where(given, scores, float("-inf")) if given.dtype == tl.int1 else scores + given
        if IS_CAUSAL:
            visible &= key[None, :] <= query
        scores = tl.where(visible, scores, float("-inf"))

        new_largest = tl.maximum(largest, tl.max(scores, 1))
        correction = tl.exp(largest - new_largest)
        # The weights past the last key are zero already. Saying so lets the compiler stop the product there.
        weights = tl.where(exists[None, :], tl.exp(scores - new_largest[:, None]), 0)
        denominator = denominator * correction + tl.sum(weights, 1)
        numerator = tl.dot(weights.to(value_block.dtype), value_block, numerator * correction[:, None])
        largest = new_largest

    share = 1 / tl.where(denominator == 0, 1, denominator)  # As in torch, a query that sees no key gives zeros.
    tl.store(_at(out, strides[4], batch, head, query, value_feature), numerator * share[:, None], row_exists)


@no_type_check
@triton.jit
def _shown_keys(mask_rows, stride, row_exists, key_count):
    """Return the first key that any of these rows of a boolean mask shows, and one more than the last."""
    first, end = tl.cast(key_count, tl.int32), 0
    for start in range(0, key_count, _SCANNED_KEYS):
        key = start + tl.arange(0, _SCANNED_KEYS)
        given = tl.load(mask_rows + key[None, :] * stride, row_exists & (key[None, :] < key_count), other=0)
        is_shown = tl.reduce_or(given, 0)
        first = min(first, tl.min(tl.where(is_shown, key, key_count)))
        end = max(end, tl.max(tl.where(is_shown, key + 1, 0)))
    return first, end


@no_type_check
@triton.jit
def _at(tensor, strides, batch, head, row, column):
    return tensor + batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3]
