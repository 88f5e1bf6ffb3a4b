"""Flash attention for one fp16 head, full or causal: the scores are never all in memory."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def attention(
    q_ptr, k_ptr, v_ptr, out_ptr, tokens, scale, CAUSAL: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    first = tl.program_id(0) * BLOCK
    queries, features = (first + tl.arange(0, BLOCK))[:, None], tl.arange(0, WIDTH)[None, :]
    q = tl.load(q_ptr + queries * WIDTH + features, mask=queries < tokens, other=0.0)
    largest = tl.full([BLOCK], float("-inf"), tl.float32)
    denominator = tl.zeros([BLOCK], tl.float32)
    numerator = tl.zeros([BLOCK, WIDTH], tl.float32)
    for start in range(0, first + BLOCK if CAUSAL else tokens, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        k = tl.load(k_ptr + keys[:, None] * WIDTH + features, mask=keys[:, None] < tokens, other=0.0)
        v = tl.load(v_ptr + keys[:, None] * WIDTH + features, mask=keys[:, None] < tokens, other=0.0)
        visible = keys[None, :] <= queries if CAUSAL else keys[None, :] < tokens
        scores = tl.where(visible, tl.dot(q, k.T) * scale, float("-inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights = tl.exp(scores - new_largest[:, None])
        correction = tl.exp(largest - new_largest)
        denominator = denominator * correction + tl.sum(weights, 1)
        numerator = tl.dot(weights.to(tl.float16), v, numerator * correction[:, None])
        largest = new_largest
    tl.store(out_ptr + queries * WIDTH + features, numerator / denominator[:, None], mask=queries < tokens)


def main(tokens=256, width=64, masks=(False, True)):
    q, k, v = np.random.default_rng(0).standard_normal((3, tokens, width)).astype(np.float16)
    weights = np.exp(q.astype(np.float64) @ k.T.astype(np.float64) / np.sqrt(width))
    for causal in masks:
        out = np.empty_like(q)
        attention[(triton.cdiv(tokens, 64),)](q, k, v, out, tokens, width**-0.5, CAUSAL=causal, WIDTH=width, BLOCK=64)
        seen = np.tril(weights) if causal else weights
        np.testing.assert_allclose(out, seen / seen.sum(1, keepdims=True) @ v, atol=3e-3)


if __name__ == "__main__":
    main()
    print("attention matches numpy")
