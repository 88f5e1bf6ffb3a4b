"""What large launches fetch, and how well the compiler foresees it."""

from functools import partial

import numpy as np
import pytest
import traffic
import triton
import triton.language as tl
from speed import large
from speed.variants import VARIANTS, normal

import tritonrv
from tritonrv.machine import load_target
from tritonrv.machine.footprints import Stream, estimate_traffic


def with_caches(workload, target="c908x", disabled=()):
    with tritonrv.device(target=target, runner="qemu", caches=True) as device:
        device.disabled = frozenset(disabled)
        workload()
    (launch,) = device.launches
    return launch


@pytest.mark.parametrize("target", ["c908x", "x60"])
@pytest.mark.parametrize("name", traffic.workloads(1 << 20))
def test_an_example_fetches_little_more_than_its_arguments(name, target):
    assert 0.99 <= traffic.overfetch(name, target) <= 1.3


LARGE_TILES = {
    "softmax of 128 rows": (large.softmax, 2 * 256 * 4096 * 4),
    "standardised rows": (partial(large.standardise, 1), 2 * 512 * 1040 * 4),
    "standardised columns": (partial(large.standardise, 0), 2 * 512 * 1040 * 4),
    "a bias for four planes": (large.planes, 9 * 256 * 1024 * 4),
}


@pytest.mark.parametrize("name", LARGE_TILES)
def test_a_tile_larger_than_the_l2_is_fetched_about_once(name):
    workload, compulsory_bytes = LARGE_TILES[name]
    assert with_caches(workload).l2_fill_bytes <= 1.1 * compulsory_bytes
    assert with_caches(workload, disabled=["row_blocks", "locality"]).l2_fill_bytes > 1.3 * compulsory_bytes


def test_a_tile_that_is_swept_only_once_is_not_cut_into_row_blocks():
    row_sums = VARIANTS["row sum"]["several rows"]
    assert with_caches(row_sums).instructions == with_caches(row_sums, disabled=["row_blocks"]).instructions


@triton.jit
def transpose_whole(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    tl.store(out + columns * ROWS + rows, tl.load(x + rows * COLUMNS + columns))


@pytest.mark.parametrize(("rows", "columns"), [(80, 128), (256, 256), (2048, 256), (1040, 1024), (80, 4096)])
def test_the_estimate_from_footprints_is_near_the_simulated_traffic(rows, columns):
    """These transposes thrash neither cache, the L1 alone or both, by its size or by its sets."""
    x, out = normal((rows, columns)), np.zeros((columns, rows), np.float32)
    launch = with_caches(lambda: transpose_whole[(1,)](x, out, rows, columns), disabled=["locality"])
    np.testing.assert_array_equal(out, x.T)

    trip_counts = [rows // 4, columns, 4]  # four rows at a time go out as segments
    loading, storing = Stream(4, (16 * columns, 4, 4 * columns)), Stream(4, (16, 4 * rows, 4), writes=True)
    estimate = estimate_traffic(load_target("c908x").caches, trip_counts, [loading, storing], row_alignment=64)
    assert estimate.l1_fill_bytes == pytest.approx(launch.l1_fill_bytes, rel=0.1)
    assert estimate.l2_fill_bytes == pytest.approx(launch.l2_fill_bytes, rel=0.1)
