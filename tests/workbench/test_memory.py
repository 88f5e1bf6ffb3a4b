"""What `asm`, `bench`, `tune` and autotuners show and choose when memory is counted."""

import csv
import json
import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
from cli.commands import KERNELS, ONE_LAUNCH, write

from tritonrv import device, workbench
from tritonrv.artifacts.standalone import read_explanation
from tritonrv.machine.caches import Traffic
from tritonrv.machine.target import load_target
from tritonrv.runners.spike import Spike
from tritonrv.workbench.benchmarking.bounds import bound_by

SAVED = Path("tritonrv-tuning.json")
N, FITS_L1, PASSES = 65536, 4096, 8
LINES = 4 * N // 64  # of `data`, which fits L2 but not L1
# One large block takes the fewest instructions, but only a small one stays in L1 from one pass to the next.
SWEEPS = f"""{KERNELS}
@triton.jit
def sweeps(data, passes, BLOCK: tl.constexpr):
    for _ in range(passes):
        for start in range(0, BLOCK, 1024):
            i = tl.program_id(0) * BLOCK + start + tl.arange(0, 1024)
            loaded = tl.load(data + i)
            tl.store(data + i, loaded + 1)

data = np.zeros({N}, np.float32)
grid = lambda meta: ({N} // meta["BLOCK"],)
"""
LARGE_BLOCK = f"{SWEEPS}sweeps[grid](data, {PASSES}, {N})\n"
BENCHMARK = f"""{KERNELS}
from tritonrv.workbench import Case, benchmark

@benchmark(shapes=[16384], baselines={{"<b>C": "twice.c"}})
def twice(n):
    x, out = np.ones(n, np.float32), np.zeros(n, np.float32)
    launch = lambda: double[(n // 1024,)](x, out, n, 1024)
    return Case(triton=launch, arguments=(x, out, n), output=out, expected=2 * x, flops=n)
"""
C = "void twice(float *restrict x, float *restrict out, long n) { for (long i = 0; i < n; i++) out[i] = 2 * x[i]; }\n"


def json_in(name):
    return json.loads(Path(name).read_text())


def widest(text):
    return max(map(len, text.splitlines()))


@pytest.fixture
def benchmark_file(tritonrv):
    write("twice.c", C)
    return write("b.py", BENCHMARK)


def test_asm_puts_the_misses_on_their_source_line_and_instruction(tritonrv):
    tritonrv("run", write("a.py", LARGE_BLOCK), "--caches", "--json", "r.json")
    (launch,) = json_in("r.json")["launches"]
    stall, total = launch["memory_stall_cycles"], launch["memory_stall_cycles"] + launch["estimated_cycles"]
    text = tritonrv("asm", "a.py", "--caches", "--html", "a.html").out
    page = Path("a.html").read_text()
    for shown in (text, page):
        assert f"{stall:,.0f} modelled stall cycles, {total:,.0f} modelled total cycles" in shown
        assert f"L1 misses fetch {launch['l1_fill_bytes']:,} bytes" in shown and "as a stand-in" in shown
    assert re.search(rf"% +{PASSES * LINES:,} +{LINES:,} +e32m\d +\d+ +loaded = tl.load", text)
    assert re.search(r"% +e32m\d +\d+ +tl.store", text), "the store finds its line in L1"
    loads = re.findall(r"% +([\d,]+) +[\d,]+ +(?:e32m\d)? +vl\w+\.v", text)
    assert sum(int(misses.replace(",", "")) for misses in loads) == PASSES * LINES
    assert re.search(rf"<td>{PASSES * LINES:,}<td>{LINES:,}<td>e32m\d<td[^>]*> *\d+ +loaded = ", page)

    plain = tritonrv("asm", "a.py", "--html", "a.html").out + Path("a.html").read_text()
    assert "misses" not in plain and "stall" not in plain


def test_asm_shows_the_misses_of_a_c_baseline(tritonrv, benchmark_file):
    text = tritonrv("asm", benchmark_file, "--caches", "--beside", "<b>C").out
    assert re.search(r"L1 misses fetch .* \| [\d,]+ L1 misses fetch", text)


