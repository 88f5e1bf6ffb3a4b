"""What a layer does to its sums before it stores them: `activation(sums + bias + residual)`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, no_type_check

import triton
import triton.language as tl

from tritonrv.models.operators.operator import Tensor

Activation = tuple[Any, ...]  # a name that `activate` knows, and then its parameters
NO_ACTIVATION: Activation = ("none",)


@dataclass(frozen=True)
class Epilogue:
    has_bias: bool = False
    has_residual: bool = False
    activation: Activation = NO_ACTIVATION

    def arguments(self, extras: Sequence[Tensor]) -> dict[str, Any]:
        """A kernel's arguments. `extras` are the bias and the residual, as far as there are any."""
        bias, residual = extras[0] if self.has_bias else None, extras[-1] if self.has_residual else None
        return {"bias": bias, "residual": residual, "activation": self.activation}


@no_type_check
@triton.jit
def first_sums(out, bias, channels, inside, SHAPE: tl.constexpr):
    """The sums start from the bias. They are fp32, unless the result is fp64."""
    sums = tl.zeros(SHAPE, tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32)
    if bias is not None:
        sums = tl.broadcast_to(tl.load(bias + channels, inside).to(sums.dtype), SHAPE)
    return sums


@no_type_check
@triton.jit
def activate(x, activation):
    name: tl.constexpr = activation[0]
    if name == "at_least":
        x = _at_least(x, activation[1])
    elif name == "clamp":
        x = _clamp(x, activation[1], activation[2])
    elif name == "leaky_relu":
        x = tl.where(x < 0, x * activation[1], x)
    elif name == "hardsigmoid":
        x = _clamp(x * (1 / 6) + 0.5, 0, 1)
    elif name == "hardswish":
        x *= _clamp(x * (1 / 6) + 0.5, 0, 1)
    elif name == "sigmoid":
        x = tl.sigmoid(x)
    elif name == "silu":
        x *= tl.sigmoid(x)
    elif name == "gelu":
        x *= 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
    elif name == "gelu_tanh":  # since (1 + tanh(y)) / 2 = sigmoid(2 y)
        x *= tl.sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x))
    return x


@no_type_check
@triton.jit
def _clamp(x, low: tl.constexpr, high: tl.constexpr):
    x = _at_least(x, low)
    return tl.where(x > high, high, x)


@no_type_check
@triton.jit
def _at_least(x, low: tl.constexpr):
    """A NaN must stay one, as it does in torch, so `tl.maximum` won't do.

    Against zero, the maximum of the bits takes one instruction in place of two. It keeps any NaN that is positive, and
    those that RISC-V's arithmetic gives all are.
    """
    if low == 0 and x.dtype == tl.float32:
        return tl.maximum(x.to(tl.int32, bitcast=True), 0).to(tl.float32, bitcast=True)
    else:  # noqa: RET505 (Triton compiles what follows a return)
        return tl.where(x < low, low, x)
