"""`bench`: both sides measured and checked, the reports, and the ways to spread the work."""

import csv
import json
import os
import pty
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import distributed
import pytest
from cli.commands import KERNELS, PROGRAM, write

from tritonrv import workbench
from tritonrv.runners.spike import Spike

STUDY = Path(__file__).parents[2] / "examples/study"
BENCHMARK = """
from tritonrv.workbench import Baseline, Case, benchmark

@benchmark(shapes=[500, 2000], baselines={"C": "twice.c"})
def twice(n):
    x, out = np.random.default_rng().random(n, np.float32), np.zeros(n, np.float32)
    launch = lambda: double[(triton.cdiv(n, 256),)](x, out, n, 256)
    return Case(triton=launch, arguments=(x, out, n, 2.0), output=out, expected=2 * x, flops=n)
"""
C = """#include <stddef.h>
#include "end.h"
void twice(const float *restrict x, float *restrict out, size_t n, float by)
{
    for (size_t i = 0; i < END; i++)
        out[i] += by * x[i];
}
"""


@pytest.fixture
def script(tritonrv):
    write("twice.c", C)
    write("end.h", "#define END n\n")
    return write("b.py", KERNELS + BENCHMARK)


def edit(name, old, new):
    assert old in Path(name).read_text()
    write(name, Path(name).read_text().replace(old, new))


def results(name="r.json"):
    return json.loads(Path(name).read_text())["results"]


def test_the_reports_agree_and_keep_text_as_text(tritonrv, script):
    label = "=[red]<b>&C"
    edit(script, '"C"', repr(label))
    files = ["--json", "r.json", "--csv", "r.csv", "--html", "r.html", "--chart", "r.svg"]
    table = tritonrv("bench", script, "--vlen", "256,1024", "-j", 2, *files).out
    assert label in table and "modelled cycles" in table and "At VLEN 256, Triton takes" in table
    rows = results()
    assert [(row["vlen"], row["shape"]) for row in rows[::2]] == [
        (256, "500"),
        (256, "2000"),
        (1024, "500"),
        (1024, "2000"),
    ]
    for ours, theirs in zip(rows[::2], rows[1::2], strict=True):
        assert (ours["side"], ours["cycles"], theirs["percent_of_c"]) == ("Triton", None, 100)
        assert ours["percent_of_c"] == pytest.approx(100 * ours["estimated_cycles"] / theirs["estimated_cycles"])
        assert ours["bytes"] == 8 * int(ours["shape"]) and 0 < ours["share_of_peak"] < 1
        assert any(mnemonic == "vle32.v" for mnemonic, _, _ in theirs["mix"]), "the vectoriser must be on"
    with open("r.csv", newline="") as file:
        sheet = list(csv.DictReader(file))
    assert [row["instructions"] for row in sheet] == [str(row["instructions"]) for row in rows]
    assert sheet[1]["side"] == "'" + label and sheet[1]["compiler"] == rows[1]["tools"]["compiler"]
    page = Path("r.html").read_text()
    assert "<b>" not in page and "http" not in page and "Roofline" in page and "out[i] += by * x[i];" in page
    assert label in "".join(ElementTree.parse("r.svg").getroot().itertext())


def test_a_slowed_kernel_fails_against_the_old_report(tritonrv, script):
    tritonrv("bench", script, "-j", 1, "--json", "old.json")
    assert "+0.0%" in tritonrv("bench", script, "-j", 1, "--against", "old.json").out
    assert (
        "nothing was compared"
        in tritonrv("bench", script, "-j1", "--shape", 7, "--against", "old.json", fails=True).err
    )
    edit(script, "mask=i < n) * 2", "mask=i < n) * 3 * 5 / 7.5")
    assert "regression: twice 2000" in tritonrv("bench", script, "-j", 1, "--against", "old.json", fails=True).err
    tritonrv("bench", script, "-j", 1, "--against", "old.json", "--threshold", 900)