def test_an_elf_holds_the_same_explanation_whether_or_not_the_caches_were_modelled(tritonrv, monkeypatch):
    tritonrv("build", write("a.py", ONE_LAUNCH), "-o", "plain")
    monkeypatch.setenv("TRITONRV_CACHES", "1")
    tritonrv("build", "a.py", "-o", "cached")
    plain, cached = (read_explanation(Path(folder, "double.elf"), dict) for folder in ("plain", "cached"))
    assert plain == cached and set(plain) == {"version", "title", "summary", "source", "loops", "assembly"}
    assert {len(line) for line in plain["assembly"]} == {6}, "earlier releases read no longer line"
    assert "can't apply to a built ELF" in tritonrv("asm", "plain/double.elf", "--caches", fails=True).err
    assert "L1 misses" in tritonrv("asm", "a.py", "--caches", "--beside", "plain/double.elf").out


@pytest.mark.parametrize(
    ("mnemonic", "traffic", "bound"),
    [
        ("vfmacc.vv", Traffic(64, 64), "arithmetic"),
        ("vsll.vi", Traffic(), "arithmetic"),
        ("slli", Traffic(), "arithmetic"),
        *((access, Traffic(64, 64), "L1") for access in ("vle32.v", "vsse32.v", "vluxei32.v", "vs8r.v", "flw", "c.sd")),
        ("vle32.v", Traffic(1e8, 1e6), "L2"),
        ("vfmacc.vv", Traffic(1e8, 1e8), "DRAM"),
    ],
)
def test_the_bound_is_what_takes_longest(mnemonic, traffic, bound):
    mix = {(mnemonic, "e32m8" if mnemonic[0] == "v" else ""): 1000, ("addi", ""): 10}
    assert bound_by(load_target("a100", None).costs, mix, traffic) == bound


def test_bench_counts_the_stall_in_its_workers_and_names_the_bound(tritonrv, benchmark_file):
    files = ["--json", "r.json", "--csv", "r.csv", "--html", "r.html"]
    text = tritonrv("bench", benchmark_file, "--caches", "--vlen", 4096, "-j2", *files).out
    ours, theirs = json_in("r.json")["results"]
    totals = [side["estimated_cycles"] + side["memory_stall_cycles"] for side in (ours, theirs)]
    assert ours["percent_of_c"] == pytest.approx(100 * totals[0] / totals[1])
    for side in (ours, theirs):
        assert side["bound_by"] == "DRAM" and side["l2_fill_bytes"] == pytest.approx(side["bytes"], rel=0.01)
    assert f"{totals[0]:,.0f}" in text and re.search(rf"{ours['memory_stall_cycles']:,.0f} +DRAM", text)
    assert "modelled total cycles of C" in text and "leave out" not in text and "likely" not in text
    assert "A100's, as a stand-in: 16 bytes" in text and widest(text) <= 100
    with open("r.csv", newline="") as file:
        assert [row["bound_by"] for row in csv.DictReader(file)] == ["DRAM", "DRAM"]

    page = Path("r.html").read_text()
    roofline = ElementTree.fromstring(re.search(r"<svg.*?</svg>", page.partition("Roofline")[2], re.DOTALL)[0])
    labels = "\n".join(roofline.itertext())
    assert re.findall(r"(\w+): [\d.]+ bytes/cycle", labels) == ["L1", "L2", "DRAM"]
    assert re.search(r"<b>C: [\d.]+ FLOPs a modelled total cycle, bound by DRAM", labels) and "<b>" not in page
    assert len(list(roofline.iter("polyline"))) == 4, "three slopes and a peak"


def test_without_the_caches_a_bound_is_only_likely(tritonrv, benchmark_file):
    text = tritonrv("bench", benchmark_file, "--vlen", 4096, "-j1", "--json", "r.json", "--html", "r.html").out
    ours, _ = json_in("r.json")["results"]
    assert (ours["bound_by"], ours["l2_fill_bytes"], ours["memory_stall_cycles"]) == ("DRAM", None, None)
    assert "likely bound by" in text and "leave out the wait for memory" in " ".join(text.split())
    assert widest(text) <= 100 and "DRAM: 4.2 bytes/cycle" in Path("r.html").read_text()


