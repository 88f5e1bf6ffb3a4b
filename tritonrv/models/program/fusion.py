"""Follows the result of a product or a convolution through the ops that can become part of it.

    relu(batch_norm(convolution(x, w)) + skip)    ->    weights * scale;  epilogue: + bias, + skip, at least 0

A constant scale for each channel goes into the weights, and a constant shift into the bias. Batch norm has been written
as those two by now. Then come one residual and one activation.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from tritonrv.models.operators.epilogue import NO_ACTIVATION, Activation, Epilogue
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.program.constants import Constants

aten = torch.ops.aten
_ROOM_FOR_SMALL_WEIGHTS = 16  # Those down to this far below the largest keep all their bits.
_PLAIN_ACTIVATIONS = {
    aten.relu.default: ("at_least", 0.0),
    aten.hardsigmoid.default: ("hardsigmoid",),
    aten.hardswish.default: ("hardswish",),
    aten.sigmoid.default: ("sigmoid",),
    aten.silu.default: ("silu",),
}


@dataclass
class Fusion:
    """One layer, and what follows it."""

    nodes: list[Any]
    channel_axis: int
    own_weight: Tensor | None  # if it is a constant that no other layer uses, and so may be scaled
    may_shift: bool  # Any bias is a constant.
    takes_residual: bool
    bias: Tensor | None = None
    scale: Tensor | None = None
    residual: Any = None
    activation: Activation = NO_ACTIVATION

    @property
    def last(self) -> Any:
        """The node whose value the fused layer gives."""
        return self.nodes[-1]

    def follow(self, constants: Constants) -> "Fusion":
        while len(self.last.users) == 1 and self.activation == NO_ACTIVATION:
            (user,) = self.last.users
            result = user.meta.get("val")
            if not isinstance(result, torch.Tensor) or result.dtype != self.last.meta["val"].dtype:
                break
            is_folded = self._try_copy(user) or self._try_scale_or_shift(user, constants)
            if not (is_folded or self._try_residual(user) or self._try_activation(user)):
                break
            self.nodes.append(user)
        return self

    def epilogue(self, has_bias: bool) -> Epilogue:
        return Epilogue(has_bias, self.residual is not None, self.activation)

    def _try_copy(self, user: Any) -> bool:
        """A copy changes nothing, and nor does a reshape of a product's rows."""
        if user.target is aten.reshape.default and self.channel_axis == -1:
            return _are_equal(user.meta["val"].shape[-1:], self.last.meta["val"].shape[-1:])
        return user.target in (aten.clone.default, aten.alias.default, aten.detach.default)

    def _try_scale_or_shift(self, user: Any, constants: Constants) -> bool:
        if user.target not in (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor) or user.kwargs:
            return False
        left, right = user.args
        commutes = user.target in (aten.add.Tensor, aten.mul.Tensor)
        if self.residual is not None or not self.may_shift or not (left is self.last or commutes):
            return False
        values = self._for_each_channel(right if left is self.last else left, user, constants)
        if values is None:
            return False
        if user.target in (aten.add.Tensor, aten.sub.Tensor):
            shift = values if commutes else -values
            self.bias = shift if self.bias is None else self.bias + shift
            return True
        factor = values if commutes else 1 / values
        scale = factor if self.scale is None else self.scale * factor
        if self.own_weight is None or not _stays_in_range(self.own_weight, scale):
            return False
        self.scale = scale
        self.bias = None if self.bias is None else self.bias * factor
        return True

    def _for_each_channel(self, operand: Any, user: Any, constants: Constants) -> Tensor | None:
        """The operand as a vector, if it is a constant that varies along the channels at most."""
        shape = self.last.meta["val"].shape
        value = (
            torch.tensor(operand, dtype=torch.float64) if isinstance(operand, int | float) else constants.get(operand)
        )
        if (
            value is None
            or not isinstance(shape[self.channel_axis], int)
            or not _are_equal(user.meta["val"].shape, shape)
        ):
            return None
        with_all_axes = value[(None,) * (len(shape) - value.dim())]
        if with_all_axes.numel() != with_all_axes.shape[self.channel_axis]:
            return None
        return with_all_axes.flatten().double().expand(shape[self.channel_axis])

    def _try_residual(self, user: Any) -> bool:
        if user.target is not aten.add.Tensor or user.kwargs or not self.takes_residual or self.residual is not None:
            return False
        others = [each for each in user.all_input_nodes if each is not self.last]
        other, own = others[0].meta["val"] if others else None, self.last.meta["val"]
        if not isinstance(other, torch.Tensor) or other.dtype != own.dtype or not _are_equal(other.shape, own.shape):
            return False
        self.residual = others[0]
        return True

    def _try_activation(self, user: Any) -> bool:
        self.activation = _activation(user) if user.all_input_nodes == [self.last] else NO_ACTIVATION
        return self.activation != NO_ACTIVATION


def _stays_in_range(weight: Tensor, scale: Tensor) -> bool:
    """Whether scaled weights neither overflow nor sink among the subnormals, as they easily may in fp16."""
    limits, magnitudes = torch.finfo(weight.dtype), scale.abs() * float(torch.linalg.vector_norm(weight, torch.inf))
    is_large_enough = (magnitudes >= limits.smallest_normal * _ROOM_FOR_SMALL_WEIGHTS) | (magnitudes == 0)
    return bool(((magnitudes <= limits.max) & is_large_enough).all())


def _activation(node: Any) -> Activation:
    known = (
        aten.gelu.default,
        aten.leaky_relu.default,
        aten.hardtanh.default,
        aten.clamp.default,
        aten.clamp_min.default,
    )
    if node.target not in known:
        return _PLAIN_ACTIVATIONS.get(node.target, NO_ACTIVATION)
    named = node.normalized_arguments(node.graph.owning_module, normalize_to_only_use_kwargs=True).kwargs
    if node.target is aten.gelu.default:
        return ("gelu_tanh" if named["approximate"] == "tanh" else "gelu",)
    if node.target is aten.leaky_relu.default:
        return "leaky_relu", float(named["negative_slope"])
    low, high = (named.get(end, named.get(f"{end}_val")) for end in ("min", "max"))
    if any(end is not None and math.isnan(end) for end in (low, high)):
        return NO_ACTIVATION
    low = -math.inf if low is None else float(low)
    return ("at_least", low) if high is None else ("clamp", low, float(high))


def _are_equal(first: Any, second: Any) -> bool:
    """Whether two shapes are, for all sizes."""
    return bool(statically_known_true(sym_eq(tuple(first), tuple(second))))
