"""A matrix product costs much the same however it is written. Every figure here is in modelled cycles."""

import functools
from pathlib import Path

import matrix_products as benchmark
import numpy as np
import pytest
from speed.products import PRODUCTS

import tritonrv
from tritonrv.machine import load_target

TARGETS = ["c908x", "x60", "c908"]
SMALL_CACHES = Path(__file__).with_name("small_x60.toml")
EXTREME_BLOCKS = [(16, 16, 16), (16, 256, 16), (256, 16, 256), (64, 64, 32), (256, 256, 256)]


@pytest.mark.parametrize("target", TARGETS)
def test_block_sizes_do_not_matter(target):
    cycles = [benchmark.launch(target, 256, blocks).estimated_cycles for blocks in EXTREME_BLOCKS]
    assert max(cycles) <= 1.05 * min(cycles)


def test_cycles_with_memory_grow_with_the_work():
    """The caches are small, so that a product which far outgrows them is still quick to simulate."""
    small, large = (benchmark.launch(SMALL_CACHES, size, (64, 64, 32), caches=True) for size in (96, 384))
    assert benchmark.cycles_with_memory(large) <= 1.15 * 4**3 * benchmark.cycles_with_memory(small)
    assert large.scratch_bytes < load_target(SMALL_CACHES).caches.l2.size


def test_operands_are_not_swapped_where_that_would_fetch_lines_several_times():
    """The rows of B are 1,536 bytes apart, so few of their lines stay in L1 while B's columns are read as scalars."""
    with tritonrv.device(target="x60", runner="qemu", profile=True, caches=True) as device:
        PRODUCTS["rows first"](192, 384, 192)
        PRODUCTS["B transposed"](192, 384, 192)
    as_it_lies, transposed = map(benchmark.cycles_with_memory, device.launches)
    assert as_it_lies <= 1.03 * transposed


def cycles(name, sizes, target="c908x", **options):
    with tritonrv.device(target=target, runner="qemu", profile=True) as device:
        PRODUCTS[name](*sizes, **options)
    (launch,) = device.launches
    assert launch.scratch_bytes < load_target(target).caches.l2.size
    return launch.estimated_cycles


plain = functools.cache(lambda sizes, target="c908x": cycles("rows first", sizes, target))

MANY_ROWS = (64, 256, 256)
# The most that each spelling may cost, as a multiple of the plain fp32 product. Any other may cost 1.1 times as much.
DEARER = {
    "batch on axis 0": 3.2, "batch on axis 2": 3.2, "batch in a flat id": 3.2, "gated MLP": 2.3,  # several products
    "split-K, interleaved": 1.3, "GELU": 1.2, "int4 [K, N], words along N": 1.4, "im2col convolution": 1.25,
    "B transposed": 1.15, "B transposed by tl.trans": 1.15, "descriptors, B transposed": 1.15, "3-D sum, K last": 1.15,
    "matrix-vector [N, K], sum in the loop": 1.25, "matrix-vector [N, K], sum after the loop": 1.25,
    "matrix-vector [K, N], sum in the loop": 1.2, "matrix-vector [K, N], sum after the loop": 1.2,
    "convolution with a loop over taps": 1.3, "convolution of several images": 1.4, "int8 blocks with scales": 1.3,
}  # fmt: skip


@pytest.mark.parametrize("name", [name for name in PRODUCTS if name != "mixture of experts"])
def test_another_spelling_costs_little_more(name):
    assert cycles(name, MANY_ROWS) <= DEARER.get(name, 1.1) * plain(MANY_ROWS)


ONE_ROW = (1, 576, 1024)


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("B transposed", 1.25),
        ("matrix-vector [N, K], sum after the loop", 1.25),
        ("int8 weights [N, K], scaled after the loop", 1.3),
        ("int4 [K, N], words along K", 2.0),
        ("int4 [K, N], interleaved along N", 2.0),
        ("int4 [N, K], words along K", 2.8),
    ],
)
def test_one_token_costs_little_more_than_reading_its_weights(name, most, target):
    assert cycles(name, ONE_ROW, target) <= most * plain(ONE_ROW, target)


def test_a_last_panel_that_is_mostly_empty_takes_a_shorter_vector():
    assert plain((1, 576, 1024)) <= 1.03 * 576 / 512 * plain((1, 512, 1024))


def test_a_narrow_result_runs_its_vectors_down_the_rows():
    assert cycles("A transposed", (512, 4, 256)) <= 1.3 * plain((4, 512, 256))


def test_a_long_block_along_k_costs_nothing_for_the_steps_past_the_end():
    long, exact = (cycles("rows first", (64, 128, 144), blocks=(32, 32, depth)) for depth in (512, 16))
    assert long <= 1.02 * exact


def test_int8_sums_take_a_widening_multiply_add():
    with tritonrv.device(target="c908x", runner="qemu", profile=True) as device:
        PRODUCTS["rows first"](28, 128, 64, dtype=np.int8)
    assert device.launches[0].mix["vwmacc.vx", "e16m2"] == 28 * 64


def test_harts_that_get_narrow_rectangles_take_shorter_vectors():
    """Each hart gets a few columns of tiles at a time, so the plan for the whole product would leave lanes empty."""
    with tritonrv.device(target="c908x", runner="qemu", harts=4) as device:
        PRODUCTS["rows first"](128, 128, 64)
    assert {"e32, m1", "e32, m2", "e32, m4"} <= {
        ", ".join(line.split(", ")[2:4]) for line in device.launches[0].asm.splitlines() if "vsetvli" in line
    }
