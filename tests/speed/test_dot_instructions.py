"""The dot and matrix instructions pay, packing included. Every figure here is in modelled cycles."""

import numpy as np
import pytest
from operators import matmul

import tritonrv

MOST_OF_PLAIN = {"rva23-dot": 0.5, "c908-dot": 0.5, "c908x-dot": 0.5, "x60-ime": 0.5, "a100-ime": 0.25}


def int8_product(target, *sizes):
    with tritonrv.device(target=target, runner="spike" if target == "rva23-dot" else "qemu", profile=True) as device:
        matmul.main(*sizes, np.int8)
    return device.launches[0]


@pytest.mark.parametrize("target", MOST_OF_PLAIN)
def test_a_large_product_costs_at_most_half(target):
    ours, plain = (int8_product(each, 256, 256, 256) for each in (target, target.partition("-")[0]))
    assert ours.estimated_cycles <= MOST_OF_PLAIN[target] * plain.estimated_cycles
    assert not any(word in plain.asm for word in ("vqdot", "vmaqa", "vmadot"))


def test_one_row_does_not_pay_for_packing():
    ours, plain = (int8_product(target, 1, 256, 256) for target in ("x60-ime", "x60"))
    assert ours.estimated_cycles == plain.estimated_cycles