def test_against_counts_the_stall_only_if_both_reports_have_it(tritonrv, benchmark_file):
    bench = ["bench", benchmark_file, "-j1"]
    write("with.json", json.dumps(workbench.bench(benchmark_file, caches=True).as_json()))
    tritonrv(*bench, "--json", "without.json")
    text = tritonrv(*bench, "--caches", "--against", "without.json").out
    assert "+0.0%" in text and "Only this run had --caches" in text
    text = tritonrv(*bench, "--against", "with.json").out
    assert "+0.0%" in text and "Only with.json had --caches" in text

    report = json_in("with.json")
    report["results"][0]["memory_stall_cycles"] = 0
    against = [*bench, "--caches", "--against", "edited.json"]
    write("edited.json", json.dumps(report))
    assert "more modelled total cycles" in tritonrv(*against, fails=True).err
    report["results"][0]["cycles"] = 1000
    write("edited.json", json.dumps(report))
    assert "holds cycles and this run has modelled total cycles" in tritonrv(*against, fails=True).err
    report["results"][0]["memory_stall_cycles"] = "long"
    write("edited.json", json.dumps(report))
    assert "is not a report" in tritonrv(*against, fails=True).err


def test_counting_memory_changes_the_winner_of_tune(tritonrv):
    tune = ["tune", write("a.py", LARGE_BLOCK), "--set", f"BLOCK={FITS_L1}", "--json", "t.json"]
    assert "stall" not in tritonrv(*tune, "-j1").out
    (winner,) = json_in(SAVED)["winners"]
    assert (winner["values"], winner["measure"]) == ({"BLOCK": N}, "estimated_cycles")
    assert "was tuned without the caches" in tritonrv("run", "a.py", "--caches").err

    text = tritonrv(*tune, "--caches", "-j2", "--csv", "t.csv").out
    (winner,), (search,) = json_in(SAVED)["winners"], json_in("t.json")["searches"]
    assert winner["values"] == {"BLOCK": FITS_L1} and winner["measure"] == search["measure"] == "estimated_total_cycles"
    large, small = search["configs"]
    assert winner["cost"] == small["estimated_cycles"] + small["memory_stall_cycles"]
    assert large["l1_fill_bytes"] == pytest.approx(PASSES * small["l1_fill_bytes"], rel=0.01)
    assert re.search(rf"{small['memory_stall_cycles']:,.0f} +{winner['cost']:,.0f} +100.0% .* best", text)
    assert "Ranked by the modelled total cycles" in text and widest(text.partition("Saved in")[0]) <= 100
    with open("t.csv", newline="") as file:
        assert {row["measure"] for row in csv.DictReader(file)} == {"estimated_total_cycles"}
    assert f"runs with BLOCK={FITS_L1}" in tritonrv("run", "a.py").err


def test_a_cycle_counter_outranks_the_modelled_total(tritonrv, monkeypatch):
    monkeypatch.setattr(Spike, "counts_cycles", lambda *_: True)
    tuning = workbench.tune(write("a.py", LARGE_BLOCK), {"BLOCK": [FITS_L1]}, save=False, runner="spike", caches=True)
    (search,) = tuning.searches
    assert all(outcome.memory_stall_cycles for _, outcome in search.tried)
    assert search.winner["measure"] == "cycles"
    assert search.winner["cost"] == min(outcome.cycles for _, outcome in search.tried)


def test_an_autotuner_keeps_a_winner_for_each_measure(tritonrv):
    autotuner = f"tuned = triton.autotune([triton.Config({{'BLOCK': b}}) for b in ({N}, {FITS_L1})], [])(sweeps)\n"
    script = runpy.run_path(str(Path(write("a.py", SWEEPS + autotuner)).absolute()))
    chosen = []
    for caches in (False, True, False):
        with device(caches=caches):
            script["tuned"][script["grid"]](script["data"], PASSES)
        chosen.append(script["tuned"].best_config.kwargs["BLOCK"])
    assert chosen == [N, FITS_L1, N]
