"""The targets with dot instructions: their files, their tools, their ELFs, and the labels on their assumed costs."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from boards.servers import qemu_stub
from runtime.samples import add, built, edited, wrapped_compiler

import tritonrv
from tritonrv.artifacts.standalone import run_elf
from tritonrv.cli.launches import print_launches
from tritonrv.image.tools import find_tools
from tritonrv.machine.board import load_board
from tritonrv.machine.costs import load_costs
from tritonrv.machine.target import load_target
from tritonrv.runners.spike import Spike
from tritonrv.runtime import settings
from tritonrv.workbench.explaining.explanation import explain

USES = {
    "x60-ime": "vsetvli t0, zero, e8, m1, ta, ma; smt.vmadot v4, v0, v1",
    "c908-dot": "vsetvli t0, zero, e32, m2, ta, ma; th.vmaqa.vx v4, t0, v2",
    "rva23-dot": "vsetvli t0, zero, e32, m2, ta, ma; vqdotsu.vx v4, v2, t0",
}


def using(folder, target):
    """Settings with which every kernel runs one of the target's dot instructions just before it returns."""
    call = f'call void asm sideeffect "{USES[target]}", ""()'
    insert = shlex.join(["sed", f"s/ret void/{call}\\nret void/"])
    return {"target": target, "toolchain": wrapped_compiler(folder, f'{insert} | real "$@"')}


@pytest.fixture(autouse=True)
def fresh_notices(monkeypatch):
    monkeypatch.setattr("tritonrv.text._said", set())


@pytest.mark.parametrize(("old", "new", "words"), [
    ("vlen = 256\nvlens = [256]", "vlen = 512", "xsmtvdot, which has tiles only for a VLEN of 256 or 1024, not 512"),
    ("exact_vlen = true", "exact_vlen = false", "`exact_vlen` must be true with xsmtvdot"),
])  # fmt: skip
def test_a_matrix_extension_needs_a_vlen_that_has_a_tile(tmp_path, old, new, words):
    with pytest.raises(tritonrv.Error, match=words):
        load_target(edited(tmp_path, "target", "x60-ime", old, new))


def test_a_cost_that_a_table_lacks_is_assumed(tmp_path):
    path = tmp_path / "costs.toml"
    general = 'version = 1\ncore = "mine"\nother_scalar = 1\nwhole_register = 1\nvector_to_scalar_stall = 0\n'
    rows = '[scalar]\n[vector]\n"vmacc.vv" = { e32m1 = 3 }\n"vmacc.vx" = { e32m1 = 5 }\n"vqdot.vv" = { e32m1 = 7 }\n'
    path.write_text(general + rows)
    costs, asked = load_costs(path), ["smt.vmadot", "th.vmaqa.vx", "vmacc.vv", "vqdot.vv"]
    assert [costs.cost(mnemonic, "e32m1") for mnemonic in asked] == [6, 5, 3, 7]
    assert costs.assumed_among(asked) == ["smt.vmadot", "th.vmaqa.vx"]
    assert load_costs("x60").assumed_among(asked) == ["th.vmaqa.vx", "vqdot.vv"]

    path.write_text(general + 'gaps_from = ["x60"]\nassumed = ["vqdot.vv"]\n' + rows)
    assert load_costs(path).cost("smt.vmadot", "e8m1") == load_costs("x60").cost("smt.vmadot", "e8m1")
    assert load_costs(path).assumed_among(asked) == ["smt.vmadot", "th.vmaqa.vx", "vqdot.vv"]
    path.write_text(general + 'assumed = ["vqdot"]\n' + rows)
    with pytest.raises(tritonrv.Error, match="`assumed` holds 'vqdot', for which the table has no figure"):
        load_costs(path)


@pytest.mark.parametrize(("target", "assumed"), [("c908-dot", ["th.vmaqa.vx"]), ("x60-ime", [])])
def test_a_launch_says_what_is_emulated_and_what_is_assumed(tmp_path, capsys, target, assumed):
    with tritonrv.device(**using(tmp_path, target), profile=True) as device:
        add()
    (launch,) = device.launches
    print_launches([launch])
    printed = capsys.readouterr()
    assert "are emulated from their specification" in printed.err
    assert launch.report()["assumed_costs"] == assumed
    for text in (printed.out, explain("", launch.binary, launch.executed, None).summary):
        assert ("an assumed cost" in text) == ("th.vmaqa.vx" in text) == bool(assumed)


