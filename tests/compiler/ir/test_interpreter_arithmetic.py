"""The interpreter's primitives against Python's integers and fractions, which are exact."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.interpreter import evaluate, numpy_type
from tritonrv.compiler.ir.nodes import Block, Value
from tritonrv.compiler.ir.types import BF16, DTYPES, F8E4M3FN, F8E5M2, F16, F32, F64, I32, I64, INTEGERS, Type
from tritonrv.errors import Location

BY_NUMPY_TYPE = {numpy_type(dtype): dtype for dtype in DTYPES.values() if dtype.kind != "ptr"}


def apply(name, *arrays, **attrs):
    block = Block([Value(Type(BY_NUMPY_TYPE[array.dtype])) for array in arrays])
    block.yields = [Builder(block, Location("test", 1)).apply(name, *block.args, **attrs)]
    return evaluate(block, arrays)[0]


def nearest(exact, dtype):
    """A fraction rounded to nearest even."""
    info = ml_dtypes.finfo(numpy_type(dtype))
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = abs(round(exact / unit) * unit)
    return (math.inf if size > float(info.max) else float(size)) * (-1 if exact < 0 else 1)


def assert_same_bits(got, want):
    want = np.array(want, np.float64).astype(got.dtype)
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), want.view(f"u{got.itemsize}"))


@pytest.mark.parametrize("dtype", INTEGERS.values(), ids=str)
def test_integer_ops(dtype):
    width, top = dtype.bits, 1 << (dtype.bits - 1)
    samples = {n % (2 * top) for n in (0, 1, 2, 7, -1, -2, -7, top, top - 1, width, 0x9E3779B97F4A7C15, 0x6A09E667F3BC)}
    pairs = list(itertools.product(samples, repeat=2))

    def s(n):
        return n - 2 * top if n >= top else n

    expected = {
        "add": lambda a, b: a + b,
        "sub": lambda a, b: a - b,
        "mul": lambda a, b: a * b,
        "and": lambda a, b: a & b,
        "or": lambda a, b: a | b,
        "xor": lambda a, b: a ^ b,
        "smin": lambda a, b: min(s(a), s(b)),
        "smax": lambda a, b: max(s(a), s(b)),
        "umin": min,
        "umax": max,
        "smulhi": lambda a, b: s(a) * s(b) >> width,
        "umulhi": lambda a, b: a * b >> width,
        "sdiv": lambda a, b: int(Fraction(s(a), s(b))) if b else -1,
        "udiv": lambda a, b: a // b if b else -1,
        "srem": lambda a, b: s(a) - int(Fraction(s(a), s(b))) * s(b) if b else a,
        "urem": lambda a, b: a % b if b else a,
        "shl": lambda a, b: a << b % width,
        "lshr": lambda a, b: a >> b % width,
        "ashr": lambda a, b: s(a) >> b % width,
    }
    a, b = (np.array([dtype.wrap(n) for n in side]).astype(numpy_type(dtype)) for side in zip(*pairs, strict=True))
    for name, formula in expected.items():
        want = [dtype.wrap(formula(*pair)) for pair in pairs]
        assert apply(name, a, b).tolist() == want, name
        assert [apply(name, x, y).item() for x, y in zip(a[:20], b[:20], strict=True)] == want[:20], name
    assert apply("icmp", a, b, predicate="slt").tolist() == [s(x) < s(y) for x, y in pairs]
    assert apply("icmp", a, b, predicate="uge").tolist() == [x >= y for x, y in pairs]


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
def test_fma_rounds_once(dtype):
    rng, kind = np.random.default_rng(0), numpy_type(dtype)
    with np.errstate(all="ignore"):
        a, b, c = rng.integers(0, 256, (3, 3000 * dtype.size), np.uint8).view(kind)
        a[:1000], b[:1000] = rng.uniform(-2, 2, (2, 1000))
        c[500:1500] = -(a * b)[500:1500]  # leaves only the product's rounding error
        c[:500] = 2.0 ** -rng.integers(0, 3 * dtype.bits, 500)
        finite = np.isfinite(a) & np.isfinite(b) & np.isfinite(c)
    a, b, c = a[finite], b[finite], c[finite]
    lanes = zip(*([Fraction(float(x)) for x in array] for array in (a, b, c)), strict=True)
    want = [nearest(x * y + z, dtype) for x, y, z in lanes]
    np.testing.assert_array_equal(apply("fma", a, b, c).astype(np.float64), want)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_special_values(kind):
    big, inf, nan = np.finfo(kind).max, np.inf, np.nan
    a, b, c, want = np.array(
        [(-0.0, 1, -0.0, -0.0), (1, 1, -1, 0.0), (big, 2, -big, big), (big, 2, -inf, -inf), (inf, 0, 1, nan)], kind
    ).T
    assert_same_bits(apply("fma", a, b, c), want)
    assert_same_bits(apply("fma", a[2], b[2], c[2]), big)
    a, b = np.array([[0.0, -0.0, nan, 1, -nan], [-0.0, 0.0, 2, nan, -nan]], kind)
    assert_same_bits(apply("fmin", a, b), [-0.0, -0.0, 2, 1, nan])
    assert_same_bits(apply("fmax", a, b), [0.0, 0.0, 2, 1, nan])
    assert_same_bits(apply("fneg", a), -a)


def test_narrowing_rounds_once_and_in_each_mode():
    just_over_a_tie = np.array([1 + 2.0**-8 + 2.0**-40])
    assert_same_bits(apply("ftrunc", just_over_a_tie, dtype=BF16, rounding="rne"), [1 + 2.0**-7])
    x = np.array([1 + 2.0**-11, -1 - 3 * 2.0**-11, 1e6, -np.inf, -1e-9], np.float32)
    assert_same_bits(apply("ftrunc", x, dtype=F16, rounding="rne"), [1, -1 - 2.0**-9, np.inf, -np.inf, -0.0])
    assert_same_bits(apply("ftrunc", x, dtype=F16, rounding="rtz"), [1, -1 - 2.0**-10, 65504, -np.inf, -0.0])
    odd = 1 + 2.0**-10
    assert_same_bits(apply("ftrunc", x, dtype=F16, rounding="rod"), [odd, -odd, 65504, -np.inf, -(2.0**-24)])
    assert_same_bits(apply("ftrunc", x, dtype=F8E4M3FN, rounding="rne"), [1, -1, 448, -448, -0.0])
    assert_same_bits(apply("ftrunc", x, dtype=F8E5M2, rounding="rne"), [1, -1, 57344, -57344, -0.0])


@pytest.mark.parametrize("dtype", [BF16, F32, F64], ids=str)
def test_wide_integers_round_once(dtype):
    numbers = [2**62 + 2**38 + 1, -(2**62) - 2**54 - 1, -(2**63), 2**63 - 1, 2**53 + 1, -1, 3]
    x = np.array(numbers, np.int64)
    assert_same_bits(apply("sitofp", x, dtype=dtype), [nearest(Fraction(n), dtype) for n in numbers])
    assert_same_bits(apply("uitofp", x, dtype=dtype), [nearest(Fraction(n % 2**64), dtype) for n in numbers])


def test_conversion_to_integers_saturates():
    x = np.array([2.5, -2.5, 3e9, -1e30, 1e30, np.nan], np.float32)
    top = 2**31 - 1
    for rounding, halves in {"rtz": [2, -2], "rne": [2, -2], "rdn": [2, -3], "rup": [3, -2]}.items():
        assert apply("fptosi", x, dtype=I32, rounding=rounding).tolist() == [*halves, top, -top - 1, top, top]
    assert apply("fptoui", x, dtype=I64, rounding="rtz").tolist() == [2, 0, 3 * 10**9, 0, -1, -1]


def test_estimates_give_the_examples_of_the_vector_specification():
    x = np.array([0x00718ABC, 0x7F765432], np.int32).view(np.float32)
    assert apply("frec7", x).view(np.int32).tolist() == [0x7E900000, 0x00214000]
    assert apply("frsqrt7", x).view(np.int32).tolist() == [0x5F080000, 0x1F820000]
    x = np.array([0.0, -0.0, np.inf, -np.inf, -1e-45], np.float32)
    assert_same_bits(apply("frec7", x), [np.inf, -np.inf, 0.0, -0.0, -np.inf])
    assert_same_bits(apply("frsqrt7", x), [np.inf, -np.inf, 0.0, np.nan, np.nan])


def test_math_is_rounded_to_the_result_type():
    assert_same_bits(apply("math", np.array([0, 1], np.float16), function="exp"), [1, math.e])
