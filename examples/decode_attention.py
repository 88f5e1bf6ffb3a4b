"""Attention for one new token of one fp16 head: a single query against all the keys in the cache, plain or paged."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def decode_attention(
    q_ptr, k_ptr, v_ptr, pages, out_ptr, tokens, scale, PAGED: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    features = tl.arange(0, WIDTH)
    q = tl.load(q_ptr + features).to(tl.float32)
    largest, denominator = float("-inf"), 0.0
    numerator = tl.zeros([WIDTH], tl.float32)
    for start in range(0, tokens, BLOCK):
        visible = start + tl.arange(0, BLOCK) < tokens
        # In a paged cache, a block table says which page holds each block of keys.
        first = tl.load(pages + start // BLOCK) * BLOCK if PAGED else start
        at = (first + tl.arange(0, BLOCK))[:, None] * WIDTH + features[None, :]
        k = tl.load(k_ptr + at, mask=visible[:, None], other=0.0).to(tl.float32)
        v = tl.load(v_ptr + at, mask=visible[:, None], other=0.0).to(tl.float32)
        scores = tl.where(visible, tl.sum(q[None, :] * k, 1) * scale, float("-inf"))
        new_largest = tl.maximum(largest, tl.max(scores))
        weights = tl.exp(scores - new_largest)
        correction = tl.exp(largest - new_largest)
        denominator = denominator * correction + tl.sum(weights)
        numerator = numerator * correction + tl.sum(weights[:, None] * v, 0)
        largest = new_largest
    tl.store(out_ptr + features, numerator / denominator)


def main(tokens=1024, width=64, layouts=("plain", "paged")):
    random, block = np.random.default_rng(0), 64
    blocks = triton.cdiv(tokens, block)
    q = random.standard_normal(width).astype(np.float16)
    k_cache, v_cache = random.standard_normal((2, blocks, block, width)).astype(np.float16)
    for layout in layouts:
        paged, out = layout == "paged", np.empty_like(q)
        pages = (random.permutation(blocks) if paged else np.arange(blocks)).astype(np.int32)
        decode_attention[(1,)](q, k_cache, v_cache, pages, out, tokens, width**-0.5, paged, WIDTH=width, BLOCK=block)
        k, v = (cache[pages].reshape(-1, width)[:tokens].astype(np.float64) for cache in (k_cache, v_cache))
        weights = np.exp(k @ q.astype(np.float64) / np.sqrt(width))
        np.testing.assert_allclose(out, weights / weights.sum() @ v, atol=1e-3)


if __name__ == "__main__":
    main()
    print("decode_attention matches numpy")
