"""Scaled dot-product attention, as flash attention: the scores are never all in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import no_type_check

import triton
import triton.language as tl

from tritonrv.machine.target import Target
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import Operator, Tensor, block_length, ceil_divide

_MOST_QUERIES, _MOST_KEYS = 64, 64  # in a block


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
        (batch, heads, query_count, width), (_, _, key_count, value_width) = queries.shape, values.shape
        block = block_length(query_count, _MOST_QUERIES)
        arguments = {
            "queries": queries, "keys": keys, "values": values, "mask": masks[0] if masks else None, "out": out,
            "query_strides": queries.stride(), "key_strides": keys.stride(), "value_strides": values.stride(),
            "mask_strides": masks[0].stride() if masks else None, "out_strides": out.stride(),
            "query_count": query_count, "key_count": key_count, "heads_a_key": heads // keys.shape[1],
            "SCALE": self.scale, "IS_CAUSAL": self.is_causal, "WIDTH": width, "VALUE_WIDTH": value_width,
            "BLOCK_QUERIES": block, "BLOCK_KEYS": block_length(key_count, _MOST_KEYS),
        }  # fmt: skip
        multiply_adds = batch * heads * query_count * key_count * (width + value_width) // (2 if self.is_causal else 1)
        yield Call(attention, (ceil_divide(query_count, block), heads, batch), arguments, multiply_adds)


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """As `F.scaled_dot_product_attention`, for tensors whose leading axes are the same but for the heads."""
    shape = query.shape[:-1]
    tensors = [query, key, value] if mask is None else [query, key, value, mask.expand(*shape, key.shape[-2])]
    with_four_axes = [each[(None,) * (4 - each.dim())].flatten(0, -4) for each in tensors]
    operator = Attention(query.shape[-1] ** -0.5 if scale is None else scale, is_causal)
    return operator(*with_four_axes).reshape(*shape, value.shape[-1])


@no_type_check
@triton.jit
def attention(
    queries, keys, values, mask, out, query_strides, key_strides, value_strides, mask_strides, out_strides,
    query_count, key_count, heads_a_key, SCALE: tl.constexpr, IS_CAUSAL: tl.constexpr,
    WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr,
):  # fmt: skip
    head, batch = tl.program_id(1), tl.program_id(2)
    first_query = tl.program_id(0) * BLOCK_QUERIES
    query = first_query + tl.arange(0, BLOCK_QUERIES)[:, None]
    feature, value_feature = tl.arange(0, WIDTH)[None, :], tl.arange(0, VALUE_WIDTH)[None, :]
    query_block = tl.load(_at(queries, query_strides, batch, head, query, feature), query < query_count, other=0)

    # The largest score starts finite, so that a query which has seen no key yet has weights of zero, and not NaN.
    largest = tl.full([BLOCK_QUERIES], -3.4028234663852886e38, tl.float32)
    denominator = tl.zeros([BLOCK_QUERIES], tl.float32)
    numerator = tl.zeros([BLOCK_QUERIES, VALUE_WIDTH], tl.float32)
    for start in range(0, min(key_count, first_query + BLOCK_QUERIES) if IS_CAUSAL else key_count, BLOCK_KEYS):
        key, key_head = start + tl.arange(0, BLOCK_KEYS), head // heads_a_key
        exists = key[:, None] < key_count
        key_block = tl.load(_at(keys, key_strides, batch, key_head, key[:, None], feature), exists, other=0)
        value_block = tl.load(_at(values, value_strides, batch, key_head, key[:, None], value_feature), exists, other=0)

        scores, visible = tl.dot(query_block, key_block.T) * SCALE, key[None, :] < key_count
        if mask is not None:
            given = tl.load(_at(mask, mask_strides, batch, head, query, key[None, :]), visible & (query < query_count))
            scores = tl.where(given, scores, float("-inf")) if given.dtype == tl.int1 else scores + given
        if IS_CAUSAL:
            visible &= key[None, :] <= query
        scores = tl.where(visible, scores, float("-inf"))

        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, correction = tl.exp(scores - new_largest[:, None]), tl.exp(largest - new_largest)
        denominator = denominator * correction + tl.sum(weights, 1)
        numerator = tl.dot(weights.to(value_block.dtype), value_block, numerator * correction[:, None])
        largest = new_largest

    share = 1 / tl.where(denominator == 0, 1, denominator)  # As in torch, a query that sees no key gives zeros.
    tl.store(_at(out, out_strides, batch, head, query, value_feature), numerator * share[:, None], query < query_count)


@no_type_check
@triton.jit
def _at(tensor, strides, batch, head, row, column):
    return tensor + batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3]
