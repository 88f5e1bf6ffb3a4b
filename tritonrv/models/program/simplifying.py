"""Writes an exported program in fewer kinds of op, none of which changes a tensor or depends on its layout."""

from typing import Any

import sympy
import torch
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._export.utils import _detect_fake_mode_from_gm
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from tritonrv.errors import Error
from tritonrv.models.inductor.decompositions import TRANSFORMER_LAYERS
from tritonrv.models.operators.operator import Tensor, ceil_divide
from tritonrv.models.origins import refusal
from tritonrv.models.program.shared_keys import share_keys

aten = torch.ops.aten
_LARGEST_WINDOW = 25  # of a pooling that Inductor always has a kernel for


def simplified(program: Any) -> Any:
    """Return a new program. Composite ops such as `linear` and `einsum` are taken apart, and the rest are kept."""
    table = torch.export.default_decompositions()
    for op in _core_aten_decompositions_post_autograd():
        if not op._can_decompose():
            table.pop(op, None)
    table.update(TRANSFORMER_LAYERS | _DECOMPOSITIONS)
    _forget_derived_ranges(program)
    try:
        program = program.run_decompositions(table)
    except Exception as error:  # torch raises errors of many kinds
        reason = str(error).strip().partition("\n")[0]
        advice = (
            "A tensor that the model changes must be registered with register_buffer.\n"
            "If it is, but has two names or is also a plain attribute, export the model with strict=True."
        )
        raise Error(f"torch can't take this model's ops apart: {type(error).__name__}: {reason}\n{advice}") from error
    for node in list(program.graph.nodes):
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif node.target is aten._assert_tensor_metadata.default:  # It held when the program was traced.
            program.graph.erase_node(node)
        elif node.target in (aten.as_strided.default, aten.as_strided_scatter.default):
            _keep_layout_of_operand(node)
    share_keys(program.graph)
    return program


def _forget_derived_ranges(program: Any) -> None:
    """Loading a program files the range of a derived Dim among those of the symbols, where torch then trips on it."""
    fake_mode = _detect_fake_mode_from_gm(program.graph_module)
    if fake_mode and fake_mode.shape_env:
        ranges = fake_mode.shape_env.var_to_range
        for derived in [key for key in ranges if not isinstance(key, sympy.Symbol)]:
            del ranges[derived]


def _keep_layout_of_operand(node: Any) -> None:
    """`as_strided` reads memory, so its operand must lie as it did in torch, whatever layout we would choose."""
    operand = node.args[0].meta["val"]
    if not (is_non_overlapping_and_dense_or_false(operand) and statically_known_true(operand.storage_offset() == 0)):
        raise refusal(node, f"{node.target} reads a view of another tensor", "Call .contiguous() or .clone() first.")
    strides = operand.stride()

    def in_its_layout(x: Tensor) -> Tensor:
        return x.new_empty_strided(x.shape, strides).copy_(x)

    with node.graph.inserting_before(node):
        copy = node.graph.call_function(in_its_layout, node.args[:1])
    copy.meta = dict(node.args[0].meta)
    node.update_arg(0, copy)


def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, _: float, eps: float) -> Any:
    """As a scale and a shift that depend only on weights. Inference never uses its other two results."""
    wide = torch.promote_types(x.dtype, torch.float32)
    scale = torch.rsqrt(variance.to(wide) + eps) * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    by_channel = -1, *[1] * (x.dim() - 2)
    return (
        x * scale.to(x.dtype).reshape(by_channel) + shift.to(x.dtype).reshape(by_channel),
        x.new_empty(0),
        x.new_empty(0),
    )


def _add_product(addend: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`fusion.py` puts the addition back where it can."""
    product = left @ right if alpha == 1 else left @ right * alpha
    return product if beta == 0 else product + (addend if beta == 1 else addend * beta)


def _attention_in_parts(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor = None, dropout_p: float = 0, is_causal: bool = False,
    **keywords: Any,
) -> Any:  # fmt: skip
    """Attention is kept whole if our kernel can take it. Otherwise it becomes two products and a softmax."""
    has_same_batch = sym_eq(query.shape[:-3], key.shape[:-3]) & sym_eq(key.shape[:-1], value.shape[:-1])
    has_fixed_heads = all(isinstance(length, int) for each in (query, value) for length in each.shape[-3::2])
    is_plain = query.dim() == key.dim() >= 3 and has_fixed_heads and query.shape[-3] % key.shape[-3] == 0
    if is_plain and statically_known_true(has_same_batch) and not dropout_p and query.dtype != torch.float64:
        return NotImplemented
    if attn_mask is not None and attn_mask.dtype == torch.bool:  # the op below only adds its mask
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, dropout_p, is_causal, **keywords)[0]


def _adaptive_average(x: Tensor, lengths: list[int]) -> Any:
    """Inductor has no kernel for large windows of uneven sizes. Each axis can be averaged by itself."""
    if not all(isinstance(each, int) for each in (*x.shape[-2:], *lengths)):
        return NotImplemented
    for axis, (old, new) in zip((-2, -1), zip(x.shape[-2:], lengths, strict=True), strict=True):
        if old % new == 0:
            x = x.unflatten(axis, (new, old // new)).mean(axis)
        else:
            windows = [(at * old // new, ceil_divide((at + 1) * old, new)) for at in range(new)]
            x = torch.stack([x.narrow(axis, start, end - start).mean(axis) for start, end in windows], axis)
    return x


def _average(
    x: Tensor, size: list[int], stride: Any = (), padding: Any = (0,), ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Any:  # fmt: skip
    """Inductor has no kernel for large windows that overlap, and visits all of one that is larger than the image."""
    height, width = size[0], size[-1]
    covers_image = statically_known_true(x.shape[-2] <= height) and statically_known_true(x.shape[-1] <= width)
    if covers_image and not any(padding) and not divisor_override:
        return x.mean((-2, -1), keepdim=True)
    if height * width <= _LARGEST_WINDOW or ceil_mode or (any(padding) and not count_include_pad):
        return NotImplemented
    weight = x.new_full((x.shape[-3], 1, height, width), 1 / (divisor_override or height * width))
    return torch.nn.functional.conv2d(x, weight, None, stride or size, padding, groups=x.shape[-3])


_DECOMPOSITIONS = {
    aten._adaptive_avg_pool2d.default: _adaptive_average,
    aten.avg_pool2d.default: _average,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.addmm.default: _add_product,
    aten.baddbmm.default: _add_product,
    aten.scaled_dot_product_attention.default: _attention_in_parts,
    aten.mv.default: lambda matrix, vector: (vector[None] @ matrix.T)[0],
}
