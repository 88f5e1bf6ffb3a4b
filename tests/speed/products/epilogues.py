"""Products with more work fused after the sum."""

import math

import numpy as np
import triton
import triton.language as tl
from language.support import f16, f32, same, small, unset
from speed.products.support import (
    BLOCKS,
    exact_product,
    laid_out,
    load_tile,
    operands,
    store_tile,
    strides,
    tile_counts,
    tile_product,
)


@triton.jit
def epilogue_kernel(
    a, b, c, extras, m, n, k, a_strides, b_strides, c_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EPILOGUE: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    sums = tile_product(a, b, a_strides, b_strides, rows, columns, m, n, k, BK)
    if EPILOGUE == "bias and ReLU":
        (bias,) = extras
        result = tl.maximum(sums + tl.load(bias + columns, mask=columns < n)[None, :], 0.0)
    elif EPILOGUE == "GELU":
        (scale,) = extras
        scaled = sums * scale
        result = 0.5 * scaled * (1 + tl.erf(scaled * 0.7071067811865476))
    elif EPILOGUE == "alpha and beta":
        alpha, beta = extras
        result = alpha * sums + beta * load_tile(c, c_strides, rows, columns, m, n)
    elif EPILOGUE == "scales":
        row_scales, column_scales = extras
        result = sums.to(tl.float32) * tl.load(row_scales + rows, mask=rows < m)[:, None]
        result *= tl.load(column_scales + columns, mask=columns < n)[None, :]
    elif EPILOGUE == "two outputs":
        (before_activation,) = extras
        store_tile(before_activation, c_strides, rows, columns, m, n, sums)
        result = tl.where(sums >= 0, sums, 0.125 * sums)
    else:
        result = sums.to(tl.float16)
    store_tile(c, c_strides, rows, columns, m, n, result)


def launch(epilogue, a, b, c, extras, blocks):
    (m, k), n = a.shape, b.shape[1]
    epilogue_kernel[tile_counts(m, n, blocks)](a, b, c, extras, m, n, k, *strides(a, b, c), *blocks, epilogue)


def bias_and_relu(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    (a, b, c), bias = operands(m, n, k, dtype, layout), small(n, seed=2)
    launch("bias and ReLU", a, b, c, (bias,), blocks)
    same(c, np.maximum(exact_product(a, b) + bias, 0))


def gelu(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    a, b, c = operands(m, n, k, dtype, layout)
    scale = 1 / 32  # It brings the sums to where the curve bends.
    launch("GELU", a, b, c, (scale,), blocks)
    scaled = exact_product(a, b) * scale
    np.testing.assert_allclose(c, 0.5 * scaled * (1 + np.vectorize(math.erf)(scaled / math.sqrt(2))), 1e-5, 1e-5)


def alpha_and_beta(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    """This is BLAS's `gemm`, which updates C in place."""
    (a, b, c), before = operands(m, n, k, dtype, layout), small((m, n), seed=2)
    c[:] = before
    launch("alpha and beta", a, b, c, (0.5, -3.0), blocks)
    same(c, 0.5 * exact_product(a, b) - 3 * before)


def scales(m, n, k, blocks=BLOCKS, dtype=np.int8, layout="NTN"):
    """Both operands are quantised, with a scale for each row of A and each column of B."""
    a, b, _ = operands(m, n, k, dtype, layout)
    c = laid_out(unset((m, n)), layout[2])
    row_scales, column_scales = np.exp2(small(m, seed=2)), np.exp2(small(n, seed=3))
    launch("scales", a, b, c, (row_scales, column_scales), blocks)
    same(c, exact_product(a, b).astype(f32) * row_scales[:, None] * column_scales)


def two_outputs(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    """The sums are stored both before and after a leaky ReLU, as for a backward pass."""
    a, b, c = operands(m, n, k, dtype, layout)
    before_activation = c.copy("K")
    launch("two outputs", a, b, c, (before_activation,), blocks)
    sums = exact_product(a, b)
    same(before_activation, sums)
    same(c, np.where(sums >= 0, sums, sums / 8))


def cast_to_fp16(m, n, k, blocks=BLOCKS, dtype=f16, layout="NNN"):
    a, b, c = operands(m, n, k, dtype, layout)
    c = c.astype(f16)
    launch("cast", a, b, c, (), blocks)
    same(c, exact_product(a, b).astype(f16))


@triton.jit
def gated_kernel(
    x, gate_weights, up_weights, y, m, n, k, x_strides, weight_strides, y_strides,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    gate, up = tl.zeros([BM, BN], tl.float32), tl.zeros([BM, BN], tl.float32)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        inputs = load_tile(x, x_strides, rows, depth, m, k)
        gate = tl.dot(inputs, load_tile(gate_weights, weight_strides, depth, columns, k, n), gate)
        up = tl.dot(inputs, load_tile(up_weights, weight_strides, depth, columns, k, n), up)
    store_tile(y, y_strides, rows, columns, m, n, gate * tl.sigmoid(gate) * up)


def gated_mlp(m, n, k, blocks=BLOCKS, dtype=f32, layout="NNN"):
    """This is SwiGLU. Its two dots share a loop and their left operand, so it does the work of two products."""
    x, gate_weights, y = operands(m, n, k, dtype, layout)
    up_weights = laid_out(small((k, n), dtype, seed=2), layout[1])
    grid = tile_counts(m, n, blocks)
    gated_kernel[grid](x, gate_weights, up_weights, y, m, n, k, *strides(x, up_weights, y), *blocks)
    gate = exact_product(x, gate_weights)
    sigmoid = 0.5 * (1 + np.tanh(gate / 2))
    np.testing.assert_allclose(y, gate * sigmoid * exact_product(x, up_weights), 1e-5, 1e-5)


PRODUCTS = {
    "bias and ReLU": bias_and_relu,
    "GELU": gelu,
    "alpha and beta": alpha_and_beta,
    "row and column scales": scales,
    "two outputs": two_outputs,
    "cast to fp16": cast_to_fp16,
    "gated MLP": gated_mlp,
}
