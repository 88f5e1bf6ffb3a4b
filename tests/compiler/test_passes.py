"""Each optimisation changes the cost and not the answer. The examples check their own results."""

from functools import partial

import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import interpreting, kernel_of
from language import test_interleaved
from operators import add, attention, column_sum, convolution, matmul, softmax, transpose
from speed import large, variants
from speed.products import PRODUCTS

import tritonrv
from tritonrv.compiler import pipeline
from tritonrv.compiler.options import OPTIMISATIONS
from tritonrv.machine import load_target

f32 = np.float32


@triton.jit
def pick(x, out, where, N: tl.constexpr):
    value, index = tl.max(tl.load(x + tl.arange(0, N)), 0, return_indices=True)
    tl.store(out, value)
    tl.store(where, index)


def argmax():
    x, out, where = variants.normal(4096), np.zeros(1, f32), np.zeros(1, np.int32)
    x[[700, 900]] = 9
    pick[(1,)](x, out, where, 4096)
    assert (out[0], where[0]) == (9, 700)


PAYS_ON = {
    "coalesce": partial(variants.add, "i64", block=64, n=8192),
    "sink_reductions": partial(variants.sums, "tile of sums", height=4),
    "lazy_loops": partial(column_sum.main, 32, 256),
    "offsets": partial(variants.matmul, "plain", m=16, k=32),
    "fusion": partial(softmax.main, 2, 1000),
    "bounds": partial(add.main, 5000),
    "runs": partial(variants.add, "flat index", n=8192),
    "flatten_axes": partial(variants.add, "two axes", n=8192),
    "segments": partial(transpose.main, 64, 64),
    "demand": partial(matmul.main, 3, 128, 32, transposed=True),
    "outer_products": partial(convolution.main, 2, 32, 2, 128, ["direct"]),
    "hoist_splats": partial(softmax.main, 2, 1000),
    "strength": partial(softmax.main, 64, 16),
    "extremes": argmax,
    "addends": partial(variants.matmul, "block pointers", tile=(48, 128, 32), m=16, k=64),
    "invariant_loads": partial(variants.add, "run-time stride", block=64, n=8192),
    "no_wrap": partial(add.main, 5000),
    "host_checks": partial(add.main, 5000),
    "interleaving": partial(test_interleaved.check_complex_product, test_interleaved.multiply, 4096),
    "contract": partial(PRODUCTS["B transposed"], 1, 64, 256),
    "grow": partial(PRODUCTS["grouped, wrapped"], 32, 128, 32, blocks=(16, 16, 16)),
    "narrow": partial(PRODUCTS["int4 [K, N], words along K"], 1, 128, 64),
    "transpose_dots": partial(attention.main, 128, masks=[False]),
}
# These serve the dots that the stage `contract` leaves, such as attention's. The plain products here stand in for them.
BEHIND_CONTRACT = {"demand", "outer_products"}
PAYS_WITH_MEMORY_ON = {
    "locality": partial(transpose.main, 2048, 256),
    "row_blocks": partial(large.softmax, 64, 64, 4096),
}


def test_every_optimisation_is_tried_here():
    assert {*PAYS_ON, *PAYS_WITH_MEMORY_ON} == set(OPTIMISATIONS)


def test_a_misspelt_optimisation_is_an_error(c908x):
    c908x.disabled = frozenset(["coalese"])
    with pytest.raises(tritonrv.Error, match=r"no optimisation 'coalese' to disable\. Did you mean `coalesce`"):
        add.main(100)


@pytest.mark.parametrize("name", PAYS_ON)
def test_a_pass_pays_and_can_be_switched_off(name):
    with tritonrv.device(target="c908x", vlen=1024, runner="qemu", profile=True) as device:
        device.disabled = frozenset(["contract"] if name in BEHIND_CONTRACT else [])
        PAYS_ON[name]()
        device.disabled |= {name}
        PAYS_ON[name]()
    with_it, without = device.launches
    assert with_it.estimated_cycles < without.estimated_cycles


@pytest.mark.parametrize("name", PAYS_WITH_MEMORY_ON)
def test_a_pass_pays_with_memory_counted_and_can_be_switched_off(name):
    with tritonrv.device(target="c908x", vlen=1024, runner="qemu", caches=True) as device:
        PAYS_WITH_MEMORY_ON[name]()
        device.disabled = frozenset([name])
        PAYS_WITH_MEMORY_ON[name]()
    with_it, without = (launch.estimated_cycles + launch.memory_stall_cycles for launch in device.launches)
    assert with_it < 0.7 * without


def stage(workload, name, disabled=()):
    with interpreting() as device:
        workload()
    options = pipeline.Options(host_checks=True, disabled=frozenset(disabled))
    return pipeline.print_stage(device.kernel, load_target("c908x"), options, name)


def test_a_softmax_is_three_nests_and_one_buffer():
    text = stage(partial(softmax.main, 1, 100), "schedule")
    assert (text.count("nest ["), text.count("= buffer")) == (3, 1)


def test_a_dot_that_stays_in_its_program_reads_in_place_and_packs_only_a_transposed_operand():
    assert "buffer" not in stage(partial(matmul.main, 4, 32, 4), "schedule", disabled=["contract"])
    assert "its rows are not known to be contiguous" in stage(
        partial(matmul.main, 4, 32, 4, transposed=True), "schedule", disabled=["contract"]
    )


@triton.jit
def larger_or_nan(a, b):
    return tl.where((a > b) | (a != a), a, b)


@triton.jit
def first_smallest_or_nan(a, i, b, j):
    both = (a != a) & (b != b)
    wins = (a < b) | ((a != a) & (b == b)) | (((a == b) | both) & (i < j))
    return tl.where(wins, a, b), tl.where(wins, i, j)


