"""The ssh runner against a real Linux kernel, booted on QEMU. Set TRITONRV_TEST_LINUX=1 to run these.

The first run fetches about 130 MB of Debian's packages.
"""

import json
import os
import re
import shlex
import statistics
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
from boards import debian
from boards.servers import wait_until
from boards.test_harts import relay, run_histogram, run_matmul, run_relay
from boards.test_linux import check_guard_pages, check_paused_threads
from cli.commands import KERNELS, ONE_LAUNCH, write
from runtime.samples import add, built, line_of, spin

from tritonrv import KernelFault, KernelTimeout, device
from tritonrv.artifacts.standalone import run_elf

pytestmark = pytest.mark.skipif(
    os.environ.get("TRITONRV_TEST_LINUX") != "1",
    reason="it fetches about 130 MB and boots Linux; set TRITONRV_TEST_LINUX=1 to run it",
)

TARGET = "c908"


class Board:
    def __init__(self, client, address):
        self._client, self._port = client, address.partition(":")[2]
        self.address = f"user@{address}"
        self.choices = {"target": TARGET, "ssh": self.address}
        self.flags = "--target", TARGET, "--ssh", self.address

    def as_root(self, command):
        ssh = [*self._client, "-p", self._port, "root@127.0.0.1", command]
        return subprocess.run(ssh, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True).stdout

    def set_paranoia(self, level):
        self.as_root(f"echo {level} >/proc/sys/kernel/perf_event_paranoid")


@pytest.fixture(scope="class")
def board(request, tmp_path_factory):
    folder, cores = tmp_path_factory.mktemp("linux"), request.cls.cores
    with debian.booted(folder, TARGET, cores) as (client, address), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONRV_SSH_COMMAND", shlex.join(client))
        board = Board(client, address)
        board.set_paranoia(1)
        yield board


class TestOneCore:
    """Here a cycle is an instruction, so the counters can be checked. A timer's interrupt only ever adds to them."""

    cores = 1

    def test_a_launch_reports_the_kernels_counter(self, board):
        with device(**board.choices) as linux:
            for _ in range(5):
                add(10_000)
        assert min(launch.cycles for launch in linux.launches) == linux.launches[0].instructions > 1000

    def test_an_elf_reports_both_counters(self, board, tmp_path):
        with device(target=TARGET, runner="qemu") as bare_metal:
            add(1000)
        verdict = run_elf(built(tmp_path, lambda: add(1000), **board.choices), ssh=board.address)
        assert verdict.passed and verdict.instructions == verdict.cycles == bare_metal.launches[0].instructions

    def test_an_overrun_names_its_line(self, board, tritonrv):
        script = write("script.py", KERNELS + "pick[(2,)](x, out, 4, 300, BLOCK=256)\n")
        assert "script.py:14: load outside `b` in pick" in tritonrv("run", script, *board.flags, fails=True).err
        with device(**board.choices):
            check_guard_pages()

    def test_run_bench_and_tune_go_by_cycles(self, board, tritonrv):
        script = write("script.py", ONE_LAUNCH)
        assert "sum 809100" in tritonrv("run", script, *board.flags, "--json", "run.json").out
        (launch,) = json.loads(Path("run.json").read_text())["launches"]
        assert launch["cycles"] >= launch["instructions"] > 0 and launch["runner"] == "ssh"

        benchmark = Path(__file__).parents[2] / "examples" / "study" / "softmax.py"
        tritonrv("bench", benchmark, *board.flags, "--shape", "2x64", "--runs", "2", "--json", "bench.json")
        results = json.loads(Path("bench.json").read_text())["results"]
        assert len(results) == 3 and all(result["cycles"] >= result["instructions"] > 0 for result in results)

        tuned = tritonrv("tune", script, *board.flags, "--set", "BLOCK=256,512", "--no-save").out
        assert "best" in tuned and re.search(r"instructions +cycles", tuned)

    def test_calibrate_finds_one_cycle_an_instruction(self, board, tritonrv):
        tritonrv("calibrate", *board.flags, "-o", "mine.toml")
        table = tomllib.loads(Path("mine.toml").read_text())
        figures = [cycles for row in table["vector"].values() for cycles in row.values()]
        assert len(figures) > 3000 and statistics.median(figures) == table["scalar"]["add"] == 1
        assert table["bandwidth"]["dram"] == pytest.approx(table["bandwidth"]["l2"], rel=0.25)

    def test_a_user_who_may_not_count_is_told(self, board, capsys, monkeypatch):
        """This core lacks Sscofpmf, so its counters include Linux itself, which takes a level of 1."""
        monkeypatch.setattr("tritonrv.text._said", set())
        board.set_paranoia(2)
        try:
            with device(**board.choices) as linux:
                add()
        finally:
            board.set_paranoia(1)
        assert linux.launches[0].cycles is None and "perf_event_paranoid above 1" in capsys.readouterr().err


class TestTwoCores:
    cores = 2

    def test_threads_share_a_grid(self, board):
        with device(**board.choices, harts=4, timeout=60) as linux:
            run_matmul()
            run_histogram()
            assert run_relay() == [3, 2, 1, 0]
        assert all(launch.cycles for launch in linux.launches) and all(linux.launches[-1].hart_instructions)

    def test_a_fault_stops_the_threads_that_wait_for_it(self, board):
        where = re.escape(f"{line_of(relay, 'store')}: store outside `order` in relay, program (2, 0, 0)")
        with device(**board.choices, harts=4, timeout=60):
            with pytest.raises(KernelFault, match=where):
                run_relay(offset=5000)
            assert run_relay() == [3, 2, 1, 0]

    def test_a_thread_that_is_paused_keeps_its_registers(self, board):
        with device(**board.choices, harts=4, timeout=60):
            check_paused_threads()

    def test_an_elf_counts_for_each_thread(self, board, tmp_path):
        verdict = run_elf(built(tmp_path, lambda: add(1000), **board.choices, harts=2), ssh=board.address)
        assert verdict.passed and "hart 1 in the last run: instructions" in verdict.console

    def test_threads_that_never_end_are_not_left_running(self, board):
        with device(**board.choices, harts=2, timeout=1), pytest.raises(KernelTimeout):
            spin[(2,)](np.zeros(1, np.int32))
        wait_until(lambda: not board.as_root("ls /tmp"))
