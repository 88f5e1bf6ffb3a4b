"""Choosing a simulator, its command line, and reading what it sends."""

import contextlib
import os
import re
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tritonrv
from tritonrv.artifacts.standalone.run import read_console
from tritonrv.machine import load_target
from tritonrv.machine.board import load_board
from tritonrv.runners import choose_runner
from tritonrv.runners.qemu import Qemu
from tritonrv.runners.simulator import Monitor
from tritonrv.runners.spike import Spike
from tritonrv.runners.team import Hart, Team

GREETING = b"tritonrv" + (16).to_bytes(8, "little") + (1).to_bytes(8, "little")
MACHINE = load_target("rv64gcv", 128), load_board("spike")


def test_qemu_poisons_agnostic_lanes_and_has_no_more_than_the_target():
    command = Qemu().command(b"elf", load_target("rv64gcv", 512), load_board("virt"), 256 << 20)
    cpu = set(command[command.index("-cpu") + 1].split(","))
    assert cpu >= {"v=true", "vlen=512", "zba=false", "rvv_ta_all_1s=true", "rvv_ma_all_1s=true"}


def test_qemu_is_given_all_that_its_release_has():
    qemu, target = Qemu(), load_target("c908x")
    release = tuple(map(int, re.search(r"version (\d+)\.(\d+)", qemu.version).groups()))
    command = qemu.command(b"elf", target.without(qemu.lacks(target)), load_board("virt"), 256 << 20)
    assert ("rvv_vl_half_avl=true" in command[command.index("-cpu") + 1]) == (release >= (9, 2))
    assert qemu.lacks(target) == (set() if release >= (8, 1) else {"zfbfmin", "zvfbfmin", "zvfbfwma"})


def fake_program(folder, monkeypatch, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


@pytest.mark.parametrize(("script", "words"), [
    ("""echo '{"return": [{"name": "x-v"}, {"name": "vlen"}]}'""", "no vector extension 1.0; QEMU 7.2 or later"),
    ("echo libslirp is missing >&2; exit 127", "exited with status 127: libslirp is missing"),
])  # fmt: skip
def test_a_qemu_that_is_old_or_broken_is_refused_with_the_reason(tmp_path, monkeypatch, script, words):
    fake_program(tmp_path, monkeypatch, "qemu-system-riscv64", script)
    with pytest.raises(tritonrv.ToolError, match=words):
        Qemu()


def test_qemus_user_mode_may_be_of_another_release(tmp_path, monkeypatch):
    script = 'case "$2" in *,v=*|*,x-zba=*) ;; *) echo "Property not found" >&2;; esac; exit 1'
    fake_program(tmp_path, monkeypatch, "qemu-riscv64", script)
    command = Qemu().command(b"elf", load_target("rv64gcv", 128), load_board("linux"), 0)
    assert command == ["qemu-riscv64", "-cpu", "rv64,x-zba=false,v=true,elen=64,vlen=128", b"elf"]
    assert "qemu-riscv64 lacks zbb, zbc" in Qemu().refuses(load_target("c908"), load_board("linux"))


def test_spikes_command():
    command = Spike().command(b"elf", load_target("rv64gcv", 512), load_board("xiaohui"), 256 << 20)
    assert command[1:] == ["--isa=rv64gcv_zvl512b_zicntr", "-m0x50000000:0x10000000", "--dtb=", b"elf"]


@pytest.mark.parametrize("name", ["c908x", "rv64gcv", "rva23", "c908", "x60"])
def test_the_default_runner_has_all_the_targets_features(name):
    runner, board = choose_runner(None, load_target(name), None)
    assert not runner.lacks(load_target(name)) and board.name == runner.default_board


def test_spike_says_which_extensions_it_lacks():
    target = replace(load_target("c908x"), extensions=load_target("c908x").extensions | {"zunheard", "xtheadba"})
    assert Spike().lacks(target) == {"zunheard", "xtheadba"}


def test_qemu_comes_first_if_it_can():
    assert choose_runner(None, load_target("rv64gcv"), None)[0].name == "qemu"
    assert choose_runner(None, load_target("rv64gcv", 4096), None)[0].name == "spike"


def test_with_nothing_on_path_the_wheels_spike_is_used(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert choose_runner(None, load_target("rv64gcv"), None)[0].name == "spike"
    with pytest.raises(tritonrv.ToolError, match="apt-get install"):
        choose_runner("qemu", load_target("rv64gcv"), None)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([b"", GREETING[:8], GREETING]), st.binary(max_size=400) | st.binary(min_size=424, max_size=500))
def test_a_simulator_that_sends_rubbish_is_a_tool_error(start, rubbish):
    command = ["sh", "-c", 'cat "$0"; sleep 0.01', start + rubbish]
    with pytest.raises(tritonrv.ToolError, match="the simulator sh"), contextlib.ExitStack() as stack:
        monitor = stack.enter_context(contextlib.closing(Monitor("the simulator sh", command, *MACHINE, 0)))
        monitor.run(Team([Hart(0, 0, 0, 0)], 0x1234_5678_9ABC, 0, 1, 1), 10)


def test_a_simulators_last_words_are_shown():
    with pytest.raises(tritonrv.ToolError, match=r"exited with status 1\nno such machine"):
        Monitor("python", [sys.executable, "-c", "exit('no such machine')"], *MACHINE, 0)


PIECES = st.sampled_from(["run 1: minstret ", ", mcycle ", "7", "9" * 5000, "٣", "\n", "PASS", "FAIL"]) | st.text(
    "a\n\x00核 :,"
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES).map("".join), st.integers(-1, 3))
def test_a_console_passes_only_if_it_ends_in_pass(console, status):
    with contextlib.suppress(tritonrv.ToolError):
        passed, _, _ = read_console(console, status)
        assert passed == (status == 0) == console.rstrip("\n").endswith("PASS")
