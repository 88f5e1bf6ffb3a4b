"""Boards behind a GDB server: real gdb to QEMU's stub, and through OpenOCD to spike's JTAG port."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from boards.servers import free_port, qemu_stub
from cli.commands import ONE_LAUNCH, write
from runtime.samples import add, add_kernel, built, edited, poke, shout, spin

from tritonrv import Error, KernelFault, KernelTimeout, ToolError, device
from tritonrv.artifacts.standalone import run_elf
from tritonrv.runners.gdb import link, progress

PORTABLE = {"target": "rv64gcv", "board": "virt"}


@pytest.fixture(scope="module")
def stub():
    with qemu_stub() as server:
        yield server.address


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    return built(tmp_path_factory.mktemp("out"), lambda: add(20_000), **PORTABLE)


def sent(text):
    return int(text.partition("tritonrv: sent ")[2].split()[0].replace(",", ""))


def test_the_caches_are_modelled_on_the_board(stub):
    with device(gdb=stub, caches=True, **PORTABLE) as board:
        add(1000)
    assert board.launches[0].l2_fill_bytes == pytest.approx(3 * 4 * 1000, abs=1024)


def test_flash_reads_the_verdict_from_memory_and_sends_only_what_changed(tritonrv, elf, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with qemu_stub() as server:
        first = tritonrv("flash", elf, "--gdb", server.address, "--json", "report.json")
        again = tritonrv("flash", elf, "--gdb", server.address)
    assert first.out == again.out == run_elf(elf).console and first.out.endswith("PASS\n")
    (launch,) = json.loads(Path("report.json").read_text())["launches"]
    assert (launch["instructions"], launch["cycles"]) == (run_elf(elf).instructions, None)
    assert "tritonrv: sending" in first.err and sent(again.err) < 30_000 < 240_000 < sent(first.err)


def test_flash_fails_with_the_elf_and_keeps_the_end_of_a_long_console(tritonrv, stub, tmp_path):
    failing = built(tmp_path, lambda: poke[(3,)](np.zeros(16, np.float32), 6), **PORTABLE)
    assert "store outside `target`" in tritonrv("flash", failing, "--gdb", stub, fails=True).out
    talking = built(tmp_path, lambda: shout[(100,)](np.zeros(2, np.float32)), **PORTABLE)
    assert tritonrv("flash", talking, "--gdb", stub).out.startswith("...\npid (")


def test_flash_shows_a_serial_console(tritonrv, elf):
    (their_end, their_port), (our_end, our_port) = os.openpty(), os.openpty()
    with subprocess.Popen(["cat"], stdin=their_end, stdout=our_end) as cable:
        try:
            with qemu_stub(serial=os.ttyname(their_port)) as server:
                shown = tritonrv("flash", elf, "--gdb", server.address, "--serial", os.ttyname(our_port)).out
        finally:
            cable.kill()
            for descriptor in (their_end, their_port, our_end, our_port):
                os.close(descriptor)
    assert shown.count("run 10: minstret") == 1 and shown.endswith("PASS\n") and "did not come" not in shown
    assert "is not a serial port" in tritonrv("flash", elf, "--gdb", server.address, "--serial", elf, fails=True).err


def test_a_serial_port_that_cannot_be_used_is_named(tritonrv, elf):
    flash = "flash", elf, "--gdb", f"127.0.0.1:{free_port()}", "--serial"
    assert "can't open the serial port missing: No such file" in tritonrv(*flash, "missing", fails=True).err
    for baud in (0, 2**40):
        assert f"{baud} is not a baud rate" in tritonrv(*flash, "missing", "--baud", baud, fails=True).err


def test_flash_through_openocd_and_jtag(tmp_path):
    elf = built(tmp_path, lambda: poke[(4,)](np.zeros(1008, np.float32), 0), board="xiaohui")
    command = ["unshare", "--user", "--map-root-user", "--net", sys.executable, "-m", "boards.through_jtag", elf]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and result.stdout.endswith("PASS\n"), result.stdout + result.stderr


def test_launches_count_as_on_a_simulator_and_outlive_faults(stub, capsys):
    with device(**PORTABLE, runner="qemu") as simulated:
        add(1000)
    with device(target="rv64gcv", gdb=stub, timeout=2) as board:
        with pytest.raises(KernelFault, match=r"store outside `target` in poke, program \(2, 0, 0\)"):
            poke[(3,)](np.zeros(16, np.float32), 6)
        with pytest.raises(KernelTimeout):
            spin[(1,)](np.zeros(1, np.int32))
        shout[(1,)](np.array([1.5, 2], np.float32))
        add(1000)
    assert "idx (0) x: 1.500000" in capsys.readouterr().out
    assert (board.launches[-1].instructions, board.launches[-1].cycles) == (simulated.launches[0].instructions, None)


def test_a_real_board_gives_cycles_and_gets_only_what_changed(stub, tmp_path):
    x, y, out = *np.random.default_rng(0).random((2, 50_000), np.float32), np.zeros(50_000, np.float32)
    real = edited(tmp_path, "board", "virt", "simulated = true", "")
    with device(target="rv64gcv", board=real, runner="gdb", gdb=stub, profile=True) as board:
        add_kernel[(49,)](x, y, out, x.size, BLOCK=1024)
        before = board._connection.sent
        x[7:11] *= -1
        add_kernel[(49,)](x, y, out, x.size, BLOCK=1024)
        assert board._connection.sent - before < 16_000 < 400_000 < before
    np.testing.assert_array_equal(out, x + y)
    assert board.launches[1].cycles > 0 and board.launches[1].mix


def test_several_harts(tmp_path):
    with qemu_stub("-smp", "2") as server:
        with device(target="rv64gcv", gdb=server.address, harts=2):
            add(1000)
        assert run_elf(built(tmp_path, add, **PORTABLE, harts=2), gdb=server.address).passed
        with device(target="rv64gcv", gdb=server.address, harts=3), pytest.raises(ToolError, match="2 of the 3 harts"):
            add()


def test_bench_and_tune_go_the_same_way(tritonrv, stub, tmp_path):
    real = edited(tmp_path, "board", "virt", "simulated = true", "")
    benchmark = Path(__file__).parents[2] / "examples" / "study" / "softmax.py"
    target = edited(tmp_path, "target", "x60", ', "zicond"', "")
    arguments = "--target", target, "--board", real, "--shape", "2x64", "--runs", "1", "--json", "bench.json"
    tritonrv("bench", benchmark, "--gdb", stub, *arguments)
    assert {result["cycles"] > 0 for result in json.loads(Path("bench.json").read_text())["results"]} == {True}
    arguments = "--target", "rv64gcv", "--gdb", stub, "--set", "BLOCK=256,512", "--no-save"
    assert "best" in tritonrv("tune", write("script.py", ONE_LAUNCH), *arguments).out


def test_a_board_that_does_not_match_is_named(tritonrv, stub, tmp_path):
    with device(target="c908", gdb=stub), pytest.raises(ToolError, match="has a VLEN of 256, but the target is c908"):
        add()
    with device(board="xiaohui", gdb=stub), pytest.raises(Error, match="has no RAM at 0x50000000"):
        add()
    large = built(
        tmp_path,
        add,
        target="rv64gcv",
        board=edited(tmp_path, "board", "virt", "harts", "stack_bytes = 0x500_0000\nharts"),
    )
    assert "too big for the board" in tritonrv("flash", large, "--gdb", stub, fails=True).err


def test_a_dead_link_is_a_clear_error(tritonrv, elf, monkeypatch):
    assert "Is a GDB server listening" in tritonrv("flash", elf, "--gdb", f"127.0.0.1:{free_port()}", fails=True).err
    with qemu_stub() as server, device(target="rv64gcv", gdb=server.address):
        spin[(1,)](np.ones(1, np.int32))
        threading.Timer(1, server.kill).start()
        with pytest.raises(ToolError, match=r"the link to the board at .* was lost"):
            spin[(1,)](np.zeros(1, np.int32))
    monkeypatch.setattr(link, "PATIENCE", 5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "no answer came" in tritonrv("flash", elf, "--gdb", address, fails=True).err


def test_flash_gives_up_in_time_and_can_reset_the_board(tritonrv, elf, monkeypatch):
    with qemu_stub() as server:
        assert "did not finish" in tritonrv("flash", elf, "--gdb", server.address, "--timeout", "1e-6", fails=True).err
        monkeypatch.setenv("TRITONRV_GDB_RESET", "system_reset")
        assert tritonrv("flash", elf, "--gdb", server.address).out.endswith("PASS\n")


def test_there_is_no_default_address(tritonrv, elf):
    assert "give --gdb HOST:PORT" in tritonrv("flash", elf, fails=True).err
    for address in ("board", "board:0", "two words:1"):
        assert "must be HOST:PORT" in tritonrv("flash", elf, "--gdb", address, fails=True).err
    with pytest.raises(Error, match="the runner gdb needs an address"):
        device(runner="gdb").__enter__()


def test_debug_stops_at_the_kernels_source(tmp_path):
    (tmp_path / "my script.py").write_text(ONE_LAUNCH)
    steps = "print $arg_n", "print $arg_x[7]", "break 'my script.py':9", "continue"
    command = [
        sys.executable,
        "-m",
        "tritonrv",
        "debug",
        "my script.py",
        "--batch",
        *(f"--ex={step}" for step in steps),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    for text in ("Temporary breakpoint 1, ", "$1 = 900", "$2 = 7", "my script.py:9", "tl.store(out + i, tl.load(x + i"):
        assert text in result.stdout, result.stdout + result.stderr
