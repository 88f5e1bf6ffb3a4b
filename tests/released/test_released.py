"""The two promises: a program that was written for a release keeps working, and what users stored still opens.

Each folder here holds the samples of one release. README.md says how to add one.
"""

import gzip
import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from released import surface

from tritonrv.machine.board import load_board

RELEASES = sorted(folder.parent for folder in Path(__file__).parent.glob("*/recorded"))


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def recorded(request, tmp_path, monkeypatch):
    """Works in a copy of the files that a user wrote, and gives the folder of those that the release made."""
    shutil.copytree(request.param / "written", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return request.param / "recorded"


def lines_of(path):
    return Path(path).read_text().splitlines()


def json_in(path):
    return json.loads(Path(path).read_text())


def unpacked(recorded, name):
    Path(name).write_bytes(gzip.decompress((recorded / f"{name}.gz").read_bytes()))
    return name


def assert_still_true(listing, present_facts):
    promised, present = set(lines_of(listing)), set(present_facts)
    lost = {fact for fact in promised - present if surface.REQUIRES not in fact}
    assert promised
    assert sorted(lost) == []

    def was_released(subject):
        return f"{subject} exists" in promised or f"{subject} is a command" in promised

    requirements = {fact for fact in present - promised if surface.REQUIRES in fact}
    assert sorted(fact for fact in requirements if was_released(fact.partition(surface.REQUIRES)[0])) == []


def test_there_are_samples():
    assert RELEASES


# Promise one: programs keep working.


def test_python_names_and_arguments_remain(recorded):
    assert_still_true(recorded / "python.txt", surface.python_facts())


def test_commands_flags_and_built_in_names_remain(recorded):
    assert_still_true(recorded / "command_line.txt", surface.command_line_facts())


def test_a_program_runs(recorded, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "kernels", raising=False)  # transformers imports a package of that name
    try:
        runpy.run_path("program.py", run_name="__main__")
    finally:
        sys.modules.pop("kernels", None)  # each release has its own


def test_commands_write_the_same_files_keys_and_prototypes(recorded, tritonrv):
    out = Path("out")
    out.mkdir()
    for line in lines_of("commands.txt"):
        tritonrv(*line.split())
    Path("tritonrv-tuning.json").rename(out / "tritonrv-tuning.json")
    assert_still_true(recorded / "outputs.txt", surface.output_facts(out))


def test_every_stage_name_is_accepted(recorded, tritonrv):
    for stage in lines_of(recorded / "stages.txt"):
        shown = tritonrv("asm", "kernels.py", "--kernel", "halve", "--signature", "*fp32,*fp32,i32,8", "--stage", stage)
        assert "halve" in shown.out, stage


# Promise two: stored files still open.


@pytest.mark.parametrize("name", ["plain.elf", "whole.elf"])
def test_a_built_elf_runs(recorded, tritonrv, name):
    assert "PASS" in tritonrv("run", unpacked(recorded, name), "--json", "now.json").out
    (launch,) = json_in("now.json")["launches"]
    assert launch["passed"] and launch["instructions"] > 0


def test_a_built_elf_shows_its_assembly(recorded, tritonrv):
    shown = tritonrv("asm", unpacked(recorded, "plain.elf")).out
    assert "vfmul" in shown and "tl.store(out + i" in shown


def test_a_stored_bench_report_is_compared(recorded, tritonrv):
    bench = ["bench", "kernels.py", "--jobs", 1, "--against"]
    assert "not there" not in tritonrv(*bench, recorded / "bench.json", "--threshold", 1000).out
    faster = json_in(recorded / "bench.json")
    faster["results"][0]["estimated_cycles"] = 1.0
    Path("faster.json").write_text(json.dumps(faster))
    assert "regression: halves 600" in tritonrv(*bench, "faster.json", fails=True).err


def test_reports_keep_the_version_that_stored_ones_have(recorded, tritonrv):
    """Only users' own programs read these back, and one that checks the version must take both old and new."""
    tritonrv("run", "kernels.py", "--json", "run.json")
    tritonrv("tune", "kernels.py", "--set", "BLOCK=256", "--jobs", 1, "--no-save", "--json", "tune.json")
    for name in ("run.json", "tune.json"):
        assert json_in(name)["version"] == json_in(recorded / name)["version"]


def test_a_saved_winner_applies(recorded, tritonrv):
    shutil.copy(recorded / "tritonrv-tuning.json", ".")
    (winner,) = json_in("tritonrv-tuning.json")["winners"]
    assert "halve runs with BLOCK=256" in tritonrv("run", "kernels.py", "--json", "now.json").err
    assert json_in("now.json")["launches"][0]["grid"] == winner["grid"] == [3, 1, 1]


def test_target_cost_board_and_toolchain_files_load(recorded, tritonrv):
    files = ["--target", "core.toml", "--board", "board.toml", "--toolchain", "tools.toml"]
    tritonrv("run", "kernels.py", *files, "--profile", "--json", "now.json")
    launch = json_in("now.json")["launches"][0]
    assert [launch[key] for key in ("target", "vlen", "board", "toolchain")] == ["core", 256, "board", "tools"]
    assert launch["estimated_cycles"] > 0
    assert load_board("linux.toml").run_with == ("taskset", "-c", "2")
