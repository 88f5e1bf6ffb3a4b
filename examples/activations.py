"""ReLU, exp, sigmoid and GELU in fp32: one kernel that takes the function as a constexpr."""

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def relu(x):
    return tl.maximum(x, 0.0)


@triton.jit
def exp(x):
    return tl.exp(x)


@triton.jit
def sigmoid(x):
    return tl.sigmoid(x)


@triton.jit
def gelu(x):
    return 0.5 * x * (1 + libdevice.tanh(x * (0.7978845608 + 0.0356774081 * x * x)))


FUNCTIONS = {
    "relu": (relu, lambda x: np.maximum(x, 0)),
    "exp": (exp, np.exp),
    "sigmoid": (sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "gelu": (gelu, lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
}


@triton.jit
def activate(x_ptr, y_ptr, size, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    tl.store(y_ptr + offsets, FUNCTION(tl.load(x_ptr + offsets, mask=inside)), mask=inside)


def main(size=65536, names=tuple(FUNCTIONS)):
    x = 3 * np.random.default_rng(0).standard_normal(size, np.float32)
    for name in names:
        function, reference = FUNCTIONS[name]
        y = np.empty_like(x)
        activate[(triton.cdiv(size, 1024),)](x, y, size, FUNCTION=function, BLOCK=1024)
        np.testing.assert_allclose(y, reference(x.astype(np.float64)), rtol=1e-6, atol=2e-6)


if __name__ == "__main__":
    main()
    print("activations matches numpy")
