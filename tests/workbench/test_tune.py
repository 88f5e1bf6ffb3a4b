"""`tune`, and the winners that it saves."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cli.commands import KERNELS, ONE_LAUNCH, write

from tritonrv import workbench
from tritonrv.machine.files import locate

SAVED = Path("tritonrv-tuning.json")
SUB_BLOCKS = """
@triton.jit
def rows(x, out, n, BLOCK: tl.constexpr, SUB: tl.constexpr):
    for start in range(0, BLOCK, SUB):
        i = tl.program_id(0) * BLOCK + start + tl.arange(0, SUB)
        tl.store(out + i, tl.sigmoid(tl.load(x + i, mask=i < n)), mask=i < n)
"""
LAUNCH = "rows[lambda meta: (triton.cdiv(900, meta['BLOCK']),)](x, out, 900, {}, SUB={})\n"


def launches(tritonrv, script, *arguments):
    tritonrv("run", script, "--profile", "--json", "r.json", *arguments)
    return json.loads(Path("r.json").read_text())["launches"]


def test_the_winner_is_that_of_an_exhaustive_run_and_later_runs_and_builds_use_it(tritonrv, monkeypatch):
    configs = [(32, 16), (32, 300), (900, 16), (900, 300)]
    each = launches(tritonrv, write("all.py", KERNELS + SUB_BLOCKS + "".join(LAUNCH.format(*c) for c in configs)))
    costs = [launch["estimated_cycles"] for launch in each]
    best = costs.index(min(costs))
    assert best != 1

    script = write("a.py", KERNELS + SUB_BLOCKS + LAUNCH.format(*configs[1]))
    table = tritonrv("tune", script, "--set", "BLOCK=32,900", "--set", "SUB=16,300", "-j2", "--json", "t.json").out
    (search,) = json.loads(Path("t.json").read_text())["searches"]
    assert tuple(search["winner"].values()) == configs[best] and "as written" in table
    assert sorted(config["estimated_cycles"] for config in search["configs"]) == sorted(costs)

    write(script, "# A line above the kernel changes nothing.\n" + Path(script).read_text())
    assert launches(tritonrv, script)[0]["estimated_cycles"] == costs[best]
    tritonrv("build", script, "-o", "out")
    assert f"{costs[best]:,.0f} modelled cycles" in tritonrv("asm", "out/rows.elf").out
    monkeypatch.setenv("TRITONRV_TUNING", "off")
    assert launches(tritonrv, script)[0]["estimated_cycles"] == costs[1]


def test_a_winner_applies_to_its_own_launch_alone(tritonrv):
    text = KERNELS + SUB_BLOCKS + LAUNCH.format(32, 300)
    tritonrv("tune", write("a.py", text), "--set", "BLOCK=900", "-j1")
    assert launches(tritonrv, "a.py")[0]["grid"] == [1, 1, 1]
    assert launches(tritonrv, "a.py", "--vlen", 512)[0]["grid"] == [29, 1, 1]
    for old, new in [("(x, out, 900", "(x, out, 899"), ("(x, out, 900", "(x, x, 900"), ("tl.sigmoid", "tl.abs")]:
        assert launches(tritonrv, write("b.py", text.replace(old, new)))[0]["grid"] == [29, 1, 1]


def test_a_fixed_grid_is_worked_out_again(tritonrv):
    with ThreadPoolExecutor(2) as threads:
        (search,) = workbench.tune(
            write("a.py", ONE_LAUNCH), {"BLOCK": [64, 1024]}, save=False, executor=threads
        ).searches
    assert [outcome.grid for _, outcome in search.tried] == [(4, 1, 1), (15, 1, 1), (1, 1, 1)] and not SAVED.exists()


def test_a_block_that_skips_work_loses_even_where_the_output_was_right_already(tritonrv):
    script = write("a.py", KERNELS + "x[500:] = 0\ndouble[lambda meta: (1,)](x, out, 900, 1024)\n")
    table = tritonrv("tune", script, "--set", "BLOCK=512,0", "-j1").out
    assert re.search(r"512 .*wrong result: `out`\[512\]", table) and re.search(r"\n +0 .*a\.py:8", table)
    assert json.loads(SAVED.read_text())["winners"][0]["values"] == {"BLOCK": 1024}


def test_a_config_too_large_for_the_board_is_listed_with_its_bytes(tritonrv):
    board = re.sub(r"(?m)^size = .*", "size = 0x20_0000", locate("board", "spike").read_text())
    reversing = """
