"""The examples are right, no slower than recorded, and free of the faults that make vector code slow."""

import functools
import json
import re

import pytest
from operators import OPERATORS
from speed.variants import VARIANTS
from table import RECORD, figures, measure

RECORDED = json.loads(RECORD.read_text())
MAY_STRIDE = {"transpose", "matmul fp32, B transposed", "attention", "causal attention"}  # each transposes a tile


@functools.cache
def launch_of(name):
    return measure(OPERATORS[name], caches=True)


def innermost_loops(asm):
    """The text of each loop that holds no other, by LLVM's own comments."""
    blocks = re.split(r"^(?=\.LBB\d+_\d+:|# %bb\.\d+:)", asm, flags=re.MULTILINE)
    headers = [re.match(r"\.L(BB\d+_\d+)", block) for block in blocks if "This Inner Loop Header" in block]
    for name in [header[1] for header in headers if header]:
        yield "".join(block for block in blocks if re.search(rf"^\.L{name}:|Header={name} ", block))


@pytest.mark.parametrize("name", OPERATORS)
def test_an_example_is_right_and_no_slower_than_recorded(name):
    launch = launch_of(name)
    for column, figure in figures(launch).items():
        assert figure <= 1.05 * RECORDED[name][column], "if it is meant, run benchmarks/table.py --record"
    loops = list(innermost_loops(launch.asm))
    assert loops
    assert not [line for loop in loops for line in loop.splitlines() if re.match(r"\s+v[ls]\dr.*(Spill|Reload)", line)]
    assert not re.search(r"^\s+(call|tail|jalr?)\s", launch.asm, re.MULTILINE)
    assert not re.search(r"v[ls][uo]xei", launch.asm)
    assert name in MAY_STRIDE or not re.search(r"v[ls]s(e|seg)\d", launch.asm)


@pytest.mark.parametrize(("plain", "name"), [(plain, name) for plain in VARIANTS for name in VARIANTS[plain]])
def test_another_way_to_write_it_costs_little_more(plain, name):
    most = 1.2 if (plain, name) == ("softmax", "chunks") else 1.15
    assert measure(VARIANTS[plain][name]).estimated_cycles <= most * RECORDED[plain]["cycles"]
