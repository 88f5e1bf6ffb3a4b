"""`calibrate`. On spike every instruction takes one cycle, which shows that the loops' overhead is left out."""

import tomllib
from pathlib import Path

from runtime.samples import add, edited

from tritonrv import device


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
