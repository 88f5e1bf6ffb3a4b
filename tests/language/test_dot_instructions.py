"""Integer products give exactly what plain RVV gives, on every target that has a dot or a matrix instruction."""

import re
from dataclasses import replace

import numpy as np
import pytest
import triton
import triton.language as tl
from fuzz.calls import called_like_firmware
from language.support import i32, same, unset
from language.test_dot import matmul
from speed.products import PRODUCTS

import tritonrv
from tritonrv.runners import spike

RAGGED = [(35, 70, 41), (3, 2, 5), (29, 37, 1100)]  # The last needs several blocks along K.


def instructions_in(launch):
    return set(re.findall(r"\b(?:vqdot|th\.vmaqa|smt\.vmadot)\w*", launch.asm))


def always_packing():
    """A small product would otherwise choose a plain microkernel."""
    return called_like_firmware(plan_seed=0)


def any_bytes(shape, dtype, seed):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8).view(dtype)


def multiplied(a, b):
    (m, k), (_, n) = a.shape, b.shape
    c = unset((m, n), i32)
    matmul[triton.cdiv(m, 16), triton.cdiv(n, 64)](a, b, c, m, n, k, *a.strides, *b.strides, M=16, N=64, K=16)
    return c


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_ragged_dot_agrees_with_plain_rvv(each_dot_device, order):
    for m, n, k in RAGGED:
        a = np.asarray(any_bytes((m, k), np.int8, 0), order=order)
        b = np.asarray(any_bytes((k, n), np.int8, 1), order=order)
        with tritonrv.device(target="rv64gcv", runner="qemu"):
            plain = multiplied(a, b)
        same(multiplied(a, b), plain)
        same(plain, a.astype(i32) @ b.astype(i32))
    assert instructions_in(each_dot_device.launches[-1])


@triton.jit
def summed_products(a, b, c, m, n, k, start, ZERO_POINT: tl.constexpr):
    rows, columns = tl.program_id(0) * 8 + tl.arange(0, 8), tl.program_id(1) * 16 + tl.arange(0, 16)
    sums = tl.full((8, 16), start, tl.int32)
    for first in range(0, k, 8):
        depth = first + tl.arange(0, 8)
        x = tl.load(a + rows[:, None] * k + depth, (rows[:, None] < m) & (depth < k), other=0).to(tl.int32)
        y = tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), other=0).to(tl.int32)
        sums += tl.sum((x - ZERO_POINT)[:, :, None] * y[None, :, :], 1)
    tl.store(c + rows[:, None] * n + columns, sums, (rows[:, None] < m) & (columns < n))


def check_summed_products(left, right, zero_point=0):
    """The sums start near the largest int32, so that many of them wrap."""
    m, n, k, start = 13, 19, 27, 2**31 - 1000
    a, b, c = any_bytes((m, k), left, 0), any_bytes((k, n), right, 1), unset((m, n), i32)
    a[0], b[:, 0] = np.iinfo(left).min or 255, np.iinfo(right).min or 255
    with always_packing():
        summed_products[triton.cdiv(m, 8), triton.cdiv(n, 16)](a, b, c, m, n, k, start, zero_point)
    same(c, (start + (a.astype(np.int64) - zero_point) @ b).astype(i32))


def test_bytes_of_either_sign(each_dot_device):
    for left in (np.int8, np.uint8):
        for right in (np.int8, np.uint8):
            check_summed_products(left, right)
    used = [instructions_in(launch) for launch in each_dot_device.launches]
    assert all(len(each) == 1 for each in used) and len(set.union(*used)) == 4


def test_a_factor_takes_the_instruction_only_if_it_fits_a_byte():
    with tritonrv.device(target="x60-ime", runner="qemu") as device:
        check_summed_products(np.uint8, np.int8, zero_point=128)
        check_summed_products(np.uint8, np.int8, zero_point=129)
    assert [bool(instructions_in(launch)) for launch in device.launches] == [True, False]


@pytest.mark.parametrize("name", ["int8 blocks with scales", "uint8 with a zero point", "row and column scales"])
def test_quantised_spellings(each_dot_device, name):
    with always_packing():
        PRODUCTS[name](21, 37, 101, (8, 16, 32))
    assert instructions_in(each_dot_device.launches[0])


@pytest.mark.parametrize("target", ["rva23-dot", "a100-ime"])
def test_an_exported_kernel_has_them_for_many_rows(target):
    with tritonrv.device(target=target, harts=2) as device, called_like_firmware(exported=True):
        for m in (1, 3, 21):
            a, b = any_bytes((m, 45), np.int8, 0), any_bytes((45, 70), np.int8, 1)
            same(multiplied(a, b), a.astype(i32) @ b.astype(i32))
    assert instructions_in(device.launches[0])


def test_code_for_any_vlen_is_right_at_another(monkeypatch):
    """`rva23-dot` is tuned for one VLEN, and here runs at a shorter and at a longer one."""
    a, b = any_bytes((35, 41), np.int8, 0), any_bytes((41, 70), np.int8, 1)
    isa_of = spike._isa
    for vlen in (128, 1024):
        monkeypatch.setattr(spike, "_isa", lambda target, *more, at=vlen: isa_of(replace(target, vlen=at), *more))
        with tritonrv.device(target="rva23-dot") as device, always_packing():
            same(multiplied(a, b), a.astype(i32) @ b.astype(i32))
        assert instructions_in(device.launches[0])


def test_fp64_beside_the_product_on_a_core_without_fp64_vectors():
    a, b, c = any_bytes((16, 32), np.int8, 0), any_bytes((32, 16), np.int8, 1), unset((16, 16), np.float64)
    with tritonrv.device(target="c908x-dot", runner="qemu"), always_packing():
        summed_products[2, 1](a, b, c, 16, 16, 32, 0, 0)
    same(c, a.astype(i32) @ b.astype(i32))
