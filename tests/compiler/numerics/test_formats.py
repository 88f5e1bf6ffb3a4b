"""The passes must not change a single bit of a conversion, or of arithmetic in a narrow format."""

import functools
import itertools

import numpy as np
import pytest
from compiler.numerics.contract import TARGETS, assert_same, check_contract
from measure_accuracy import HERE, TILE, expand, run, samples

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.interpreter import evaluate, numpy_type
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import BF16, DTYPES, F8E4M3FN, F8E5M2, F16, F32, F64, I1, I8, I16, I32, I64, Type
from tritonrv.compiler.numerics import PASSES

FLOATS = [dtype for dtype in DTYPES.values() if dtype.is_float]


@pytest.fixture(params=TARGETS)
def target(request):
    return TARGETS[request.param]


@functools.cache
def telling_values(dtype):
    """Every value of a short type. For a long one, ties of the shorter formats and their neighbours as well."""
    if dtype is I1:
        return np.array([False, True])
    if dtype.bits <= 16:
        return np.arange(2**dtype.bits).astype(f"u{dtype.size}").view(numpy_type(dtype))
    rng, word = np.random.default_rng(0), f"i{dtype.size}"
    count = 12_000
    if dtype.is_float:
        digits = 2.0 ** rng.choice([3, 4, 8, 11, 24], count)
        exponents = np.where(rng.random(count) < 0.8, rng.integers(-28, 18, count), rng.integers(-150, 129, count))
        with np.errstate(over="ignore"):
            ties = np.ldexp(np.rint(rng.uniform(-2, 2, count) * digits) / digits, exponents).astype(numpy_type(dtype))
    else:
        ties = rng.integers(-511, 512, count).astype(word) << rng.integers(0, dtype.bits - 8, count).astype(word)
    beside = (ties.view(word) + rng.integers(-1, 2, count).astype(word)).view(ties.dtype)
    return np.concatenate([beside, *samples([dtype], 2000)])


def assert_unchanged(build, types, arrays, target):
    before = Block([Value(type_) for type_ in types])
    before.yields = [build(Builder(before, HERE), *before.args)]
    after = expand(build, types, target)
    check_contract(after, target)
    assert_same(run(after, arrays, before.yields[0].dtype), evaluate(before, arrays)[0])
    return after


def check_op(name, sources, goal, target, shape=TILE, **attrs):
    rng = np.random.default_rng(0)
    arrays = [rng.permutation(telling_values(source)) for source in sources]
    types = [Type(source, shape) for source in sources]
    assert_unchanged(lambda b, *args: b.apply(name, *args, dtype=goal, **attrs), types, arrays, target)


@pytest.mark.parametrize("source", FLOATS, ids=str)
def test_between_floats(source, target):
    for goal in FLOATS:
        if goal.bits > source.bits:
            check_op("fext", [source], goal, target)
        elif goal is not source:
            check_op("ftrunc", [source], goal, target, rounding="rne")
            check_op("ftrunc", [source], goal, target, shape=(), rounding="rtz")


@pytest.mark.parametrize("source", [I1, I8, I16, I32, I64], ids=str)
def test_from_integers(source, target):
    for name, goal in itertools.product(["sitofp", "uitofp"], [F8E4M3FN, F16, BF16, F32, F64]):
        check_op(name, [source], goal, target)


@pytest.mark.parametrize("source", [F8E5M2, F16, BF16, F32, F64], ids=str)
def test_to_integers(source, target):
    for name, goal in itertools.product(["fptosi", "fptoui"], [I32, I64]):
        check_op(name, [source], goal, target, rounding="rtz")


@pytest.mark.parametrize("dtype", [F16, BF16, F8E4M3FN], ids=str)
def test_narrow_arithmetic(dtype, target):
    for name in ("fadd", "fmul", "fdiv", "fmax", "copysign"):
        check_op(name, [dtype, dtype], dtype, target)
    for name in ("fneg", "fabs", "fsqrt"):
        check_op(name, [dtype], dtype, target)
    check_op("fcmp", [dtype, dtype], I1, target, predicate="olt")


@pytest.mark.parametrize("name", ["smulhi", "umulhi"])
def test_high_products(name):
    check_op(name, [I64, I64], I64, TARGETS["c908x"])


@pytest.mark.parametrize(("factor", "total"), [
    (F16, F16), (F16, F32), (BF16, F32), (F8E4M3FN, F32), (F8E5M2, F16), (F32, F32), (F32, F64), (I8, I32), (I16, I32),
], ids=str)  # fmt: skip
def test_dot(factor, total, target):
    rng = np.random.default_rng(0)
    dtypes = [factor, factor, total]
    arrays = [rng.integers(1, 5, (8, 8)).astype(numpy_type(dtype)) for dtype in dtypes]
    types = [Type(dtype, (8, 8)) for dtype in dtypes]
    after = assert_unchanged(lambda b, *args: b.emit("dot", args, types[2:]).result, types, arrays, target)
    assert target.name != "c908x" or factor not in (F16, BF16) or len(after.ops) == (1 if total is F32 else 3)


@pytest.mark.parametrize("name", ["reduce", "scan"])
def test_a_bf16_sum_is_rounded_once(name, target):
    def build(builder, x):
        combiner = builder.combiner("fadd", BF16)
        return builder.emit(name, [x], [x.type if name == "scan" else Type(BF16)], [combiner], axis=0).result

    block = expand(build, [Type(BF16, (257,))], target)
    check_contract(block, target)
    assert run(block, [np.array([256] + [0.5] * 256, numpy_type(BF16))], BF16)[-1] == 384
    assert [inner.name for op in block.ops for region in op.regions for inner in region.ops] == ["fadd"]


def test_print_remembers_the_format():
    kernel = Kernel("shown", Block([Value(Type(F8E5M2)), Value(Type(F32))]), HERE)
    Builder(kernel.body, HERE).emit("print", kernel.params, prefix="", hex=False, signed=(True, True))
    for step in PASSES:
        kernel = step(kernel, TARGETS["c908x"])
    (op,) = kernel.body.ops
    assert ([value.dtype for value in op.values], op.dtypes) == ([I8, F32], (F8E5M2, F32))
