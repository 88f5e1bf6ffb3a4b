"""Ops that Inductor would leave to torch's CPU library, written in simpler ones that it makes kernels for."""

from typing import Any

import torch
import torch.nn.functional as F
from torch._inductor.decomposition import select_decomp_table

aten = torch.ops.aten
_PADDING_MASK = 1  # a `mask_type`: a row for each sequence. The others broadcast against the scores as they are.


def decompositions() -> dict[Any, Any]:
    return {
        **select_decomp_table(),
        aten.convolution.default: _convolution,
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }


def _convolution(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, groups: int
) -> Any:
    """Inductor's kernels take no bias, and two or three axes."""
    if bias is not None:
        plain = aten.convolution(x, weight, None, stride, padding, dilation, transposed, extra, groups)
        return plain + bias.reshape(-1, *[1] * (weight.dim() - 2))
    if weight.dim() == 3:
        steps = [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *extra]
        return aten.convolution(x.unsqueeze(-2), weight.unsqueeze(-2), None, *steps, groups).squeeze(-2)
    return NotImplemented


def _attention(
    query: Any, key: Any, value: Any, width: int, heads: int, qkv_weight: Any, qkv_bias: Any, weight: Any, bias: Any,
    mask: Any = None, need_weights: bool = True, average_attn_weights: bool = True, mask_type: int | None = None,
) -> Any:  # fmt: skip
    """What `nn.MultiheadAttention` calls for inference."""
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _PADDING_MASK else mask) != 0, -torch.inf)
    shares = scores.softmax(-1)
    mixed = F.linear((shares @ v).transpose(1, 2).flatten(2), weight, bias)
    if not need_weights:
        return mixed, query.new_empty(0)
    return mixed, shares.mean(1) if average_attn_weights else shares


def _encoder_layer(x: Any, *rest: Any, **keywords: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls for inference."""
    attention, (use_gelu, norm_first, eps) = rest[:6], rest[6:9]
    first_norm, second_norm, up, down = (rest[at : at + 2] for at in range(9, 17, 2))
    masking = dict(zip(("mask", "mask_type"), rest[17:], strict=False)) | keywords

    def attend(x: Any) -> Any:
        return _attention(x, x, x, *attention, **masking)[0]

    def feed_forward(x: Any) -> Any:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *up)), *down)

    for part, (scale, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + part(F.layer_norm(x, x.shape[-1:], scale, shift, eps))
        else:
            x = F.layer_norm(x + part(x), x.shape[-1:], scale, shift, eps)
    return x
