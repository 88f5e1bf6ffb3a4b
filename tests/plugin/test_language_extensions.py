"""What we add to Triton's language: block pointers, libdevice, tiles of any size, fp8e4b15 and clearer errors."""

import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import interpreting
from triton.language import core, load
from triton.language.extra import libdevice
from triton.language.extra.hip.libdevice import tanh as hip_tanh

import tritonrv


@pytest.fixture(autouse=True)
def device():
    with interpreting() as opened:
        yield opened


@triton.jit
def next_columns(block, COLUMNS: tl.constexpr):
    return tl.advance(block, (0, COLUMNS))


@triton.jit
def shifted_copy(x, out, rows, columns, BLOCK: tl.constexpr):
    source = triton.language.make_block_ptr(x, (rows, columns), (columns, 1), (-1, 0), (8, BLOCK), (1, 0))
    result = core.make_block_ptr(out, [rows, columns], [columns, 1], [0, 0], [8, BLOCK], order=[1, 0])
    for _ in range(0, columns, BLOCK):
        tile = load(source, boundary_check=(0, 1), padding_option="nan")
        tl.store(result, tile.to(result.dtype.element_ty), boundary_check=[0, 1])
        source = next_columns(source, BLOCK)
        if rows > 0:
            result = result.advance([0, BLOCK])


@pytest.mark.parametrize("block", [4, 3])
def test_block_pointers_go_through_loops_branches_and_calls(block):
    x, out = np.arange(50, dtype=np.float32).reshape(5, 10), np.zeros((5, 10), np.float16)
    shifted_copy[(1,)](x, out, 5, 10, block)
    assert np.isnan(out[0]).all()
    np.testing.assert_array_equal(out[1:], x[:-1])


@pytest.mark.parametrize("block", [25_000, 2**21])
def test_a_tile_may_have_any_size(block):
    @triton.jit
    def kernel(out, BLOCK: tl.constexpr):
        tl.store(out, tl.max(tl.arange(0, BLOCK)))

    out = np.zeros(1, np.int32)
    kernel[(1,)](out, block)
    assert out[0] == block - 1


@triton.jit
def apply(x, y, out, FUNCTION: tl.constexpr, BINARY: tl.constexpr):
    i = tl.arange(0, 16)
    tl.store(out + i, FUNCTION(tl.load(x + i), tl.load(y + i)) if BINARY else FUNCTION(tl.load(x + i)))


def call(function, *operands, result=None):
    out = np.zeros(16, result or operands[0].dtype)
    apply[(1,)](operands[0], operands[-1], out, function, len(operands) == 2)
    return out


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_libdevice_has_three_paths_and_takes_python_scalars(dtype):
    @triton.jit
    def kernel(x, out):
        v = tl.load(x)
        tl.static_assert(libdevice.pow(v, 0.5).dtype == v.dtype)
        tl.store(out, hip_tanh(v))
        tl.store(out + 1, tl.extra.cuda.libdevice.pow(-v, 3))
        tl.store(out + 2, libdevice.pow(2, v))
        tl.store(out + 3, libdevice.fast_expf(1.0))

    out = np.zeros(4)
    kernel[(1,)](np.array([1.5], dtype), out)
    np.testing.assert_allclose(out, [np.tanh(1.5), -3.375, 2**1.5, np.e], rtol=max(ml_dtypes.finfo(dtype).eps, 1e-7))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_directed_rounding_brackets_the_exact_result(name):
    x, y = np.random.default_rng(1).normal(size=(2, 16)).astype(np.float32)
    down, up, inward = (call(getattr(libdevice, f"{name}_r{way}"), x, y) for way in "duz")
    for a, b, low, high in zip(*(map(Fraction, array.tolist()) for array in (x, y, down, up)), strict=True):
        exact = {"add": a + b, "sub": a - b, "mul": a * b, "div": a / b}[name]
        assert low < exact < high or low == exact == high
    assert (np.nextafter(down, up) == up).all()
    np.testing.assert_array_equal(inward, np.where(up > 0, down, up))


def test_libdevices_plain_operations():
    x = np.linspace(-3.75, 3.75, 16, dtype=np.float32)
    n = np.linspace(-(2**31), 2**31 - 1, 16).astype(np.int32)
    wide = n.astype(np.int64)
    np.testing.assert_array_equal(call(libdevice.float_as_int, x, result=np.int32), x.view(np.int32))
    np.testing.assert_array_equal(call(libdevice.float2int_rd, x, result=np.int32), np.floor(x))
    np.testing.assert_array_equal(call(libdevice.copysign, x, -x), -x)
    np.testing.assert_array_equal(call(libdevice.signbit, x), x < 0)
    np.testing.assert_array_equal(call(libdevice.mulhi, n, n[::-1].copy()), wide * wide[::-1] >> 32)
    np.testing.assert_array_equal(call(libdevice.rhadd, n, n // 3), (wide + wide // 3 + 1) >> 1)
    assert (call(libdevice.int2float_ru, n, result=np.float64) >= n).all()


def test_fp8e4b15_round_trips_and_saturates():
    @triton.jit
    def kernel(codes, values):
        i = tl.arange(0, 256)
        wide = tl.load(codes + i).to(tl.float8e4b15, bitcast=True).to(tl.float32)
        tl.store(values + i, wide)
        tl.store(codes + i, wide.to(tl.float8e4b15).to(tl.uint8, bitcast=True))

    codes, values = np.arange(256, dtype=np.uint8), np.zeros(256, np.float32)
    kernel[(1,)](codes, values)
    assert values[[1, 0x78, 0xFE]].tolist() == [2**-17, 1, -1.75]
    assert codes.tolist() == [code - (code % 128 == 127) for code in range(256)]


@triton.jit
def mistaken(x, CASE: tl.constexpr):
    tl.static_assert(CASE != 0, "too small")
    tl.arange(0, 2**30 if CASE == 1 else 4)
    tl.load(x, boundary_check=[0] if CASE == 2 else None)
    tl.store(x, libdevice.byte_perm(1, 2, 3) if CASE == 3 else nowhere)  # noqa: F821


@pytest.mark.parametrize(
    ("case", "line", "cause"),
    [
        (0, 1, "static assertion failed: too small"),
        (1, 2, "over the limit of 67,108,864 elements"),
        (2, 3, "are for block pointers"),
        (3, 4, "libdevice.byte_perm is not available"),
        (4, 4, "nowhere is not defined"),
    ],
)
def test_tritons_errors_are_ours_too_and_name_the_innermost_line(case, line, cause):
    @triton.jit
    def kernel(x, CASE: tl.constexpr):
        mistaken(x, CASE)

    with pytest.raises(tritonrv.CompileError) as raised:
        kernel[(1,)](np.zeros(1, np.int32), case)
    assert isinstance(raised.value, triton.CompilationError)
    first, *_, last = str(raised.value).splitlines()
    assert first.startswith(f"{__file__}:{mistaken.def_file_line_number + line}: ") and cause in first
    assert last.strip() == f"called from {__file__}:{kernel.def_file_line_number + 1}"
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@triton.jit
def chatty(x):
    tl.device_print("x", x)
    return x


@triton.jit
def prints_while_mapping(x):
    i = tl.arange(0, 4)
    tl.store(x + i, tl.map_elementwise(chatty, tl.load(x + i)))


def test_what_tritons_own_passes_refuse_is_a_compile_error(c908x, capfd):
    with pytest.raises(tritonrv.CompileError, match="refused prints_while_mapping"):
        prints_while_mapping[(1,)](np.ones(4, np.float32))
    assert "test_language_extensions.py" in capfd.readouterr().err
