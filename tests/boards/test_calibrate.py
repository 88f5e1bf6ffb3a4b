"""`calibrate`. On spike every instruction takes one cycle, which shows that the loops' overhead is left out."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runtime.samples import add, edited

from tritonrv import device
from tritonrv.machine.caches import KIB, Cache, Caches
from tritonrv.machine.costs import load_costs
from tritonrv.machine.extensions import DOT_EXTENSIONS, XSMTVDOT, XTHEADVDOT, ZVQDOTQ
from tritonrv.runtime.calibration.loops import Loop
from tritonrv.runtime.calibration.measuring import Costs, measure_costs
from tritonrv.runtime.calibration.streams import measure_bandwidth, working_sets
from tritonrv.runtime.calibration.timing import time_loops
from tritonrv.runtime.settings import resolve

E32 = {"e32m1", "e32m2", "e32m4", "e32m8"}


def test_a_simulator_gives_a_table_that_loads_and_says_it_means_nothing(tritonrv, tmp_path):
    ended = tritonrv("calibrate", "--target", "c908x", "--vlen", "128", "--runner", "spike", "-o", "mine.toml")
    assert "means nothing" in ended.err and "refused" not in ended.out
    table = tomllib.loads(Path("mine.toml").read_text())
    assert "mean nothing" in table["core"] and len(table["vector"]) > 400
    assert {*table["scalar"].values(), *(cycles for row in table["vector"].values() for cycles in row.values())} == {1}
    assert set(table["vector"]["vfwmacc.vf"]) == {"e16m1", "e16m2", "e16m4"}
    bandwidth = load_costs("mine.toml").bandwidth
    assert bandwidth.core == table["core"] and f"{bandwidth.dram:g} from DRAM" in ended.out
    with device(target=edited(tmp_path, "target", "c908x", '"a100"', '"mine.toml"'), profile=True) as calibrated:
        add()
    assert calibrated.launches[0].estimated_cycles > 0


def test_a_scalar_operand_is_an_ordinary_float_at_every_width():
    """These loops run an illegal instruction if it is anything else, which counts as refused."""
    normal_and_positive = 1 << 6
    check = "vfmv.v.f v8, ft0", "vfclass.v v8, v8", "vmv.x.s a0, v8", f"addi a0, a0, -{normal_and_positive}"
    body = (*check, "beqz a0, 2f", "unimp", "2:")
    loops = [Loop("vfmv.v.f", body, (sew, 1)) for sew in (16, 32, 64)]
    timings = time_loops(loops, (1, 2), 1, resolve({"target": "c908", "runner": "spike"}))
    assert np.isfinite(timings).all()


@pytest.mark.parametrize("vlen", [128, 4096])
def test_every_stream_moves_eight_registers_in_three_instructions(vlen):
    rates = measure_bandwidth(resolve({"target": "c908x", "vlen": vlen, "runner": "spike"}), repeats=1)
    group_bytes = vlen
    assert list(rates) == ["l1", "l2", "dram", "l2_store", "dram_store"]
    assert rates.pop("l1") == pytest.approx(group_bytes / 3, rel=0.25), "a pass of few accesses has more overhead"
    assert rates == pytest.approx(dict.fromkeys(rates, group_bytes / 3), rel=0.05)


def test_the_working_sets_follow_the_caches():
    caches = Caches(Cache(64 * KIB, ways=4), Cache(256 * KIB, ways=16))
    assert working_sets(caches, ram_bytes=1 << 30) == {"l1": 32 * KIB, "l2": 128 * KIB, "dram": 2048 * KIB}


def with_ram(ram_bytes, target="c908x"):
    settings = resolve({"target": target, "runner": "spike"})
    return replace(settings, board=replace(settings.board, ram_size=ram_bytes))


def test_the_streams_shrink_to_fit_the_ram():
    settings = with_ram(6 << 20)
    assert 4 << 20 <= working_sets(settings.target.caches, 6 << 20)["dram"] < 6 << 20
    assert measure_bandwidth(settings, repeats=1)["dram"] > 0


def test_too_little_ram_leaves_the_bandwidth_to_a_stand_in(tmp_path):
    general = {"other_scalar": 1, "vector_to_scalar_stall": 0, "whole_register": 1}
    costs = Costs("mine", "", real=True, general=general, bandwidth=measure_bandwidth(with_ram(4 << 20), repeats=1))
    (tmp_path / "mine.toml").write_text(costs.as_toml())
    assert load_costs(tmp_path / "mine.toml").borrows_bandwidth


@pytest.mark.parametrize(
    ("target", "extension", "vtypes"),
    [("x60-ime", XSMTVDOT, {"e8m1"}), ("c908-dot", XTHEADVDOT, E32), ("rva23-dot", ZVQDOTQ, E32)],
)
def test_the_targets_dot_instructions_are_measured_and_no_longer_assumed(tmp_path, target, extension, vtypes):
    costs = measure_costs(with_ram(4 << 20, target))
    (tmp_path / "mine.toml").write_text(costs.as_toml())
    assert not costs.refused
    assert all(costs.vector[name] == dict.fromkeys(vtypes, 1) for name in extension.mnemonics)
    all_dots = {name for each in DOT_EXTENSIONS for name in each.mnemonics}
    assert load_costs(tmp_path / "mine.toml").assumed == all_dots - set(extension.mnemonics)
