"""The gradients of causal attention in one kernel: four loops with fourteen dots, as large as kernels commonly get."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def rows_of(matrix, rows, WIDTH: tl.constexpr):
    return matrix + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def weights_and_gradient(q, k, v, out_gradient, log_sums, deltas, queries, keys, ON_DIAGONAL: tl.constexpr):
    """The softmax's weights and the gradient of its scores, with a row for each query."""
    weights = tl.exp(tl.dot(q, k.T) - tl.load(log_sums + queries)[:, None])
    if ON_DIAGONAL:
        weights = tl.where(keys[None, :] <= queries[:, None], weights, 0.0)
    gradient = weights * (tl.dot(out_gradient, v.T) - tl.load(deltas + queries)[:, None])
    return weights.to(tl.float16), gradient.to(tl.float16)


@triton.jit
def backward(q, k, v, d_out, log_sums, deltas, dq, dk, dv, tokens, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    first = tl.program_id(0) * BLOCK
    own, last = first + tl.arange(0, BLOCK), first + BLOCK
    own_q, own_k = tl.load(rows_of(q, own, WIDTH)), tl.load(rows_of(k, own, WIDTH))
    own_v, own_d_out = tl.load(rows_of(v, own, WIDTH)), tl.load(rows_of(d_out, own, WIDTH))
    q_sums = tl.zeros([BLOCK, WIDTH], tl.float32)
    k_sums, v_sums = q_sums, q_sums
    for diagonal in tl.static_range(2):
        for start in range(first if diagonal else last, last if diagonal else tokens, 32):
            queries = start + tl.arange(0, 32)
            some_q, some_d_out = tl.load(rows_of(q, queries, WIDTH)), tl.load(rows_of(d_out, queries, WIDTH))
            weights, gradient = weights_and_gradient(
                some_q, own_k, own_v, some_d_out, log_sums, deltas, queries, own, diagonal
            )
            k_sums, v_sums = tl.dot(gradient.T, some_q, k_sums), tl.dot(weights.T, some_d_out, v_sums)
        for start in range(first if diagonal else 0, last if diagonal else first, 32):
            keys = start + tl.arange(0, 32)
            some_k, some_v = tl.load(rows_of(k, keys, WIDTH)), tl.load(rows_of(v, keys, WIDTH))
            _, gradient = weights_and_gradient(own_q, some_k, some_v, own_d_out, log_sums, deltas, own, keys, diagonal)
            q_sums = tl.dot(gradient, some_k, q_sums)
    tl.store(rows_of(dq, own, WIDTH), q_sums)
    tl.store(rows_of(dk, own, WIDTH), k_sums)
    tl.store(rows_of(dv, own, WIDTH), v_sums)


def main(tokens=128, width=64):
    inputs = np.random.default_rng(0).normal(0, 0.3, (4, tokens, width)).astype(np.float16)
    q, k, v, d_out = inputs.astype(np.float64)
    exponentials = np.tril(np.exp(q @ k.T))
    sums = exponentials.sum(1)
    weights = exponentials / sums[:, None]
    deltas = (d_out * (weights @ v)).sum(1)
    gradient = weights * (d_out @ v.T - deltas[:, None])
    results = np.zeros((3, tokens, width), np.float32)
    row_values = np.array([np.log(sums), deltas], np.float32)
    backward[(tokens // 128,)](*inputs, *row_values, *results, tokens, width, 128)
    np.testing.assert_allclose(results, [gradient @ k, gradient.T @ q, weights.T @ d_out], atol=3e-3)
