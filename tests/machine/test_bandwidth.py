"""The model of stalls, its keys in a cost file, and its fit to silicon."""

from pathlib import Path

import pytest
import silicon
from hypothesis import given
from hypothesis import strategies as st

import tritonrv
from tritonrv.machine.bandwidth import Bandwidth
from tritonrv.machine.caches import Traffic
from tritonrv.machine.costs import load_costs

SHIPPED = {core: load_costs(core).bandwidth for core in silicon.CORES}
EXAMPLE = Bandwidth("example", l1=20, l2=10, dram=2, l2_store=5, dram_store=1, overlap=0.8)
RATES = "[bandwidth]\nl1 = 30\nl2 = 12.5\ndram = 5\n"


@pytest.mark.parametrize(("issue_cycles", "traffic", "stall"), [
    (100, Traffic(), 0),
    (100, Traffic(500), 10),  # the instructions hide most of L2's 50 cycles
    (100, Traffic(500, 600), 230),  # DRAM's 300 cycles set the pace
    (0, Traffic(500, 500, 500, 500), 520),  # stores go at their own rates
])  # fmt: skip
def test_stalls(issue_cycles, traffic, stall):
    assert EXAMPLE.stall_cycles(issue_cycles, traffic) == pytest.approx(stall)


@given(st.sampled_from(silicon.CORES), st.lists(st.integers(0, 10**8), min_size=5, max_size=5))
def test_every_further_fill_or_instruction_costs_something(core, counts):
    issue_cycles, l1_loads, l2_loads, l1_stores, l2_stores = counts
    traffic = Traffic(l1_loads + l1_stores, l2_loads + l2_stores, l1_stores, l2_stores)
    stall = SHIPPED[core].stall_cycles(issue_cycles, traffic)
    for line in (Traffic(64), Traffic(0, 64), Traffic(64, 0, 64), Traffic(0, 64, 0, 64)):
        assert SHIPPED[core].stall_cycles(issue_cycles, traffic + line) > stall >= 0
    assert 1 + SHIPPED[core].stall_cycles(issue_cycles + 1, traffic) > stall


@pytest.mark.parametrize("issue_cycles_a_byte", [0.02, 0.05, 0.2])
def test_the_a100_streams_from_dram_at_about_its_measured_rate(issue_cycles_a_byte):
    cycles_a_byte = issue_cycles_a_byte + SHIPPED["a100"].stall_cycles(issue_cycles_a_byte, Traffic(1, 1))
    assert 1 / cycles_a_byte == pytest.approx(3.4, rel=0.25)


def costs_with(folder, text):
    general = "other_scalar = 1\nvector_to_scalar_stall = 1\nwhole_register = 1"
    (folder / "mine.toml").write_text(f'version = 1\ncore = "mine"\n{general}\n{text}\n[scalar]\n[vector]\n')
    return load_costs(folder / "mine.toml")


def test_a_file_s_own_rates_win_and_stores_default_to_them(tmp_path):
    costs = costs_with(tmp_path, f'gaps_from = ["x60"]\n{RATES}')
    assert costs.bandwidth == Bandwidth("mine", 30, 12.5, 5, l2_store=12.5, dram_store=5, overlap=0.9)
    assert not costs.borrows_bandwidth


@pytest.mark.parametrize(("gaps_from", "lender"), [
    ([], "a100"), (["x60", "a100"], "x60"), (["old.toml", "c908"], "c908"),
])  # fmt: skip
def test_a_file_without_rates_borrows_them(tmp_path, gaps_from, lender):
    costs_with(tmp_path, "")
    (tmp_path / "mine.toml").rename(tmp_path / "old.toml")
    costs = costs_with(tmp_path, f"gaps_from = {gaps_from}")
    assert costs.bandwidth == SHIPPED[lender] and costs.borrows_bandwidth


@pytest.mark.parametrize(("text", "message"), [
    ("bandwidth = 3", "`bandwidth` must be a table"),
    ("[bandwidth]\nl1 = 1\nl2 = 1", "`bandwidth.dram` is missing"),
    (RATES + "dram_stores = 1", "Did you mean `dram_store`"),
    (RATES + "l2_store = 0", "`bandwidth.l2_store` must be a number of bytes a cycle above 0"),
    (RATES + "l2_store = nan", "above 0, not nan"),
    (RATES + "l2_store = inf", "above 0, not inf"),
    (RATES + 'l2_store = "fast"', "must be a number"),
    (RATES + "overlap = 1", "`bandwidth.overlap` must be at least 0 and less than 1"),
])  # fmt: skip
def test_bad_rates_are_errors(tmp_path, text, message):
    with pytest.raises(tritonrv.Error, match=message):
        costs_with(tmp_path, text)


@pytest.mark.parametrize("core", silicon.CORES)
def test_the_shipped_rates_are_those_that_fit_silicon(core):
    assert silicon.refit(core) == SHIPPED[core]


@pytest.mark.parametrize("level", silicon.LEVELS)
def test_the_a100_s_error_on_benchmarks_that_were_not_fitted(level):
    assert silicon.median_error(silicon.held_out("a100", level), SHIPPED["a100"]) <= 0.15


def test_the_docs_show_the_present_errors():
    assert silicon.error_table(SHIPPED) in (Path(__file__).parents[2] / "docs" / "performance.md").read_text()
