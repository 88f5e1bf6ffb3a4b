"""Exact instruction counts follow the vector length and the work, and code follows neither."""

from functools import partial

import numpy as np
import pytest
import triton
import triton.language as tl
from operators import activations, add, column_sum, layernorm, matmul, row_sum, softmax

import tritonrv

# Each fills the registers at VLEN 4096. The argument multiplies the work.
SIZED = {
    "add": lambda times: add.main(65536 * times),
    "gelu": lambda times: activations.main(16384 * times, ["gelu"]),
    "row sum": lambda times: row_sum.main(2 * times, 65536),
    "column sum": lambda times: column_sum.main(32 * times, 2048),
    "softmax": lambda times: softmax.main(times, 32768),
    "layernorm": lambda times: layernorm.main(times, 65536),
    "matmul": lambda times: matmul.main(7 * times, 512, 64, np.float16),
}


def instructions(workload, vlen, sizes=(1,)):
    with tritonrv.device(target="c908x", vlen=vlen, runner="spike" if vlen > 1024 else "qemu") as device:
        for times in sizes:
            workload(times)
    return [launch.instructions for launch in device.launches]


@pytest.mark.parametrize("name", SIZED)
def test_instructions_fall_with_the_width_and_grow_with_the_work(name):
    (narrow,), (wide,) = (instructions(SIZED[name], vlen) for vlen in (256, 4096))
    middle, tenfold = instructions(SIZED[name], 1024, sizes=(1, 10))
    assert narrow / middle > 3.4 and middle / wide > 3  # four, but for the set-up
    assert tenfold <= 10 * middle


@pytest.mark.parametrize("example", [partial(softmax.main, 1), partial(layernorm.main, 1), partial(row_sum.main, 1)])
def test_code_does_not_grow_with_the_block(c908x, example):
    for width in (4096, 1 << 14, 1 << 19):
        example(width)
    small, large, huge = (launch.code_bytes for launch in c908x.launches)
    assert large <= small + 200  # a long sum has one more loop, to add it up in blocks
    assert huge <= 1.1 * large


@triton.jit
def fp16_row_sum(x, out, pitch, size, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    window = tl.make_block_ptr(x, [size], [1], [row * pitch], [BLOCK], [0])
    tl.store(out + row, tl.sum(tl.load(window, boundary_check=[0])))


def test_a_short_row_of_fp16_takes_few_instructions(c908x):
    x, out = np.ones((256, 1024), np.float16), np.zeros(256, np.float16)
    fp16_row_sum[(256,)](x, out, 1024, x.size, 1024)
    assert (out == 1024).all()
    assert c908x.launches[0].instructions < 39 * 256
