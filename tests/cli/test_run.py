"""`run`, and what all commands share: help, errors and output files."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from cli.commands import KERNELS, ONE_LAUNCH, PROGRAM, write

from tritonrv.cli import COMMANDS


def test_a_script_gets_its_arguments_and_a_report(tritonrv):
    ended = tritonrv("run", write("a.py", ONE_LAUNCH), "--profile", "--json", "new/r.json", "--", "--json", "x y")
    assert "sum 809100.0 ['--json', 'x y']" in ended.out and "modelled cycles" in ended.out
    report = json.loads(Path("new/r.json").read_text())
    (launch,) = report["launches"]
    assert (report["version"], launch["kernel"], launch["grid"], launch["cycles"]) == (1, "double", [4, 1, 1], None)
    assert launch["estimated_cycles"] > 0 and "lang" in report["tools"]["compiler"]


def test_caches_add_columns_and_say_what_is_assumed(tritonrv):
    lines = tritonrv("run", write("a.py", ONE_LAUNCH), "--caches", "--json", "r.json").out.splitlines()
    (launch,) = json.loads(Path("r.json").read_text())["launches"]
    stall = launch["memory_stall_cycles"]
    figures = launch["l1_fill_bytes"], launch["l2_fill_bytes"], stall, launch["estimated_cycles"] + stall
    headings, _, row, _, doubts, bandwidth, *_ = itertools.dropwhile(lambda line: "fill" not in line, lines)
    assert headings.endswith("L2 fill bytes  modelled stall cycles  modelled total cycles")
    assert row.split() == ["double", *(f"{figure:,.0f}" for figure in figures)]
    assert "A100's, as a stand-in" in doubts and "ways" in doubts and max(map(len, lines)) <= 100
    assert bandwidth.startswith("The bandwidth is the SpacemiT A100's, as a stand-in: ")
    assert "The bandwidth is the SpacemiT X60's: " in tritonrv("run", "a.py", "--caches", "--target", "x60").out
    assert "fill" not in tritonrv("run", "a.py", "--profile").out


def test_caches_are_refused_for_a_built_elf(tritonrv):
    assert "can't apply to a built ELF" in tritonrv("run", write("a.elf", "\x7fELF"), "--caches", fails=True).err


def test_a_script_from_a_windows_editor_in_a_real_process(tmp_path):
    script = tmp_path / "我的 算子" / "[bold]a b.py"
    script.parent.mkdir()
    text = ONE_LAUNCH.replace("mask=i < n)\n", "mask=i < n)  # 写回 [red]结果[/red]\n")
    script.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    ended = subprocess.run([*PROGRAM, "asm", script], capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert "[bold]a b.py" in ended.stdout and "* 2, mask=i < n)  # 写回 [red]结果[/red]" in ended.stdout


def test_a_script_that_opens_its_own_device_is_seen_and_the_flags_win(tritonrv):
    own = "import tritonrv\nwith tritonrv.device(target='rv64gcv', vlen=128):\n    double[(4,)](x, out, 900, 256)\n"
    assert "rv64gcv at VLEN 512" in tritonrv("run", write("a.py", KERNELS + own), "--vlen", 512).out


def test_many_launches_share_a_row(tritonrv):
    ended = tritonrv("run", write("a.py", KERNELS + "for _ in range(45): double[(4,)](x, out, 900, 256)\n"))
    (row,) = [line.split() for line in ended.out.splitlines() if line.startswith("double")]
    assert row[1] == "45"


def test_an_exception_shows_the_users_frames_alone_and_keeps_the_old_report(tritonrv):
    write("r.json", "old")
    script = write("a.py", KERNELS + "def go():\n    double[lambda meta: meta['NO']](x, out, 900, 256)\ngo()\n")
    ended = tritonrv("run", script, "--json", "r.json", fails=True)
    frames = [line for line in ended.err.splitlines() if line.lstrip().startswith("File")]
    assert len(frames) == 3 and all("a.py" in frame for frame in frames) and "KeyError: 'NO'" in ended.err
    assert Path("r.json").read_text() == "old"


def test_a_scripts_exit_status_is_passed_on(tritonrv):
    assert tritonrv("run", write("a.py", "raise SystemExit(7)"), fails=True).status == 7
    assert "double" in tritonrv("run", write("b.py", ONE_LAUNCH + "sys.exit(0)")).out


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", ["absent.py"], "can't read absent.py: No such file"),
        ("", ["."], "Is a directory"),
        ("def f(:\n", ["a.py"], 'a.py", line 1'),
        ("\0\0", ["a.py"], "is not a Python script"),
        ("", ["a.py", "--target", "rv64gvc"], "Did you mean `rv64gcv`?"),
        ("", ["a.py", "--json", "."], "it is a folder"),
        ("", ["a.py", "--json", "a.py/r.json"], "is not a folder"),
        (KERNELS + "double[(4,)](x, out, 1024, 256)", ["a.py"], "a.py:9: load outside `x`"),
    ],
    ids=range(8),
)
def test_bad_input_is_one_message(tritonrv, text, arguments, message):
    write("a.py", text)
    assert message in tritonrv("run", *arguments, fails=True).err


@pytest.mark.parametrize("command", COMMANDS)
def test_each_commands_help_has_an_example(tritonrv, command):
    assert f"tritonrv {command}" in tritonrv(command, "--help").out.partition("Example")[2]


def test_help_imports_neither_triton_nor_numpy():
    ended = subprocess.run([sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "Commands:" in ended.stdout and "typer" in imported and not imported & {"triton", "numpy", "llvmlite"}


def test_doctor_proves_a_users_toolchain(tritonrv):
    ended = tritonrv("doctor", "--toolchain", write("mine.toml", TOOLCHAIN))
    states = {words[0]: words[1] for words in map(str.split, ended.out.splitlines()) if len(words) > 1}
    assert states["mine.toml"] == states["bundled"] == states["qemu"] == "works" and {"c908x", "xiaohui"} < set(states)
    broken = write("broken.toml", TOOLCHAIN + 'llvm_flags = ["-no-such-flag"]')
    assert "no-such-flag" in tritonrv("doctor", "--toolchain", broken, fails=True).err


def test_doctor_says_how_to_get_what_is_missing(tritonrv, monkeypatch):
    monkeypatch.setenv("PATH", "")
    ended = tritonrv("doctor", "--toolchain", "zcc", fails=True)
    assert "apt-get install clang-22" in ended.out and "qemu-system-misc" in ended.out and "Get ZCC" in ended.err


TOOLCHAIN = 'version = 1\ncompiler = "{ziglang}/zig clang"\nlinker = "{ziglang}/zig ld.lld"\n'