@triton.jit
def last_largest(a, i, b, j):
    wins = (a > b) | ((a == b) & (i > j))
    return tl.where(wins, a, b), tl.where(wins, i, j)


@triton.jit
def extremes(x, top, first, last):
    rows, columns = tl.arange(0, 4), tl.arange(0, 512)[None, :]
    v, at = tl.load(x + rows[:, None] * 512 + columns), tl.broadcast_to(columns, 4, 512)
    tl.store(top + rows, tl.reduce(v, 1, larger_or_nan))
    tl.store(first + rows, tl.reduce((v, at), 1, first_smallest_or_nan)[1])
    tl.store(last + rows, tl.reduce((tl.where(v == v, v, 0), at), 1, last_largest)[1])


def test_combiners_that_only_compare_keep_their_nans_and_ties(each_device):
    x = np.round(variants.normal((4, 512)))
    x[1, [40, 300]], x[2] = np.nan, -np.inf
    top, first, last = np.zeros(4, f32), np.zeros(4, np.int32), np.zeros(4, np.int32)
    extremes[(1,)](x, top, first, last)
    np.testing.assert_array_equal(top, x.max(1))
    np.testing.assert_array_equal(first, x.argmin(1))
    np.testing.assert_array_equal(last, 511 - np.where(np.isnan(x), 0, x)[:, ::-1].argmax(1))


@triton.jit
def below_the_top(x, out, other):
    i = tl.arange(0, 64)
    at = tl.arange(0, 4)[:, None] * 64 + i[None, :]
    v = tl.load(x + at)
    tl.store(out + at, tl.exp(v - tl.max(v, 1)[:, None]))
    tl.store(other + at, tl.exp(v - tl.min(v, 1)[:, None]))


def test_exp_skips_its_overflow_test_only_below_a_maximum(each_device):
    x = 40 * variants.normal((4, 64))
    x[1, :3], x[2], x[3, 5] = (np.nan, -np.nan, -np.inf), -np.inf, np.inf
    out, other = np.zeros_like(x), np.zeros_like(x)
    below_the_top[(1,)](x, out, other)
    with np.errstate(all="ignore"):
        for got, pivot in ((out, np.nanmax), (other, np.nanmin)):
            want = np.exp((x - pivot(x, 1, keepdims=True)).astype(np.float64)).astype(f32)
            np.testing.assert_allclose(got, want, rtol=5e-7, atol=3e-38)


@triton.jit
def sorted_lookup(keys, table, out):
    i = tl.arange(0, 32)
    tl.store(out + i, tl.load(table + tl.sort(tl.load(keys + i))))


def test_data_that_feeds_an_address_is_not_computed_over_and_over(c908x):
    keys, table, out = np.random.default_rng(0).permutation(32).astype(np.int32), variants.normal(32), np.zeros(32, f32)
    sorted_lookup[(1,)](keys, table, out)
    np.testing.assert_array_equal(out, table)
    assert c908x.launches[0].code_bytes < 5000


@triton.jit
def chain(x, LENGTH: tl.constexpr):
    i = tl.arange(0, 64)
    v = tl.load(x + i)
    for _ in tl.static_range(LENGTH):
        v = (v ^ 5) + i
    tl.store(x + i, v)


def test_a_long_kernel_compiles_and_one_past_the_limit_is_refused(c908x):
    x = np.zeros(64, np.int32)
    want = x.copy()
    for _ in range(1000):
        want = (want ^ 5) + np.arange(64)
    chain[(1,)](x, 1000)
    np.testing.assert_array_equal(x, want)
    with pytest.raises(tritonrv.CompileError, match=r"test_passes\.py:\d+: this ends a chain of more than 10,000"):
        chain[(1,)](x, 5001)


def test_nesting_past_the_limit_is_refused(c908x, tmp_path, monkeypatch):
    source = "import triton, triton.language as tl\n@triton.jit\ndef level0(x, n):\n    tl.store(x, tl.load(x) + 1)\n"
    for level in range(1, 9):
        loops = "".join(f"{'    ' * depth}for _{depth} in range(n):\n" for depth in range(1, 10))
        source += f"@triton.jit\ndef level{level}(x, n):\n{loops}{'    ' * 10}level{level - 1}(x, n)\n"
    (tmp_path / "deep.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tritonrv.CompileError, match="nested"):
        __import__("deep").level8[(1,)](np.zeros(1, np.int32), 0)


def test_nesting_just_within_the_limit_compiles(tmp_path, monkeypatch):
    source = "import triton, triton.language as tl\n@triton.jit\ndef level0(v, n):\n    return v + 1\n"
    for level in range(1, 8):
        loops = "".join(f"{'    ' * depth}for _{depth} in range(n):\n" for depth in range(1, 10))
        call = f"{'    ' * 10}v = level{level - 1}(v, n)\n"
        source += f"@triton.jit\ndef level{level}(v, n):\n{loops}{call}    return v\n"
    source += "@triton.jit\ndef top(x, n):\n    at = x + tl.arange(0, 8)\n    tl.store(at, level7(tl.load(at), n))\n"
    (tmp_path / "nearly_too_deep.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    kernel = kernel_of(lambda: __import__("nearly_too_deep").top[(1,)](np.zeros(8, np.int32), 2))
    compiled = pipeline.compile_kernel(kernel, load_target("c908x"), pipeline.Options(host_checks=True))
    assert compiled.scratch_bytes == 0  # all 63 loops are lazy, which is what makes code generation recurse furthest
