"""Stand-alone ELFs: recording launches, building them, and running them."""

import subprocess

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from elftools.elf.elffile import ELFFile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from runtime.samples import (
    add,
    add_kernel,
    board_with,
    built,
    insist,
    line_of,
    miscompiler,
    poke,
    record,
    shout,
    through_table,
)

import tritonrv
from tritonrv.artifacts.standalone import build_standalone_elf, run_elf
from tritonrv.image.note import read_elf
from tritonrv.runners.qemu import Qemu


def on_plain_qemu(elf, vlen):
    cpu = f"rv64,v=true,elen=64,vlen={vlen},zba=false"
    command = [Qemu().program, "-M", "virt", "-bios", "none", "-nographic", "-cpu", cpu, "-kernel", elf]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    return built(tmp_path_factory.mktemp("out"), lambda: add(1000), target="rv64gcv", board="virt")


def test_it_needs_nothing_of_ours_and_runs_at_any_vlen(portable):
    assert {path.suffix for path in portable.parent.iterdir()} == {".elf", ".ll", ".s", ".c", ".S", ".ld"}
    for vlen in (128, 1024):
        result = on_plain_qemu(portable, vlen)
        assert (result.returncode, result.stdout.count("minstret"), result.stdout[-5:]) == (0, 10, "PASS\n")
    assert run_elf(portable, runner="spike", vlen=4096).passed


def test_it_counts_what_a_launch_does(portable):
    with tritonrv.device(target="rv64gcv", board="virt") as device:
        add(1000)
    verdict = run_elf(portable)
    assert (verdict.passed, verdict.instructions, verdict.cycles) == (True, device.launches[0].instructions, None)


def test_the_wrong_vlen_is_refused_at_start_up(tmp_path):
    result = on_plain_qemu(built(tmp_path, add, target="x60", board="virt"), 512)
    assert result.returncode == 1 and "needs a VLEN of 256, but the core has 512\nFAIL" in result.stdout


def test_a_boards_build_keeps_every_feature_and_can_be_rehearsed(tmp_path):
    elf = built(tmp_path, add, board="xiaohui", runner="qemu")
    with open(elf, "rb") as file:
        assert ELFFile(file)["e_entry"] == 0x5000_0000
    assert read_elf(elf)[1].target.has("zvfbfwma") and "csrw 0x7c1" in (tmp_path / "add_kernel.start.S").read_text()
    assert run_elf(elf).console.endswith("PASS\n")


def test_inputs_are_as_they_were_before_each_launch(tmp_path):
    def script():
        x = np.ones(100, np.float32)
        for n in (100, 100, 99):
            add_kernel[(2,)](x, x, x, n, BLOCK=64)
        assert x[0] == 8

    first, second = record(script).recorded
    assert (first.name, second.name) == ("add_kernel", "add_kernel.2")
    assert second.job.snapshot.before[0].view(np.float32)[0] == 4
    assert run_elf(build_standalone_elf(second).write(tmp_path)).passed
    (picked,) = record(script, kernel="add_kernel", launch=2).recorded
    assert (picked.name, picked.job.snapshot.before[0].view(np.float32)[0]) == ("add_kernel", 2)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_miscompile_fails_unless_the_tolerance_allows_it(tmp_path, dtype):
    x, y = np.full(9, 2.5).astype(dtype), np.array([0] * 8 + [0.5]).astype(dtype)
    script = lambda: add_kernel[(1,)](x, y, np.zeros_like(x), 9, BLOCK=64)  # noqa: E731
    (recorded,) = record(script, target="x60", toolchain=miscompiler(tmp_path)).recorded
    verdict = run_elf(build_standalone_elf(recorded).write(tmp_path))
    assert not verdict.passed and "`out`[8] is 2.00000000e0, but the interpreter gave 3.00000000e0" in verdict.console
    if dtype is np.float32:
        assert run_elf(build_standalone_elf(recorded, rtol=0.1, atol=0.75).write(tmp_path)).passed


@pytest.mark.parametrize(("offset", "facts"), [
    (6, f"{line_of(poke, 'store')}: store outside `target` in poke, program (2, 0, 0)"),
    (-2, "program (0, 0, 0)\n    `target` holds 16 elements of f32; the store reached element -2."),
], ids=["trap", "canary"])  # fmt: skip
def test_it_prints_the_facts_of_a_fault(tmp_path, offset, facts):
    verdict = run_elf(built(tmp_path, lambda: poke[(3,)](np.zeros(16, np.float32), offset)))
    assert not verdict.passed and facts in verdict.console.partition("When this was built")[0]


