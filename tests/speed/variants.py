"""The examples' operators as other people write them. Each function launches once and checks the result."""

import numpy as np
import triton
import triton.language as tl

f16, f32, f64 = np.float16, np.float32, np.float64


def normal(shape, dtype=f32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@triton.jit
def add_kernel(a, b, out, n, stride, FORM: tl.constexpr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    if FORM == "grid stride":
        for start in range(pid * BLOCK, n, tl.num_programs(0) * BLOCK):
            i = start + tl.arange(0, BLOCK)
            tl.store(out + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)
    elif FORM == "sub-blocks":
        for start in range(0, 4 * BLOCK, BLOCK):
            i = pid * 4 * BLOCK + start + tl.arange(0, BLOCK)
            tl.store(out + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)
    elif FORM == "i64":
        i = pid.to(tl.int64) * BLOCK + tl.arange(0, BLOCK).to(tl.int64)
        tl.store(out + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)
    elif FORM == "block pointers":
        x = tl.load(tl.make_block_ptr(a, [n], [1], [pid * BLOCK], [BLOCK], [0]), boundary_check=[0])
        y = tl.load(tl.make_block_ptr(b, [n], [1], [pid * BLOCK], [BLOCK], [0]), boundary_check=[0])
        tl.store(tl.make_block_ptr(out, [n], [1], [pid * BLOCK], [BLOCK], [0]), x + y, boundary_check=[0])
    elif FORM == "moved pointers":
        i, start = tl.arange(0, BLOCK), pid * BLOCK
        inside = i < n - start
        tl.store(out + start + i, tl.load(a + start + i, inside) + tl.load(b + start + i, inside), inside)
    elif FORM == "two axes":
        i = pid * BLOCK + tl.arange(0, BLOCK // 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(out + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)
    elif FORM == "flat index":
        i = pid * BLOCK + tl.arange(0, BLOCK)[:]
        at = i % 2048 + 2048 * (i // 2048)
        tl.store(out + i, tl.load(a + at, i < n) + tl.load(b + i, i < n), i < n)
    elif FORM == "run-time stride":
        i = pid * BLOCK + tl.arange(0, BLOCK)
        step = tl.load(stride)
        tl.store(out + i * step, tl.load(a + i * step, i < n) + tl.load(b + i * step, i < n), i < n)


def add(form, block=1024, programs=None, n=65536):
    a, b, out = normal(n, f16), normal(n, f16, 1), np.zeros(n, f16)
    add_kernel[(programs or n // block,)](a, b, out, n, np.ones(1, np.int32), FORM=form, BLOCK=block)
    np.testing.assert_array_equal(out, a + b)


@triton.jit
def sum_kernel(x, out, height, width, FORM: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    pid, c = tl.program_id(0), tl.arange(0, BLOCK)
    r = pid * ROWS + tl.arange(0, ROWS)
    if FORM == "several rows":
        inside = (r[:, None] < height) & (c[None, :] < width)
        tl.store(
            out + r, tl.sum(tl.load(x + r[:, None] * width + c[None, :], inside, 0.0).to(tl.float32), 1), r < height
        )
    elif FORM == "tile of sums":
        sums = tl.zeros([BLOCK], tl.float32)
        for start in range(0, width, BLOCK):
            sums += tl.load(x + pid * width + start + c, start + c < width, 0.0).to(tl.float32)
        tl.store(out + pid, tl.sum(sums))
    elif FORM == "scalar sum":
        total = 0.0
        for start in range(0, width, BLOCK):
            total += tl.sum(tl.load(x + pid * width + start + c, start + c < width, 0.0).to(tl.float32))
        tl.store(out + pid, total)
    elif FORM == "inductor":
        row = r[:, None]
        sums = tl.full([ROWS, BLOCK], 0, tl.float32)
        for start in range(0, width, BLOCK):
            column = start + c[None, :]
            inside = (column < width) & (row < height)
            sums = tl.where(inside, sums + tl.load(x + column + width * row, inside, 0.0).to(tl.float32), sums)
        tl.store(out + row, tl.sum(sums, 1)[:, None], row < height)
    elif FORM == "columns in tiles":
        column = pid * BLOCK + c
        sums = tl.zeros([BLOCK], tl.float32)
        for start in range(0, height, ROWS):
            row = start + tl.arange(0, ROWS)[:, None]
            sums += tl.sum(
                tl.load(x + row * width + column[None, :], (row < height) & (column[None, :] < width), 0.0).to(
                    tl.float32
                ),
                0,
            )
        tl.store(out + column, sums, column < width)
    elif FORM == "columns with a tile of sums":
        column = pid * BLOCK + c
        sums = tl.zeros([ROWS, BLOCK], tl.float32)
        for start in range(0, height, ROWS):
            row = start + tl.arange(0, ROWS)[:, None]
            sums += tl.load(x + row * width + column[None, :], (row < height) & (column[None, :] < width), 0.0)
        tl.store(out + column, tl.sum(sums, 0), column < width)
    elif FORM == "columns by block pointer":
        window = tl.make_block_ptr(x, [height, width], [width, 1], [0, pid * BLOCK], [ROWS, BLOCK], [1, 0])
        sums = tl.zeros([BLOCK], tl.float32)
        for _ in range(0, height, ROWS):
            sums += tl.sum(tl.load(window, boundary_check=[0, 1]).to(tl.float32), 0)
            window = tl.advance(window, [ROWS, 0])
        tl.store(out + pid * BLOCK + c, sums, pid * BLOCK + c < width)


def sums(form, rows=1, block=1024, height=256, width=1024):
    axis = 0 if form.startswith("columns") else 1
    x, out = normal((height, width), f16), np.zeros(height if axis else width, f32)
    sum_kernel[(height // rows if axis else width // block,)](x, out, height, width, FORM=form, ROWS=rows, BLOCK=block)
    np.testing.assert_allclose(out, x.sum(axis, dtype=f64), atol=1e-3)


@triton.jit
def softmax_kernel(x, out, height, width, FORM: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    pid, c = tl.program_id(0), tl.arange(0, BLOCK)
    if FORM == "several rows":
        r = pid.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
        inside = (r < height) & (c[None, :] < width)
        v = tl.load(x + r * width + c[None, :], inside, float("-inf"))
        e = tl.exp(v - tl.max(v, 1)[:, None])
        tl.store(out + r * width + c[None, :], e / tl.sum(e, 1)[:, None], inside)
    elif FORM == "persistent":
        for row in tl.range(pid, height, tl.num_programs(0), num_stages=2):
            v = tl.load(x + row * width + c, c < width, float("-inf"))
            tl.store(out + row * width + c, tl.softmax(v), c < width)
    elif FORM == "in place":
        v = tl.load(x + pid * width + c, c < width, float("-inf"))
        e = tl.exp(v - tl.max(v))
        tl.store(x + pid * width + c, e / tl.sum(e), c < width)
    elif FORM == "chunks":
        peaks = tl.full([BLOCK], float("-inf"), tl.float32)
        for start in range(0, width, BLOCK):
            peaks = tl.maximum(peaks, tl.load(x + pid * width + start + c, start + c < width, float("-inf")))
        peak, total = tl.max(peaks), 0.0
        for start in range(0, width, BLOCK):
            e = tl.exp(tl.load(x + pid * width + start + c, start + c < width, float("-inf")) - peak)
            tl.store(out + pid * width + start + c, e, start + c < width)
            total += tl.sum(e)
        for start in range(0, width, BLOCK):
            at = out + pid * width + start + c
            tl.store(at, tl.load(at, start + c < width) / total, start + c < width)


def softmax(form, rows=1, block=1024, programs=None, height=64, width=1024):
    x = 2 * normal((height, width))
    e, out = np.exp(x.astype(f64)), x if form == "in place" else np.zeros_like(x)
    softmax_kernel[(programs or height // rows,)](x, out, height, width, FORM=form, ROWS=rows, BLOCK=block)
    np.testing.assert_allclose(out, e / e.sum(1, keepdims=True), rtol=1e-5)


@triton.jit
def layernorm_kernel(x, gain, shift, out, width, FORM: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    pid, c = tl.program_id(0), tl.arange(0, BLOCK)
    if FORM == "several rows":
        at, inside = (pid * ROWS + tl.arange(0, ROWS))[:, None] * width + c[None, :], c[None, :] < width
        v = tl.load(x + at, inside, 0.0)
        v = tl.where(inside, v - (tl.sum(v, 1) / width)[:, None], 0.0)
        v *= (1 / tl.sqrt(tl.sum(v * v, 1) / width + 1e-5))[:, None]
        tl.store(out + at, v * tl.load(gain + c, c < width)[None, :] + tl.load(shift + c, c < width)[None, :], inside)
    elif FORM == "chunks":
        x, out = x + pid * width, out + pid * width
        sums = tl.zeros([BLOCK], tl.float32)
        for start in range(0, width, BLOCK):
            sums += tl.load(x + start + c, start + c < width, 0.0)
        mean, squares = tl.sum(sums) / width, tl.zeros([BLOCK], tl.float32)
        for start in range(0, width, BLOCK):
            v = tl.where(start + c < width, tl.load(x + start + c, start + c < width, 0.0) - mean, 0.0)
            squares += v * v
        scale = 1 / tl.sqrt(tl.sum(squares) / width + 1e-5)
        for start in range(0, width, BLOCK):
            i = start + c
            v = (tl.load(x + i, i < width, 0.0) - mean) * scale
            tl.store(out + i, v * tl.load(gain + i, i < width) + tl.load(shift + i, i < width), i < width)


def layernorm(form, rows=1, block=1024, height=64, width=1024):
    x, (gain, shift), out = normal((height, width)), normal((2, width), seed=1), np.zeros((height, width), f32)
    layernorm_kernel[(height // rows,)](x, gain, shift, out, width, FORM=form, ROWS=rows, BLOCK=block)
    centred = x - x.mean(1, keepdims=True, dtype=f64)
    np.testing.assert_allclose(out, centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * gain + shift, atol=1e-5)


@triton.jit
def matmul_kernel(a, b, c, bias, M, N, K, FORM: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    across = tl.cdiv(N, BN)
    row, column = tl.program_id(0) // across * BM, tl.program_id(0) % across * BN
    total = tl.zeros([BM, BN], tl.float32)
    if FORM == "block pointers":
        left = tl.make_block_ptr(a, [M, K], [K, 1], [row, 0], [BM, BK], [1, 0])
        right = tl.make_block_ptr(b, [K, N], [N, 1], [0, column], [BK, BN], [1, 0])
        for _ in range(0, K, BK):
            total += tl.dot(tl.load(left, boundary_check=[0, 1]), tl.load(right, boundary_check=[0, 1]))
            left, right = tl.advance(left, [0, BK]), tl.advance(right, [BK, 0])
        tl.store(tl.make_block_ptr(c, [M, N], [N, 1], [row, column], [BM, BN], [1, 0]), total, boundary_check=[0, 1])
    elif FORM == "descriptors":
        left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
        right = tl.make_tensor_descriptor(b, [K, N], [N, 1], [BK, BN])
        for k in range(0, K, BK):
            total = tl.dot(left.load([row, k]), right.load([k, column]), total)
        tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN]).store([row, column], total)
    else:
        m, n, k = row + tl.arange(0, BM), column + tl.arange(0, BN), tl.arange(0, BK)
        if FORM == "i64":
            m, n = m.to(tl.int64), n.to(tl.int64)
        rm, rn = m % M, n % N
        if FORM == "clamped":
            rm, rn = tl.where(m < M, m, 0), tl.where(n < N, n, 0)
        left, right = a + rm[:, None] * K + k[None, :], b + k[:, None] * N + rn[None, :]
        for remaining in range(K, 0, -BK):
            total += tl.dot(tl.load(left, k[None, :] < remaining, 0.0), tl.load(right, k[:, None] < remaining, 0.0))
            left, right = left + BK, right + BK * N
        if FORM == "epilogue":
            total = tl.maximum(total + tl.load(bias + n, n < N)[None, :], -1e9)
        tl.store(c + m[:, None] * N + n[None, :], total, (m[:, None] < M) & (n[None, :] < N))


def matmul(form, tile=(64, 128, 32), m=128, n=128, k=128):
    a, b, c = normal((m, k)), normal((k, n), seed=1), np.zeros((m, n), f32)
    grid = (triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1]),)
    matmul_kernel[grid](a, b, c, np.zeros(n, f32), m, n, k, form, *tile)
    np.testing.assert_allclose(c, a.astype(f64) @ b, atol=1e-3)


# By the plain form that they are held against.
VARIANTS = {
    "add": {
        "grid stride": lambda: add("grid stride", programs=8),
        "sub-blocks": lambda: add("sub-blocks", programs=16),
        "i64": lambda: add("i64", block=128),
        "block pointers": lambda: add("block pointers", block=256),
        "moved pointers": lambda: add("moved pointers", block=64),
        "two axes": lambda: add("two axes"),
        "flat index": lambda: add("flat index", block=256),
        "run-time stride": lambda: add("run-time stride"),
    },
    "row sum": {
        "several rows": lambda: sums("several rows", rows=8),
        "tile of sums": lambda: sums("tile of sums", block=256),
        "one chunk": lambda: sums("tile of sums"),
        "scalar sum": lambda: sums("scalar sum", block=256),
        "inductor": lambda: sums("inductor", rows=4, block=512),
    },
    "column sum": {
        "in tiles": lambda: sums("columns in tiles", rows=32, block=256),
        "tile of sums": lambda: sums("columns with a tile of sums", rows=32, block=256),
        "block pointer": lambda: sums("columns by block pointer", rows=16, block=256),
    },
    "softmax": {
        "several rows": lambda: softmax("several rows", rows=8),
        "persistent": lambda: softmax("persistent", programs=4),
        "in place": lambda: softmax("in place"),
        "chunks": lambda: softmax("chunks", block=512),
    },
    "layernorm": {
        "several rows": lambda: layernorm("several rows", rows=4),
        "chunks": lambda: layernorm("chunks", block=256),
        "one chunk": lambda: layernorm("chunks"),
    },
    "small matmul": {
        "block pointers": lambda: matmul("block pointers"),
        "descriptors": lambda: matmul("descriptors"),
        "i64": lambda: matmul("i64"),
        "clamped": lambda: matmul("clamped"),
        "epilogue": lambda: matmul("epilogue"),
        "small tiles": lambda: matmul("plain", tile=(32, 128, 16)),
        "narrow tiles": lambda: matmul("plain", tile=(64, 64, 32)),
    },
}
