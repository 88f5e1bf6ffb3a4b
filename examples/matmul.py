"""A tiled matrix product for fp32, fp16 or int8 operands with any strides."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def matmul(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = (tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    sums = tl.zeros([BLOCK_M, BLOCK_N], c_ptr.dtype.element_ty)
    for start in range(0, K, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        across, down = depth[None, :], depth[:, None]
        a = tl.load(a_ptr + rows * stride_am + across * stride_ak, mask=(rows < M) & (across < K), other=0)
        b = tl.load(b_ptr + down * stride_bk + columns * stride_bn, mask=(down < K) & (columns < N), other=0)
        sums = tl.dot(a, b, sums, out_dtype=sums.dtype)
    tl.store(c_ptr + rows * N + columns, sums, mask=(rows < M) & (columns < N))


def main(m=256, n=256, k=256, dtype=np.float32, transposed=False, block_n=512):
    random = np.random.default_rng(0)
    scale = 30 if dtype == np.int8 else 1
    a, b = ((scale * random.uniform(-2, 2, shape)).astype(dtype) for shape in [(m, k), (k, n)])
    b = np.asfortranarray(b) if transposed else b
    c = np.empty((m, n), np.int32 if dtype == np.int8 else np.float32)
    strides = [stride // a.itemsize for stride in a.strides + b.strides]
    block_n = min(block_n, triton.next_power_of_2(n))
    grid = (triton.cdiv(n, block_n), triton.cdiv(m, 128))
    matmul[grid](a, b, c, m, n, k, *strides, BLOCK_M=128, BLOCK_N=block_n, BLOCK_K=128)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64), atol=1e-3)


if __name__ == "__main__":
    main()
    print("matmul matches numpy")