def test_it_prints_a_failed_assert(tmp_path):
    verdict = run_elf(built(tmp_path, lambda: insist[(2, 3)](np.array([1, 1, 0])), runner="qemu"))
    facts = f"{line_of(insist, 'assert')}: assertion failed (x is positive) in insist, program (0, 2, 0)"
    assert not verdict.passed and facts in verdict.console.partition("When this was built")[0]


def test_it_prints_a_stack_overflow(tmp_path):
    board = board_with(tmp_path, "stack_bytes = 0")
    verdict = run_elf(built(tmp_path, lambda: shout[(1,)](np.zeros(2, np.float32)), board=board))
    assert not verdict.passed and "stack overflow in shout, program (0, 0, 0)" in verdict.console


def test_it_prints_once_as_a_launch_does(tmp_path, capsys):
    elf = built(tmp_path, lambda: shout[(2,)](np.array([-1.25, np.nan], np.float16)))
    printed = capsys.readouterr().out
    assert printed.count("\n") == 4 and run_elf(elf).console.count(printed) == 1


def test_pointers_in_memory(tmp_path):
    source = np.arange(4, dtype=np.float32)
    script = lambda: through_table[(1,)](np.array([source.ctypes.data]), np.zeros(4, np.float32))  # noqa: E731
    assert run_elf(built(tmp_path, script)).passed


@triton.jit
def main(int, 核):
    tl.store(核 + int, 1)


@triton.jit
def 核(main):
    tl.store(main, 1)


@triton.jit
def look_up(out, table, indices):
    tl.store(out, tl.load(table + tl.load(indices)))


def test_a_wild_index_is_not_blamed_on_whichever_buffer_is_nearest(tmp_path):
    arguments = np.zeros(1, np.int8), np.zeros(16, np.int8), np.array([2**37 + 2**20])
    console = run_elf(built(tmp_path, lambda: look_up[(1,)](*arguments))).console
    named = console.partition(", outside ")[2].partition(" in look_up")[0]
    assert set(named.split(" or ")) == {"`table`", "`indices`"}  # in the order of their addresses


def test_names_stay_text(tmp_path):
    assert run_elf(built(tmp_path, lambda: 核[(1,)](np.zeros(1, np.int32)))).console.startswith("核, grid")
    assert (tmp_path / "核.elf").exists()
    assert (
        "store outside `核` in main," in run_elf(built(tmp_path, lambda: main[(1,)](9, np.zeros(4, np.int32)))).console
    )


@pytest.mark.parametrize(("change", "message"), [
    (lambda elf: b"", "is not an ELF file"), (lambda elf: elf[:30], "is truncated"),
    (lambda elf: elf[:-100], "is truncated: it has"),
    (lambda elf: elf.replace(b".note.tritonrv", b".note.whatever"), "was not made by"),
    (lambda elf: elf.replace(b'"vlen": 256', b'"vlen": 512'), "is damaged"),
    (lambda elf: elf[:18] + b"\x3e" + elf[19:], "is for 64-bit x64, not for 64-bit RISC-V"),
])  # fmt: skip
def test_a_bad_elf_is_named(portable, tmp_path, change, message):
    (tmp_path / "bad.elf").write_bytes(change(portable.read_bytes()))
    with pytest.raises(tritonrv.Error, match=f"bad.elf {message}"):
        run_elf(tmp_path / "bad.elf")


@settings(max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.integers(-1400, 400), st.integers(0, 255), max_size=12))
def test_damaged_headers_never_crash_the_reader(portable, tmp_path, changes):
    data = bytearray(portable.read_bytes())
    for at, byte in changes.items():
        data[at] = byte
    (tmp_path / "fuzzed.elf").write_bytes(data)
    try:
        assert read_elf(tmp_path / "fuzzed.elf")[1].kernel == "add_kernel"
    except tritonrv.Error as error:
        assert "fuzzed.elf" in str(error)


@triton.jit
def long_winded(x, TEXT: tl.constexpr):
    tl.device_print(TEXT, tl.load(x))


def test_large_tables_do_not_push_the_kernel_out_of_its_pages(tmp_path):
    script = lambda: long_winded[(1,)](np.ones(1, np.int32), "x" * 9000)  # noqa: E731
    assert run_elf(built(tmp_path, script, target="c908")).passed
