"""Small savings in register tiles, reductions and `exp`, each held by the instructions that run."""

from functools import partial

import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import kernel_of
from operators import decode_attention
from table import measure

import tritonrv
from tritonrv.compiler import pipeline
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.text import parse_kernel
from tritonrv.machine import load_target


def mix_of(workload, target="c908x"):
    """How often each mnemonic ran at each vtype."""
    with tritonrv.device(target=target, runner="qemu", profile=True) as device:
        workload()
    return device.launches[0].mix


def count(mix, *prefixes):
    return sum(number for (mnemonic, _), number in mix.items() if mnemonic.startswith(prefixes))


@triton.jit
def product(a, b, out, stride, STRIDE: tl.constexpr):
    rows, depth, columns = tl.arange(0, 64)[:, None], tl.arange(0, 16), tl.arange(0, 32)[None, :]
    left = tl.load(a + rows * (STRIDE if STRIDE else stride) + depth[None, :])
    tl.store(out + rows * 32 + columns, tl.dot(left, tl.load(b + depth[:, None] * 32 + columns)))


@pytest.mark.parametrize(("constant_stride", "height"), [(16, 16), (4096, 11), (None, 11)])
def test_a_register_tile_is_taller_if_its_rows_share_addresses(constant_stride, height):
    a, b, out = np.zeros((64, 4096), "f4"), np.zeros((16, 32), "f4"), np.zeros((64, 32), "f4")
    kernel = kernel_of(lambda: product[(1,)](a, b, out, 16, constant_stride))
    as_in_attention = pipeline.Options(host_checks=True, disabled=frozenset(["contract"]))
    text = pipeline.print_stage(kernel, load_target("c908x"), as_in_attention, "schedule")
    (nest,) = parse_kernel(text).body.find(ops.Nest)
    assert nest.schedule.register_tile.heights[0] == height


@triton.jit
def weighted_columns(x, centres, out):
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 64)
    distances = tl.load(x + rows * 64 + columns[None, :]) - tl.load(centres + columns)[None, :]
    tl.store(out + columns, tl.max(distances, 0))


def test_a_vector_that_every_row_uses_is_loaded_once():
    x, centres, out = np.arange(2048, dtype="f4").reshape(32, 64), np.arange(64, dtype="f4"), np.zeros(64, "f4")
    mix = mix_of(lambda: weighted_columns[(1,)](x, centres, out))
    np.testing.assert_array_equal(out, (x - centres).max(0))
    assert count(mix, "vle32", "vl2re32") == 32 + 1 + 1  # The last reads the maxima back from scratch.


def test_a_row_that_fills_two_registers_is_halved_before_it_is_reduced():
    mix = mix_of(partial(decode_attention.main, 128, layouts=["plain"]))
    assert mix["vfredusum.vs", "e32m1"] >= 128


def test_decode_attention_costs_little_for_each_key():
    assert measure(partial(decode_attention.main, layouts=["paged"])).estimated_cycles < 52 * 1024


@pytest.mark.parametrize(("tokens", "width"), [(1, 64), (100, 128), (130, 16)])
def test_decode_attention_is_right_for_a_ragged_cache(each_device, tokens, width):
    decode_attention.main(tokens, width)


@triton.jit
def below_the_maximum(x, out):
    values = tl.load(x + tl.arange(0, 1024))
    tl.store(out + tl.arange(0, 1024), tl.exp(values - tl.max(values)))


def test_the_exp_of_a_softmax_is_twelve_float_instructions_and_as_accurate_as_any():
    x, out = np.linspace(-87, 0, 1024, dtype="f4"), np.zeros(1024, "f4")
    mix = mix_of(lambda: below_the_maximum[(1,)](x, out))
    assert count(mix, "vfadd", "vfsub", "vfmul", "vfmacc", "vfmadd") == 12 * count(mix, "vsll")
    exact = np.exp(x.astype(np.float64))
    assert np.all(np.abs(out - exact) <= 2.3 * np.spacing(exact.astype("f4")))


@triton.jit
def half_sum(x, out):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, 2048))))


def test_a_sum_in_fp16_is_stored_from_its_vector_register():
    x, out = np.ones(2048, np.float16), np.zeros(1, np.float16)
    assert count(mix_of(lambda: half_sum[(1,)](x, out)), "vfmv.f.s") == 0
    assert out[0] == 2048


@triton.jit
def widen(x, out):
    tl.store(out + tl.arange(0, 65536), tl.load(x + tl.arange(0, 65536)).to(tl.float32))


@pytest.mark.parametrize(("target", "unused"), [("c908", "vfwcvt"), ("c908x", "vfwmul")])
def test_every_fp16_is_widened_exactly_by_the_cheaper_instruction(target, unused):
    x, out = np.arange(65536, dtype=np.uint16).view(np.float16), np.zeros(65536, "f4")
    assert count(mix_of(lambda: widen[(1,)](x, out), target), unused) == 0
    np.testing.assert_array_equal(out, x.astype("f4"))
    np.testing.assert_array_equal(np.signbit(out[~np.isnan(x)]), np.signbit(x[~np.isnan(x)]))
