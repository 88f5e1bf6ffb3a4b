"""`calibrate`. On spike every instruction takes one cycle, which shows that the loops' overhead is left out."""

import tomllib
from pathlib import Path

import numpy as np
from runtime.samples import add, edited

from tritonrv import device
from tritonrv.runtime.calibration.loops import Loop
from tritonrv.runtime.calibration.measuring import _time
from tritonrv.runtime.settings import resolve


def test_a_simulator_gives_a_table_that_loads_and_says_it_means_nothing(tritonrv, tmp_path):
    ended = tritonrv("calibrate", "--target", "c908x", "--vlen", "128", "--runner", "spike", "-o", "mine.toml")
    assert "means nothing" in ended.err and "refused" not in ended.out
    table = tomllib.loads(Path("mine.toml").read_text())
    assert "mean nothing" in table["core"] and len(table["vector"]) > 400
    assert {*table["scalar"].values(), *(cycles for row in table["vector"].values() for cycles in row.values())} == {1}
    assert set(table["vector"]["vfwmacc.vf"]) == {"e16m1", "e16m2", "e16m4"}
    with device(target=edited(tmp_path, "target", "c908x", '"a100"', '"mine.toml"'), profile=True) as calibrated:
        add()
    assert calibrated.launches[0].estimated_cycles > 0


def test_a_scalar_operand_is_an_ordinary_float_at_every_width():
    """These loops run an illegal instruction if it is anything else, which counts as refused."""
    normal_and_positive = 1 << 6
    check = "vfmv.v.f v8, ft0", "vfclass.v v8, v8", "vmv.x.s a0, v8", f"addi a0, a0, -{normal_and_positive}"
    body = (*check, "beqz a0, 2f", "unimp", "2:")
    loops = [Loop("vfmv.v.f", body, (sew, 1)) for sew in (16, 32, 64)]
    timings = _time(loops, (1, 2), 1, resolve({"target": "c908", "runner": "spike"}))
    assert np.isfinite(timings).all()
