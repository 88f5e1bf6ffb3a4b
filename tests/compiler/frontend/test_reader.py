"""Kernels through Triton and `read_ttir`, run by the interpreter."""

import itertools
import runpy

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import interpreting

import tritonrv
from tritonrv.compiler.ir import ops


@pytest.fixture(autouse=True)
def device():
    with interpreting() as opened:
        yield opened


@triton.jit(noinline=True)
def classify(a, b):
    if a > 0:
        if b > 0:
            return a + b, 1
        a = a * 10
    elif b > 0:
        return b, 2
    if a < -1:
        return a, 3
    return a - b, 4


@triton.jit
def classify_all(x, y, out, BLOCK: tl.constexpr):
    if tl.load(x) == 2:
        return
    i = tl.arange(0, BLOCK)
    for turn in range(2):
        value, kind = classify(tl.load(x), tl.load(y))
        tl.store(out + i, tl.where(i == 0, value, kind + turn), i < 2)


@pytest.mark.parametrize("block", [4, 3], ids=["cleaned by Triton", "raw"])
def test_early_returns_take_the_same_paths_as_python(block):
    for a, b in itertools.product((-2, -1, 1, 2), (-1, 1)):
        out = np.zeros(2, np.int32)
        classify_all[(1,)](np.array([a], np.int32), np.array([b], np.int32), out, block)
        value, kind = classify.fn(a, b)
        assert out.tolist() == ([0, 0] if a == 2 else [value, kind + 1])


def test_a_chain_of_early_returns_copies_no_block(device, tmp_path):
    step = "    if n > {0}:\n        if n == {0} + 1:\n            return\n        tl.atomic_add(out, 1)\n"
    source = "import triton, triton.language as tl\n@triton.jit\ndef chain(out, n):\n"
    (tmp_path / "chain.py").write_text(source + "".join(map(step.format, range(40))))
    out = np.zeros(1, np.int32)
    runpy.run_path(str(tmp_path / "chain.py"))["chain"][(1,)](out, 30)
    assert out[0] == 29
    assert len(device.kernel.body.find(ops.AtomicRmw)) == 40


@triton.jit
def collatz_steps(n):
    if n < 1:
        return -1
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@pytest.mark.parametrize("block", [4, 5])
def test_map_elementwise_branches_for_each_element(block):
    @triton.jit
    def kernel(x, BLOCK: tl.constexpr):
        at = x + tl.arange(0, BLOCK)
        tl.store(at, tl.map_elementwise(collatz_steps, tl.load(at)))

    x = np.array([0, 1, 6, 27, 2], np.int32)
    kernel[(1,)](x, block)
    assert x.tolist()[:block] == [-1, 0, 8, 111, 1][:block]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("number", [0.1, -0.0, float("-inf"), 1e-7])
def test_a_constant_is_exact_in_its_type(device, dtype, number):
    @triton.jit
    def kernel(out, NUMBER: tl.constexpr):
        tl.store(out + tl.arange(0, 2), tl.full([2], NUMBER, out.dtype.element_ty))

    kernel[(1,)](np.ones(2, dtype), number)
    assert device.kernel.body.find(ops.Store)[0].value.constant == float(dtype(number))


@triton.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


def test_a_reverse_scan_keeps_the_order_of_its_operands():
    @triton.jit
    def kernel(scale, shift):
        i = tl.arange(0, 4)
        _, result = tl.associative_scan((tl.load(scale + i), tl.load(shift + i)), 0, compose, reverse=True)
        tl.store(shift + i, result)

    shift = np.array([1, 2, 3, 4], np.int32)
    kernel[(1,)](np.array([5, 6, 7, 8], np.int32), shift)
    assert shift.tolist() == [(31 * 6 + 2) * 5 + 1, 31 * 6 + 2, 4 * 7 + 3, 4]


@pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="it came with Triton 3.9")
def test_a_poll_says_whether_it_saw_the_value():
    @triton.jit
    def kernel(flag, out):
        tl.atomic_store(flag, 7)
        tl.store(out, tl.atomic_poll(flag, tl.atomic_load(flag)))
        tl.store(out + 1, tl.atomic_poll(flag, 8, timeout_ns=1000))

    out = np.array([False, True])
    kernel[(1,)](np.zeros(1, np.int32), out)
    assert out.tolist() == [True, False]


def test_a_scaled_dot_decodes_e2m1_and_both_scales():
    @triton.jit
    def kernel(a, a_scale, b, b_scale, out):
        rows, two = tl.arange(0, 4)[:, None], tl.arange(0, 2)[None, :]
        x = tl.load(a + rows * 32 + tl.arange(0, 32)[None, :])
        y = tl.load(b + tl.arange(0, 64)[:, None] * 4 + rows.T)
        z = tl.dot_scaled(x, tl.load(a_scale + rows * 2 + two), "e2m1", y, tl.load(b_scale + rows * 2 + two), "e4m3")
        tl.store(out + rows * 4 + rows.T, z)

    random = np.random.default_rng(0)
    codes = random.integers(0, 16, (4, 64), np.uint8)
    b = random.integers(-4, 5, (64, 4)).astype(ml_dtypes.float8_e4m3fn)
    scales = random.integers(125, 130, (2, 4, 2), np.uint8)
    out = np.zeros((4, 4), np.float32)
    kernel[(1,)](codes[:, ::2] | codes[:, 1::2] << 4, scales[0], b, scales[1], out)
    factors = np.repeat(2.0 ** (scales - 127.0), 32, axis=2)
    a = codes.view(ml_dtypes.float4_e2m1fn).astype(float)
    np.testing.assert_array_equal(out, (a * factors[0]) @ (b.astype(float) * factors[1].T))


@triton.jit
def total(x):
    return 1 + tl.sum(x)


@pytest.mark.parametrize("block", [4, 6])
def test_positions_name_the_users_lines_and_parameters(device, block):
    @triton.jit
    def kernel(输出, pair, BLOCK: tl.constexpr):
        tl.store(输出, total(tl.load(pair[0] + tl.arange(0, BLOCK) * pair[1])))

    kernel[(1,)](np.zeros(1, np.int32), (np.zeros(12, np.int32), 2), block)
    loc = device.kernel.body.find(ops.Reduce)[0].loc
    assert (loc.file, loc.line, loc.column) == (__file__, total.def_file_line_number + 1, 16)
    assert (loc.caller.line, loc.caller.column, loc.caller.caller) == (kernel.def_file_line_number + 1, 22, None)
    assert [param.name for param in device.kernel.params] == ["输出", "pair.0", "pair.1"]


@triton.jit
def with_asm(x):
    tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1))


@tl.core.extern
def external(x, symbol, _semantic=None):
    table = {(tl.float32,): (symbol.value, tl.float32)}
    return tl.core.extern_elementwise("", "", [x], table, is_pure=True, _semantic=_semantic)


@triton.jit
def with_extern(x, SYMBOL: tl.constexpr = "my_function"):
    tl.store(x, external(tl.load(x), SYMBOL))


@pytest.mark.parametrize(("kernel", "cause"), [(with_asm, "inline assembly"), (with_extern, "`my_function`")])
def test_what_only_a_gpu_has_is_refused_with_a_caret(kernel, cause):
    with pytest.raises(tritonrv.CompileError) as raised:
        kernel[(1,)](np.zeros(1, np.float32))
    where, source, caret = str(raised.value).splitlines()[:3]
    assert where.startswith(f"{__file__}:{kernel.def_file_line_number + 1}: ") and cause in where
    assert source[: caret.index("^")] == "    tl.store(x, "


@pytest.mark.parametrize("symbol", ["__nv_tanhf", "__ocml_tanh_f32"])
def test_a_vendors_symbol_means_the_same_function(symbol):
    x = np.ones(1, np.float32)
    with_extern[(1,)](x, symbol)
    assert x[0] == pytest.approx(np.tanh(1))