@triton.jit
def reverse(x, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(x + n - 1 - i, tl.load(x + i, mask=i < n), mask=i < n)
reverse[(1,)](x, 900, 1048576)
assert x[0] == 899
"""
    arguments = "--set", "BLOCK=1024,2048", "--board", write("small.toml", board), "--runner", "spike", "-j1"
    table = tritonrv("tune", write("a.py", KERNELS + reversing), *arguments).out
    assert re.search(r"1048576 .*needs [\d,]{9} bytes.* has 2,097,152", table) and re.search(r"1024 .*best", table)


def test_an_autotuner_has_all_its_configs_tried_once_and_then_needs_no_trials(tritonrv):
    tuned = """
configs = [triton.Config({"BLOCK": block}, num_warps=warps) for block in (16, 256, 32) for warps in (1, 2, 4, 8)]
@triton.autotune(configs, key=["n"], restore_value=["x"])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def centre(x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    total = 0.0
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(x + i) if EVEN else tl.load(x + i, mask=i < n, other=0.0))
    tl.store(x, total)
centre[(1,)](x, 864)
print("total", x[0], centre.best_config.kwargs, "trials" * hasattr(centre, "configs_timings"))
"""
    script = write("a.py", KERNELS + tuned)
    chosen = re.search(r"total 372816.0 (.*) trials", tritonrv("run", script).out)[1]
    tritonrv("tune", script, "-j1", "--csv", "t.csv")
    assert len(Path("t.csv").read_text().splitlines()) == 1 + 3
    assert f"total 372816.0 {chosen} \n" in tritonrv("run", script).out


def test_ctrl_c_keeps_the_trials_so_far_and_saves_no_winner(tritonrv, monkeypatch):
    real, calls = workbench.tuning.search.run_trial, iter(range(2))

    def run_two(trial):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(trial)

    monkeypatch.setattr(workbench.tuning.search, "run_trial", run_two)
    assert tritonrv("tune", write("a.py", ONE_LAUNCH), "-j1", "--json", "t.json", fails=True).status == 130
    assert len(json.loads(Path("t.json").read_text())["searches"][0]["configs"]) == 2 and not SAVED.exists()


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (KERNELS, [], "launched no kernel"),
        (ONE_LAUNCH, ["--set", "BLOCK"], "--set takes a constexpr and its values"),
        (ONE_LAUNCH, ["--set", "BLOK=4"], "constexprs BLOK: double has BLOCK"),
        (ONE_LAUNCH, ["--kernel", "doubel"], "Did you mean `double`?"),
        (ONE_LAUNCH + "assert False", ["--set", "BLOCK=64"], "AssertionError"),
    ],
    ids=range(5),
)
def test_a_failure_saves_nothing(tritonrv, text, arguments, message):
    assert message in tritonrv("tune", write("a.py", text), "-j1", *arguments, fails=True).err
    assert not SAVED.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", " is damaged: it is not valid JSON. Expecting property name enclosed in double quotes: line 1"),
        ("[]", " is damaged: it must hold an object"),
        ('{"version": 2}', " has version 2"),
        ('{"version": "1", "winners": []}', ": `version` must be a number, not '1'"),
        ('{"winners": []}', ": `version` is missing"),
        ('{"version": 1, "winners": {}}', ": `winners` must be a list"),
        ('{"version": 1, "winners": [7]}', ": `winners` holds 7"),
    ],
)
def test_a_bad_file_of_winners_is_named(tritonrv, text, message):
    write(SAVED, text)
    assert f"{SAVED}{message}" in tritonrv("run", write("a.py", ONE_LAUNCH), fails=True).err


def test_each_mistake_in_an_edited_winner_is_named(tritonrv):
    tritonrv("tune", write("a.py", KERNELS + SUB_BLOCKS + LAUNCH.format(32, 16)), "--set", "BLOCK=64", "-j1")
    (winner,) = json.loads(SAVED.read_text())["winners"]
    launch = winner["launch"]
    mistakes = {
        "`winners[0].values` must be a table": {"values": [64]},
        "`winners[0].values.BLOCK` must be a number": {"values": {"BLOCK": [64]}},
        "`BLOK` is not a constexpr of rows. Did you mean `BLOCK`?": {"values": {"BLOK": 64}},
        "`n` is not a constexpr of rows": {"values": {"n": 64}},
        "the winner for rows has no values": {"values": {}},
        "rows can't be launched with the saved BLOCK='64'": {"values": {"BLOCK": "64"}},
        "rows can't be launched with the saved BLOCK=0": {"values": {"BLOCK": 0}},
        "rows can't be launched with the saved SUB=None": {"values": {"SUB": None}},
        "`winners[0].grid` must be a list": {"grid": 15},
        "`winners[0].grid` holds '15'": {"grid": ["15"]},
        "`winners[0].grid` must hold one to three": {"grid": []},
        "`winners[0].launch.kernel` is missing": {"launch": {}},
        "`winners[0].launch.vlen` must be an integer": {"launch": launch | {"vlen": "1024"}},
        "`winners[0].launch.vlne` is not a known key": {"launch": launch | {"vlne": 1024}},
        "`winners[0].launch.arguments.n` must be a string": {"launch": launch | {"arguments": {"n": 900}}},
    }
    for message, edit in mistakes.items():
        write(SAVED, json.dumps({"version": 1, "winners": [winner | edit]}))
        assert f"{SAVED}: {message}" in tritonrv("run", "a.py", fails=True).err
    SAVED.write_text(json.dumps({"version": 1, "winners": [winner | {"values": {"BLOCK": 128}}]}), "utf-16")
    assert launches(tritonrv, "a.py")[0]["grid"] == [8, 1, 1]


UNMASKED = """
@triton.autotune([triton.Config({{"BLOCK": block}}) for block in {}], key=[])
@triton.jit
def copy(x, out, STEP: tl.constexpr, BLOCK: tl.constexpr):
    for start in range(0, BLOCK, STEP):
        i = tl.program_id(0) * BLOCK + start + tl.arange(0, STEP)
        tl.store(out + i, tl.load(x + i))
copy[lambda meta: (triton.cdiv(900, meta["BLOCK"]),)](x, out, 10)
assert (out == x).all()
"""


@pytest.mark.parametrize("asked", [[], ["--set", "STEP=50"]])
def test_a_first_config_that_faults_is_passed_over(tritonrv, asked):
    printed = tritonrv("tune", write("a.py", KERNELS + UNMASKED.format((4000, 300))), "-j1", *asked)
    assert re.search(r"4000 .*load outside `x`", printed.out) and "passed over" in printed.err
    assert json.loads(SAVED.read_text())["winners"][0]["values"]["BLOCK"] == 300


def test_tuning_fails_if_every_config_faults(tritonrv):
    error = tritonrv("tune", write("a.py", KERNELS + UNMASKED.format((4000, 800))), "-j1", fails=True).err
    assert "load outside `x`" in error and "all 2 of the autotuner's configs fail" in error
