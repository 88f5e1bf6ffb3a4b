"""The expansions against the references, and the references against mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
from compiler.numerics.contract import TARGETS, check_contract
from measure_accuracy import TILE, expand, expand_function, run, samples, ulp_errors, worst_error

from tritonrv.compiler.ir.functions import FUNCTIONS
from tritonrv.compiler.ir.interpreter import numpy_type
from tritonrv.compiler.ir.types import BF16, F16, F32, F64, Type
from tritonrv.compiler.numerics.expansion import EXPANSIONS

TARGET = TARGETS["rv64gcv"]
EXACT = {
    "maximum", "minimum", "saturatef", "fmod", "remainder", "floor", "ceil", "trunc", "rint", "nearbyint", "round",
    "nextafter", "logb",
}  # fmt: skip


def test_every_function_has_an_expansion():
    assert set(EXPANSIONS) == set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_each_format(name):
    cases = [
        (F32, TILE, 1500, 4),
        (F32, (), 200, 4),
        (F64, TILE, 300, 4),
        (F16, TILE, 200, 0.51),
        (BF16, TILE, 200, 0.6),
    ]
    for dtype, shape, count, limit in cases:
        worst = worst_error(name, dtype, TARGET, count, shape)
        assert worst.error <= (0 if name in EXACT else limit), (dtype, shape, worst)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_back_end_can_take_the_expansion(name):
    for dtype, target in [(F16, TARGETS["rva23"]), (BF16, TARGETS["c908x"]), (F64, TARGETS["c908x"])]:
        block = expand_function(name, dtype, target)
        check_contract(block, target)
        assert dtype is F64 or not any(result.dtype is F64 for op in block.walk() for result in op.results)


@pytest.mark.parametrize(("name", "operands", "want"), [
    ("cos", [0], 1), ("cospi", [1], -1), ("exp", [0], 1), ("exp", [-math.inf], 0), ("exp2", [10], 1024),
    ("exp10", [3], 1000), ("log2", [4096], 12), ("log10", [1000], 3), ("pow", [3, 2], 9), ("pow", [10, 3], 1000),
    ("sqrt", [49], 7), ("rsqrt", [4], 0.5), ("cbrt", [27], 3), ("tanh", [20], 1), ("erf", [7], 1), ("erfc", [0], 1),
    ("normcdf", [0], 0.5), ("tgamma", [5], 24), ("hypot", [3, 4], 5), ("div", [49, 49], 1), ("div", [1, 1], 1),
])  # fmt: skip
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_round_answers_are_exact(name, operands, want, dtype):
    arrays = [np.array([operand], numpy_type(dtype)) for operand in operands]
    assert run(expand_function(name, dtype, TARGET), arrays, dtype) == want


@pytest.mark.parametrize("negate", [lambda b, x: b.apply("fneg", x), lambda b, x: b.apply("fsub", b.const(0, F32), x)])
def test_exp_of_a_negation_is_the_same(negate):
    block = expand(lambda b, x: b.apply("math", negate(b, x), function="exp"), [Type(F32, TILE)], TARGET)
    (x,) = samples([F32], 2000)
    np.testing.assert_array_equal(run(block, [x], F32), run(expand_function("exp", F32, TARGET), [-x], F32))


def test_sine_never_passes_one():
    x = np.pi / 2 + np.linspace(-1e-3, 1e-3, 20_000, dtype=np.float32)
    assert abs(run(expand_function("sin", F32, TARGET), [np.concatenate([x, -x])], F32)).max() == 1


@pytest.mark.parametrize("exponent", [-2, -1, 0, 0.5, 1, 2, 3, 4, 5])
def test_constant_powers(exponent):
    block = expand(lambda b, x: b.apply("math", x, b.const(exponent, F32), function="pow"), [Type(F32, TILE)], TARGET)
    (x,) = samples([F32], 2000)
    x = x[(x == 0) | ~(abs(x) < np.finfo(np.float32).tiny)]
    assert ulp_errors("pow", [x, np.full_like(x, exponent)], run(block, [x], F32), F32).max() <= 4
    assert exponent == 5 or len(block.ops) < 25


@pytest.mark.parametrize(("name", "truth", "low", "high"), [
    ("erf", mp.erf, -6, 6), ("erfc", mp.erfc, -3, 26), ("erfcx", lambda x: mp.erfc(x) * mp.exp(x * x), -9, 40),
    ("erfinv", mp.erfinv, -1, 1), ("erfcinv", lambda x: mp.erfinv(1 - x), 0, 1e-9), ("normcdf", mp.ncdf, -30, 5),
    ("lgamma", lambda x: mp.loggamma(x).real, -1.9, 9), ("tgamma", mp.gamma, -20, 20), ("sinpi", mp.sinpi, -9, 9),
    ("cospi", mp.cospi, -9, 9), ("j0", mp.j0, -30, 30), ("j1", mp.j1, -30, 30),
    ("y0", lambda x: mp.bessely(0, x), 0, 20), ("y1", lambda x: mp.bessely(1, x), 0, 20),
    ("cyl_bessel_i0", lambda x: mp.besseli(0, x), -50, 50), ("cyl_bessel_i1", lambda x: mp.besseli(1, x), -50, 50),
])  # fmt: skip
def test_references_agree_with_mpmath(name, truth, low, high):
    x = np.random.default_rng(0).uniform(low, high, 20)
    with mp.workprec(120):
        want = [float(truth(mp.mpf(value))) for value in x]
    np.testing.assert_allclose(FUNCTIONS[name].reference(x).astype(float), want, rtol=4e-16)
