"""The gate of a Llama-style MLP: silu(gate) * up, on fp16, computed in fp32."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def silu_multiply(gate_ptr, up_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    gate = tl.load(gate_ptr + offsets, mask=inside).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask=inside).to(tl.float32)
    tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=inside)


def main(size=65536):
    gate, up = np.random.default_rng(0).standard_normal((2, size)).astype(np.float16)
    out = np.empty_like(gate)
    silu_multiply[(triton.cdiv(size, 1024),)](gate, up, out, size, BLOCK=1024)
    wide = gate.astype(np.float64)
    np.testing.assert_allclose(out, wide / (1 + np.exp(-wide)) * up, rtol=1e-3, atol=1e-6)


if __name__ == "__main__":
    main()
    print("silu_multiply matches numpy")
