"""Ops that Inductor would leave to torch's CPU library, written in our operators or in simpler ops."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch._inductor.decomposition import select_decomp_table

from tritonrv.machine.target import Target
from tritonrv.models.operators import sorting
from tritonrv.models.operators.convolution_layers import convolution_layer, convolve
from tritonrv.models.operators.panels import panel_width

aten = torch.ops.aten
# A mask of this `mask_type` has a row for each sequence. The other types broadcast against the scores as they are.
_PADDING_MASK = 1


def decompositions(target: Target) -> dict[Any, Any]:
    """The whole table for `torch.compile`."""
    convolution = partial(_convolution, packed_width=panel_width(target))
    return {**select_decomp_table(), **TRANSFORMER_LAYERS, **SORTS, aten.convolution.default: convolution}


def _convolution(x: Any, weight: Any, bias: Any, *geometry: Any, packed_width: int) -> Any:
    if layer := convolution_layer(weight, *geometry, packed_width=packed_width):
        return convolve(layer, x, weight, bias)
    return NotImplemented if bias is None else convolution_with_bias_apart(x, weight, bias, *geometry)


def convolution_with_bias_apart(x: Any, weight: Any, bias: Any, *geometry: Any) -> Any:
    """Inductor has a kernel for three spatial axes, but it takes no bias."""
    result = aten.convolution(x, weight, None, *geometry)
    return result if bias is None else result + bias.reshape(-1, *[1] * (weight.dim() - 2))


def _attention(
    query: Any, key: Any, value: Any, width: int, heads: int, qkv_weight: Any, qkv_bias: Any, weight: Any, bias: Any,
    mask: Any = None, need_weights: bool = True, average_attn_weights: bool = True, mask_type: int | None = None,
) -> Any:  # fmt: skip
    """`nn.MultiheadAttention` calls this op for inference."""
    projections = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*projection).unflatten(-1, (heads, -1)).transpose(1, 2) for projection in projections)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        if mask_type == _PADDING_MASK:
            mask = mask[:, None, None]
        scores = scores.masked_fill(mask != 0, -torch.inf)
    probabilities = scores.softmax(-1)
    joined_heads = (probabilities @ v).transpose(1, 2).flatten(2)
    output = F.linear(joined_heads, weight, bias)
    if not need_weights:
        return output, query.new_empty(0)
    return output, probabilities.mean(1) if average_attn_weights else probabilities


def _encoder_layer(
    x: Any, width: int, heads: int, qkv_weight: Any, qkv_bias: Any, out_weight: Any, out_bias: Any,
    use_gelu: bool, norm_first: bool, eps: float,
    first_scale: Any, first_shift: Any, second_scale: Any, second_shift: Any,
    up_weight: Any, up_bias: Any, down_weight: Any, down_bias: Any,
    mask: Any = None, mask_type: int | None = None,
) -> Any:  # fmt: skip
    """`nn.TransformerEncoderLayer` calls this op for inference."""

    def attend(x: Any) -> Any:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        output, _ = _attention(x, x, x, width, heads, *weights, mask=mask, mask_type=mask_type)
        return output

    def feed_forward(x: Any) -> Any:
        activation = F.gelu if use_gelu else F.relu
        return F.linear(activation(F.linear(x, up_weight, up_bias)), down_weight, down_bias)

    for sublayer, scale, shift in ((attend, first_scale, first_shift), (feed_forward, second_scale, second_shift)):
        if norm_first:
            x = x + sublayer(F.layer_norm(x, x.shape[-1:], scale, shift, eps))
        else:
            x = F.layer_norm(x + sublayer(x), x.shape[-1:], scale, shift, eps)
    return x


TRANSFORMER_LAYERS = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
SORTS = {aten.sort.default: sorting.sort, aten.sort.stable: sorting.sort, aten.topk.default: sorting.topk}