def test_tune_and_bench_say_what_is_assumed(tmp_path):
    chosen = using(tmp_path, "c908-dot")
    shutil.copytree(Path(__file__).parents[1] / "released" / "c72f883" / "written", tmp_path, dirs_exist_ok=True)
    options = ["kernels.py", "--target", "c908-dot", "--toolchain", chosen["toolchain"], "--jobs", "1", "--json", "out"]
    reports = {}
    for command in (["tune", "--set", "BLOCK=256", "--no-save"], ["bench"]):
        whole_command = [sys.executable, "-m", "tritonrv", *command, *options]
        printed = subprocess.run(whole_command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        assert "an assumed cost, not a measured one, for th.vmaqa.vx" in printed
        reports[command[0]] = json.loads((tmp_path / "out").read_text())
    assert reports["tune"]["searches"][0]["configs"][0]["assumed_costs"] == ["th.vmaqa.vx"]
    assert reports["bench"]["results"][0]["assumed_costs"] == ["th.vmaqa.vx"]


@pytest.mark.parametrize("runner", ["qemu", "spike"])
def test_every_hart_emulates(tmp_path, runner):
    with tritonrv.device(**using(tmp_path, "c908-dot"), runner=runner, harts=3, profile=True) as device:
        add(50_000)
    (launch,) = device.launches
    assert launch.mix["th.vmaqa.vx", "e32m2"] >= 3 and launch.instructions == sum(launch.mix.values())


@pytest.mark.parametrize(("target", "board", "runner", "extension"), [
    ("c908-dot", "k230", "spike", "xtheadvdot"),
    ("x60-ime", "linux", "qemu", "xsmtvdot"),
    ("rva23-dot", "virt", "qemu", "zvqdotq"),
])  # fmt: skip
def test_an_elf_names_the_extension_that_the_core_lacks(tmp_path, target, board, runner, extension):
    verdict = run_elf(built(tmp_path, add, **using(tmp_path, target), board=board), runner)
    assert not verdict.passed and "emulates" not in verdict.console
    assert f"this program needs the extension {extension}, which the core lacks" in verdict.console


def test_an_elf_for_a_simulator_emulates(tmp_path):
    elf = built(tmp_path, add, **using(tmp_path, "x60-ime"), board="virt")
    on_qemu, on_spike = run_elf(elf, "qemu"), run_elf(elf, "spike")
    assert on_qemu.passed and on_spike.passed and on_qemu.instructions == on_spike.instructions
    assert "emulates xsmtvdot" in on_qemu.console


def test_a_launch_through_gdb_emulates_only_on_a_simulated_board(tmp_path):
    chosen = using(tmp_path, "c908-dot") | {"vlen": 256}
    real_board = edited(tmp_path, "board", "virt", "simulated = true", "")
    with qemu_stub() as server:
        with tritonrv.device(**chosen, gdb=server.address, board="virt"):
            add()
        with (
            tritonrv.device(**chosen, gdb=server.address, board=real_board),
            pytest.raises(tritonrv.KernelFault, match="Does the core have the extension xtheadvdot"),
        ):
            add()


def test_linux_on_qemu_goes_without(capsys):
    assert not settings.resolve({"target": "c908-dot", "board": "linux"}).target.has("xtheadvdot")
    assert "lacks xtheadvdot" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("clang-19"), reason="clang-19 is not installed")
def test_an_older_compiler_goes_without(tmp_path):
    tools = find_tools(edited(tmp_path, "toolchain", "clang", '"clang-22", "clang-21", "clang-20", ', ""))
    assert [tools.lacks(load_target(name)) for name in USES] == [{"xsmtvdot"}, set(), {"zvqdotq"}]


LATER_COMPILER = """#!/bin/bash
# Knows Zvqdotq only by its later names.
set -o pipefail
real() {{ {compiler} "$@"; }}
case "$*" in
*zvqdotq*) exit 1;;
*--print-supported-extensions*) real "$@" | sed -E 's/zvqdotq +0.0/zvdot4a8i 0.1/';;
*zvdot4a8i0p1*)
    sed -e 's/vqdot\\([su]*\\.v\\)/unknown\\1/g' -e 's/vdot4a\\([su]*\\.v\\)/vqdot\\1/g' |
    real "${{@/zvdot4a8i0p1/zvqdotq0p0}}" | if [[ "$*" == *" -S "* ]]; then sed 's/\\tvqdot/\\tvdot4a/'; else cat; fi;;
*) real "$@";;
esac
"""


def test_a_compiler_that_has_renamed_zvqdotq_serves(tmp_path):
    tools, script = find_tools(), tmp_path / "later"
    script.write_text(LATER_COMPILER.format(compiler=shlex.join(tools.compiler)))
    script.chmod(0o755)
    (tmp_path / "later.toml").write_text(f'version = 1\ncompiler = "./later"\nlinker = "{shlex.join(tools.linker)}"\n')
    later, target = find_tools(tmp_path / "later.toml"), load_target("rva23-dot")
    llvm_ir = f'define void @f() {{\ncall void asm sideeffect "{USES["rva23-dot"]}", ""()\nret void\n}}'
    assert not later.lacks(target) and later.spelling.name == "zvdot4a8i"
    assert later.kernel_object(llvm_ir, target) == tools.kernel_object(llvm_ir, target)
    assert "\tvqdotsu.vx" in later.kernel_assembly(llvm_ir, target)


def test_a_spike_that_has_renamed_zvqdotq_serves(tmp_path):
    spike, target = Spike(), load_target("rva23-dot")
    script = tmp_path / "spike"
    refusal = 'case "$*" in *zvqdotq*) echo "unsupported extension: zvqdotq" >&2;; esac'
    script.write_text(f"#!/bin/sh\n{refusal}\n")
    script.chmod(0o755)
    spike.program = str(script)
    assert not spike.lacks(target)
    assert "_zvdot4a8i_" in spike.command(b"", target, load_board("spike"), 1 << 28)[1]
