"""Ops that Inductor would leave to torch's CPU library, written in simpler ones that it makes kernels for."""

from typing import Any

import torch
import torch.nn.functional as F
from torch._inductor.decomposition import select_decomp_table

aten = torch.ops.aten
# A mask of this `mask_type` has a row for each sequence. The other types broadcast against the scores as they are.
_PADDING_MASK = 1


def decompositions() -> dict[Any, Any]:
    return {
        **select_decomp_table(),
        aten.convolution.default: _convolution,
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }


def _convolution(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: bool, output_padding: Any,
    groups: int,
) -> Any:  # fmt: skip
    """Inductor's kernels take no bias, and need two or three spatial axes."""
    spatial_axes = weight.dim() - 2
    if bias is not None:
        unbiased = aten.convolution(x, weight, None, stride, padding, dilation, transposed, output_padding, groups)
        return unbiased + bias.reshape(-1, *[1] * spatial_axes)
    if spatial_axes == 1:  # treat the input as an image of one row
        geometry = [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *output_padding]
        return aten.convolution(x.unsqueeze(-2), weight.unsqueeze(-2), None, *geometry, groups).squeeze(-2)
    return NotImplemented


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
