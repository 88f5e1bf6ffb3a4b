"""Puts our operators in the place of torch's products, convolutions, attention and sorts, and packs their weights.

Each new node calls a Python function, which Inductor traces. Those for convolutions give channels-last images, and
Inductor's own kernels keep the layout that they are given. So an image changes its layout only where it enters the
graph and where it leaves, and not even there if that layer is pointwise.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from tritonrv.machine.target import Target
from tritonrv.models.inductor.decompositions import SORTS, convolution_with_bias_apart
from tritonrv.models.operators import panels
from tritonrv.models.operators.attention import attend
from tritonrv.models.operators.convolution_layers import AnyConvolutionLayer, ConvolutionLayer, convolution_layer
from tritonrv.models.operators.matmul import Matmul
from tritonrv.models.operators.operator import FLOATS, Tensor
from tritonrv.models.program.constants import Constants
from tritonrv.models.program.fusion import Fusion
from tritonrv.models.program.replacing import call_before, replace_fused

aten = torch.ops.aten


def use_operators(graph: Any, constants: Constants, target: Target) -> None:
    """Changes the graph in place."""
    _unbroadcast_weights(graph, constants)
    replacer = _Replacer(graph, constants, panels.panel_width(target))
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.bmm.default) and node.meta["val"].dtype in FLOATS:
            replacer.product(node)
        elif node.target is aten.convolution.default:
            replacer.convolution(node)
        elif node.target is aten.scaled_dot_product_attention.default:
            replacer.attention(node)
        elif node.target in SORTS:
            node.target = SORTS[node.target]
    constants.drop_unused()


def _unbroadcast_weights(graph: Any, constants: Constants) -> None:
    """torch broadcasts a linear layer's weight over the batch if it can't join the rows of the input."""
    for node in graph.find_nodes(op="call_function", target=aten.bmm.default):
        weight = constants.get(node.args[1])
        if weight is not None and weight.numel() and (weight.stride(0) == 0 or len(weight) == 1):
            node.update_arg(1, constants.add(weight[0]))
    constants.drop_unused()


class _Replacer:
    def __init__(self, graph: Any, constants: Constants, packed_width: int) -> None:
        self.graph, self.constants, self.packed_width = graph, constants, packed_width
        self._tied = {node for node in constants.values if constants.is_tied(node)}
        # A weight that several layers use is packed once, so no layer's scale may be folded into it.
        self._shared = {node for node in constants.values if len(node.users) > 1}
        self._packed: dict[object, Any] = {}

    def product(self, node: Any) -> None:
        """A tied weight is read where it lies, so that it is stored once."""
        x, right = node.args
        weight = self.constants.get(right)
        packs = weight is not None and weight.dim() == 2 and weight.numel() > 0 and right not in self._tied
        own_weight = weight if packs and right not in self._shared else None
        fusion = Fusion([node], channel_axis=-1, own_weight=own_weight, may_shift=True, takes_residual=True)
        fusion.follow(self.constants)
        operator = Matmul(fusion.epilogue(has_bias=fusion.bias is not None))
        if packs and weight is not None:
            operator = replace(operator, packed_width=self.packed_width, packed_columns=weight.shape[1])
            right = self._pack(right, "product", lambda: self._pack_matrix(_scaled(weight, fusion.scale)))
        bias = [] if fusion.bias is None else [self.constants.add(_as_bias(fusion.bias, node))]
        shape = fusion.last.meta["val"].shape

        def multiply(x: Tensor, right: Tensor, *extras: Tensor) -> Tensor:
            x = x[None] if x.dim() == 2 else x
            right = right.expand(x.shape[0], -1, -1) if right.dim() == 2 else right
            if operator.epilogue.has_residual:
                extras = *extras[:-1], extras[-1].reshape(*x.shape[:2], extras[-1].shape[-1])
            return operator(x, right, *extras).reshape(shape)

        replace_fused(fusion, multiply, [x, right, *bias])

    def convolution(self, node: Any) -> None:
        x, weight, bias, *geometry = node.args
        layer = convolution_layer(weight.meta["val"], *geometry, packed_width=self.packed_width)
        if not layer:
            node.target = convolution_with_bias_apart
            return
        x, layer = _without_padding(x, layer)
        known_weight, known_bias = self.constants.get(weight), self.constants.get(bias)
        fusion = Fusion(
            [node], channel_axis=1, own_weight=None if weight in self._shared else known_weight,
            may_shift=bias is None or known_bias is not None, takes_residual=layer.takes_residual, bias=known_bias,
        )  # fmt: skip
        fusion.follow(self.constants)
        has_bias = bias is not None or fusion.bias is not None
        layer = replace(layer, epilogue=fusion.epilogue(has_bias), channels_first=_leaves_channels_first(fusion.last))

        if known_weight is not None:
            how = type(layer), layer.window, layer.groups
            weight = self._pack(weight, how, lambda: layer.pack(_scaled_filters(layer, known_weight, fusion.scale)))
        else:
            weight = call_before(node, node, layer.pack, [weight])
        if fusion.bias is not None:
            bias = self.constants.add(layer.pack_bias(_as_bias(fusion.bias, node)))
        elif bias is not None:
            bias = call_before(node, node, layer.pack_bias, [bias])
        replace_fused(fusion, layer.apply, [x, weight] + ([bias] if has_bias else []))

    def attention(self, node: Any) -> None:
        """`preparing.py` has left only the attention that our kernel can take."""
        named = node.normalized_arguments(self.graph.owning_module, normalize_to_only_use_kwargs=True).kwargs
        node.target, node.kwargs = attend, {}
        node.args = tuple(named[name] for name in ("query", "key", "value", "attn_mask", "is_causal", "scale"))

    def _pack_matrix(self, weight: Tensor) -> Tensor:
        return panels.pack(weight.T[None, :, None, :], self.packed_width)

    def _pack(self, weight: Any, how: object, pack: Callable[[], Tensor]) -> Any:
        if (weight, how) not in self._packed:
            self._packed[weight, how] = self.constants.add(pack())
        return self._packed[weight, how]


def _scaled(weight: Tensor, scale: Tensor | None) -> Tensor:
    return weight if scale is None else (weight * scale.to(_wide(weight))).to(weight.dtype)


def _scaled_filters(layer: AnyConvolutionLayer, weight: Tensor, scale: Tensor | None) -> Tensor:
    if scale is None:
        return weight
    if isinstance(layer, ConvolutionLayer):
        return _scaled(weight.flatten(1), scale[:, None]).reshape(weight.shape)
    by_group = weight.reshape(layer.groups, layer.channels // layer.groups, layer.filters // layer.groups, -1)
    return _scaled(by_group, scale.reshape(layer.groups, 1, -1, 1)).reshape(weight.shape)


def _as_bias(bias: Tensor, layer: Any) -> Tensor:
    return bias.to(_wide(layer.meta["val"])).contiguous()


def _wide(tensor: Tensor) -> Any:
    """The type in which a layer's sums are kept."""
    return torch.promote_types(tensor.dtype, torch.float32)


def _without_padding(x: Any, layer: AnyConvolutionLayer) -> tuple[Any, AnyConvolutionLayer]:
    """Zeros that the model puts round the image itself become part of the layer's border."""
    if x.target is not aten.constant_pad_nd.default or not isinstance(layer, ConvolutionLayer):
        return x, layer
    image, zeros, *value = x.args
    are_plain = all(isinstance(count, int) and count >= 0 for count in zeros) and not any(value)
    if not are_plain or len(zeros) > 2 * (x.meta["val"].dim() - 2):
        return x, layer
    left, right, top, bottom = (own + more for own, more in zip(layer.border, [*zeros, 0, 0, 0, 0], strict=False))
    return image, replace(layer, border=(left, right, top, bottom))


def _leaves_channels_first(node: Any) -> bool:
    """Whether the image is only returned to a caller who expects that layout."""
    is_only_returned = all(user.op == "output" for user in node.users)
    return is_only_returned and suggest_memory_format(node.meta["val"]) == torch.contiguous_format