@pytest.mark.parametrize(
    ("name", "old", "new", "side", "message"),
    [
        ("end.h", "END n", "END n - 1", "C", "wrong result: output[499] is 0.0"),
        ("end.h", "END n", "END n + 9000", "C", "twice.c:6: load outside"),
        ("twice.c", "out[i] +=", "oops[i] +=", "C", "undeclared identifier 'oops'"),
        ("b.py", "twice.c", "absent.c", "C", "absent.c: No such file"),
        ("b.py", "mask=i < n) * 2", "mask=i < n) * 3", "Triton", "wrong result"),
    ],
)
def test_a_side_that_fails_is_named_and_the_other_is_kept(tritonrv, script, name, old, new, side, message):
    edit(name, old, new)
    assert message in tritonrv("bench", script, "--shape", 500, "-j", 1, "--json", "r.json", fails=True).err
    assert [row["side"] for row in results() if row["error"]] == [side] and len(results()) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vlen", "big"], "--vlen takes numbers"),
        (["--vlen", "1024,1000"], "has no VLEN of 1000"),
        (["--only", "twise"], "Did you mean `twice`?"),
        (["--shape", "3x4"], "the shape 3x4 doesn't fit the benchmark `twice(n)`"),
        (["--against", "twice.c"], "is not a report"),
        (["--c-toolchain", "gcc"], "there is no toolchain `gcc`"),
    ],
)
def test_bad_options(tritonrv, script, arguments, message):
    assert message in tritonrv("bench", script, "-j", 1, *arguments, fails=True).err


def test_c_has_its_own_toolchain(script):
    ours, theirs = workbench.bench(script, shapes=[(500,)], toolchain="clang", c_toolchain="bundled").results
    assert not theirs.error and ours.tools["compiler"] != theirs.tools["compiler"]


def test_a_cycle_counter_gets_a_warm_up_and_ten_runs_on_fresh_inputs(script, monkeypatch):
    monkeypatch.setattr(Spike, "counts_cycles", lambda *_: True)
    report = workbench.bench(script, shapes=[(500,)], runner="spike")
    ours, theirs = report.results
    assert (report.unit, ours.runs, theirs.runs) == ("cycles", 10, 10)
    assert ours.percent_of_c == pytest.approx(100 * ours.cycles / theirs.cycles)


def test_spills_in_c_are_flagged_beside_the_kernel(tritonrv, script):
    loads = "".join(f"vfloat32m8_t v{i} = __riscv_vle32_v_f32m8(x + {i}, 1); " for i in range(6))
    stores = "".join(f"__riscv_vse32(out + {i}, v{i}, 1); " for i in range(6))
    body = f"    {loads}\n    {stores}\n    for (long i = 0; i < n; i++) out[i] = by * x[i];"
    write("twice.c", f"#include <riscv_vector.h>\nvoid twice(float *x, float *out, long n, float by) {{\n{body}\n}}\n")
    text = tritonrv("asm", script, "--beside", "C").out
    assert "| C: twice at 500" in text and "spill: registers ran out" in text


def test_threads_and_a_dask_cluster_give_the_same_results(tritonrv, script):
    alone = workbench.bench(script).as_json()
    with ThreadPoolExecutor(2) as threads:
        assert workbench.bench(script, executor=threads).as_json() == alone
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:  # fmt: skip
        tritonrv("bench", script, "--cluster", cluster.scheduler_address, "--json", "r.json")
        tuned = tritonrv("tune", script, "--launch", 1, "--set", "BLOCK=64,512", "--cluster", cluster.scheduler_address)
    assert results() == json.loads(json.dumps(alone))["results"] and "best" in tuned.out


def test_ctrl_c_keeps_the_results_so_far(script):
    edit(script, "def twice(n):\n", "def twice(n):\n    while n > 500: __import__('time').sleep(1)\n")
    terminal, its_end = pty.openpty()
    command = [*PROGRAM, "bench", script, "-j", "2", "--json", "r.json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=its_end,
        env=environment,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as run:
        os.close(its_end)
        shown, deadline = b"", time.monotonic() + 300
        while b"1/2" not in shown and time.monotonic() < deadline:  # the progress bar
            shown += os.read(terminal, 4096)
        os.killpg(run.pid, signal.SIGINT)
        table, _ = run.communicate(timeout=60)
    os.close(terminal)
    assert run.returncode == 130 and b"twice" in table
    assert [row["shape"] for row in results()] == ["500", "500"]
    with pytest.raises(ProcessLookupError):
        os.killpg(run.pid, 0)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("add", "1001"), ("row_sum", "3x700"), ("column_sum", "7x700"), ("softmax", "3x300"), ("layernorm", "3x300"),
        ("matmul", "17x150x11"), ("attention", "38x16"),
    ],
)  # fmt: skip
def test_every_side_of_the_study_is_right_on_a_ragged_shape(tritonrv, name, shape):
    tritonrv("bench", STUDY / f"{name}.py", "--shape", shape, "-j", 1, "--json", "r.json")
    assert [(row["side"], row["error"]) for row in results()] == [
        ("Triton", None),
        ("intrinsic C", None),
        ("plain C", None),
    ]
