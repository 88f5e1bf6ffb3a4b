"""Several harts sharing a grid."""

import re

import matmul
import numpy as np
import pytest
import softmax
import triton
import triton.language as tl
from runtime.samples import RUNNERS, add, built, edited, insist, line_of, poke

import tritonrv
from tritonrv.artifacts.standalone import run_elf


@triton.jit
def histogram(values, counts, total, BLOCK: tl.constexpr):
    bins = tl.load(values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(counts + bins, 1)
    tl.atomic_add(total, tl.sum(bins).to(tl.float32))


@triton.jit
def relay(turn, order, offset):
    """The programs go in descending order, which one hart could never finish."""
    me = tl.program_id(0)
    while tl.atomic_add(turn, 0) != tl.num_programs(0) - 1 - me:
        pass
    tl.store(order + me + offset * (me == 2), tl.load(turn))
    tl.atomic_add(turn, 1)


@triton.jit
def chatter(x, out):
    total = tl.load(x + tl.arange(0, 8))
    scale = tl.load(x)
    for _ in range(4000 - 1300 * tl.program_id(0)):
        scale = scale * 0.5 + 1
        total += scale
    tl.device_print("scale", scale)
    tl.store(out + tl.program_id(0) * 8 + tl.arange(0, 8), total)


def run_matmul():
    b, a = np.split(np.random.default_rng(0).standard_normal((64 + 1024, 64), np.float32), [64])
    c = np.zeros_like(a)
    matmul.matmul[(2, 64)](a, b, c, 1024, 64, 64, 64, 1, 64, 1, BLOCK_M=16, BLOCK_N=32, BLOCK_K=32)
    np.testing.assert_allclose(c, a @ b, atol=1e-4)
    return c


def run_softmax():
    x = np.random.default_rng(0).standard_normal((64, 500), np.float32)
    out = np.zeros_like(x)
    softmax.softmax[(64,)](x, out, 500, BLOCK=512)
    np.testing.assert_allclose(out.sum(1), 1, rtol=1e-5)
    return out


def run_histogram():
    values = np.random.default_rng(0).integers(0, 5, 256 * 128, np.int32)
    counts, total = np.zeros(5, np.int32), np.zeros(1, np.float32)
    histogram[(256,)](values, counts, total, BLOCK=128)
    assert counts.tolist() == np.bincount(values).tolist() and total[0] == values.sum()
    return counts


def run_relay(offset=0):
    order = np.zeros(4, np.int32)
    relay[(4,)](np.zeros(1, np.int32), order, offset)
    return order.tolist()


MACHINES = {runner: {"runner": runner} for runner in RUNNERS} | {"threads": {"runner": "qemu", "board": "linux"}}


def machine_of(device):
    return {"runner": device.settings.runner.name, "board": device.settings.board.name}


@pytest.fixture(params=MACHINES)
def four(request):
    with tritonrv.device(**MACHINES[request.param], harts=4, timeout=60) as device:
        yield device


@pytest.mark.parametrize("run", [run_matmul, run_softmax, run_histogram])
def test_four_harts_give_what_one_does(four, run):
    shared = run()
    with tritonrv.device(**machine_of(four)) as one:
        np.testing.assert_array_equal(shared, run())
    (launch,), (alone,) = four.launches, one.launches
    assert len(launch.hart_instructions) == 4 and launch.mix is None
    assert sum(launch.report()["hart_instructions"]) == launch.instructions
    if four.settings.runner.name == "spike":
        assert max(launch.hart_instructions) <= (0.33 if run is run_matmul else 0.3) * alone.instructions


@triton.jit
def tally(counts):
    at = counts + tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)
    tl.store(at, tl.load(at) + 1)


@pytest.mark.parametrize(("harts", "board"), [(2, None), (5, None), (32, None), (32, "linux")])
def test_every_program_runs_once(harts, board):
    with tritonrv.device(harts=harts, board=board):
        for grid in [(1, 1), (3, 1), (7, 9), (1, 65), (1001, 3)]:
            counts = np.zeros(4000, np.int32)
            tally[grid](counts)
            assert counts.tolist() == [1] * (grid[0] * grid[1]) + [0] * (4000 - grid[0] * grid[1])


def test_a_profile_counts_what_the_harts_counters_do():
    with tritonrv.device(harts=3) as plain:
        add(1000)
    with tritonrv.device(harts=3, profile=True, check=True) as profiled:
        add(1000)
    assert plain.launches[0].instructions == sum(profiled.launches[0].mix.values())


def test_programs_may_wait_for_each_other(four):
    assert run_relay() == [3, 2, 1, 0]


def test_a_fault_frees_the_harts_that_wait_for_it(four):
    where = re.escape(f"{line_of(relay, 'store')}: store outside `order` in relay, program (2, 0, 0)")
    with pytest.raises(tritonrv.KernelFault, match=where):
        run_relay(offset=5000)
    with pytest.raises(tritonrv.KernelFault, match=r"store outside .*`order`.* in relay"):
        run_relay(offset=-3)
    assert run_relay() == [3, 2, 1, 0]


def test_too_few_harts_for_the_waiting_time_out():
    with tritonrv.device(harts=2, timeout=0.3), pytest.raises(tritonrv.KernelTimeout, match="more `harts` than 2"):
        run_relay()


def test_a_fault_names_the_first_program_whichever_hart_ran_it(four):
    target = np.zeros(4 * 150, np.float32)
    with pytest.raises(tritonrv.KernelFault, match=r"store outside `target` in poke, program \(150, 0, 0\)"):
        poke[(200,)](target, 0)
    assert not target.any()
    with pytest.raises(tritonrv.KernelFault, match=r"x is positive\) in insist, program \(0, 2, 0\)"):
        insist[(1, 4)](np.array([1, 1, 0, 1]))


def test_a_print_leaves_the_other_harts_as_they_were(four, capsys, tmp_path):
    def script():
        out = np.zeros((4, 8), np.float32)
        chatter[(4,)](np.full(8, 2, np.float32), out)
        assert out[:, 7].tolist() == [8002, 5402, 2802, 202]

    script()
    lines = sorted(capsys.readouterr().out.splitlines())
    assert lines == [f"pid ({program}, 0, 0) idx () scale: 2.000000" for program in range(4)]
    runner = four.settings.runner.name
    verdict = run_elf(built(tmp_path, script, **machine_of(four), harts=4), runner)
    assert verdict.passed and all(line in verdict.console for line in lines)
    assert ("hart 3 in the last run" in verdict.console) != four.settings.board.linux  # QEMU's user mode can't count
    assert (verdict.instructions is None) == (runner == "qemu")


def test_a_stand_alone_elf_names_a_fault_on_another_hart(tmp_path):
    verdict = run_elf(built(tmp_path, lambda: poke[(7,)](np.zeros(24, np.float32), 0), harts=4))
    assert not verdict.passed and "in poke, program (6, 0, 0)" in verdict.console.partition("When this was built")[0]


def test_a_board_says_how_many_it_has(tmp_path):
    with pytest.raises(tritonrv.Error, match="`harts` is 2, but xiaohui has `harts = 1`"):
        tritonrv.device(board="xiaohui", harts=2).__enter__()
    with tritonrv.device(board=edited(tmp_path, "board", "xiaohui", "harts = 1", "harts = 2"), harts=2) as device:
        add(1000)
    assert all(device.launches[0].hart_instructions)
