"""Tools that die, users who interrupt, threads, and long runs."""

import contextlib
import fcntl
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from runtime.samples import RUNNERS, add, add_kernel, simulator_of, spin, wait_until, wrapped_compiler

import tritonrv
from tritonrv.plugin.activation import activate


def children(pid):
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_killed_simulator(runner):
    with tritonrv.device(runner=runner) as device:
        spin[(1,)](np.ones(1, np.int32))
        threading.Timer(0.5, os.kill, [simulator_of(device), signal.SIGKILL]).start()
        with pytest.raises(tritonrv.ToolError, match="was killed by signal 9"):
            spin[(1,)](np.zeros(1, np.int32))
        add()
        os.kill(simulator_of(device), signal.SIGKILL)
        wait_until(lambda: not device._connection.serves(0))
        add()
        last = simulator_of(device)
    assert not alive(last)


@pytest.mark.parametrize(("death", "words"), [("KILL", "killed by signal 9"), ("SEGV", "killed by signal 11")])
def test_a_compiler_that_dies_leaves_its_input_and_a_command(tmp_path, death, words):
    once = tmp_path / "once"
    once.touch()
    toolchain = wrapped_compiler(tmp_path, f'if [ -e "{once}" ]; then kill -{death} $$; fi; real "$@"')
    with tritonrv.device(toolchain=toolchain):
        with pytest.raises(tritonrv.ToolError, match=words) as error:
            add()
        command = str(error.value).splitlines()[-1]
        assert subprocess.run(command, shell=True, capture_output=True).returncode
        once.unlink()
        assert not subprocess.run(command, shell=True, capture_output=True).returncode
        add()


def test_a_crash_in_llvm_is_shown(tmp_path):
    toolchain = wrapped_compiler(tmp_path, 'real "$@" -march=rv64gc')
    with tritonrv.device(toolchain=toolchain), pytest.raises(tritonrv.ToolError, match=r"(?s)kept in \S+\.ll.*-x ir"):
        add()


SCRIPT = """
import sys, numpy as np, tritonrv
from runtime.samples import add, spin
with tritonrv.device(runner=sys.argv[1], toolchain=sys.argv[2]):
    spin[(1,)](np.ones(1, np.int32))
    try:
        print("ready", flush=True)
        add() if sys.argv[2].endswith(".toml") else spin[(1,)](np.zeros(1, np.int32))
    except KeyboardInterrupt:
        spin[(1,)](np.ones(1, np.int32))
        print("recovered")
"""


@pytest.mark.parametrize(("runner", "busy", "how"), [
    ("qemu", "simulator", signal.SIGKILL), ("spike", "simulator", signal.SIGINT),
    ("spike", "compiler", signal.SIGKILL), ("qemu", "compiler", signal.SIGINT),
])  # fmt: skip
def test_nothing_outlives_an_interrupted_or_killed_parent(tmp_path, runner, busy, how):
    started, scratch = tmp_path / "started", tmp_path / "tmp"
    scratch.mkdir()
    hang = f'ir=$(cat); case "$ir" in *fadd*) sleep 600 & echo $! > "{started}"; wait;; esac; '
    hang += 'printf "%s" "$ir" | real "$@"'
    toolchain = wrapped_compiler(tmp_path, hang) if busy == "compiler" else "bundled"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent), "TMPDIR": str(scratch)}
    command = [sys.executable, "-c", SCRIPT, runner, toolchain]
    restore_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, preexec_fn=restore_ctrl_c) as parent:
        try:
            assert parent.stdout.readline() == b"ready\n"
            wait_until(lambda: busy == "simulator" or (started.exists() and started.read_text()))
            time.sleep(0.3)
            offspring = children(parent.pid) + ([int(started.read_text())] if busy == "compiler" else [])
            parent.send_signal(how)
            assert parent.communicate(timeout=60)[0] == (b"recovered\n" if how == signal.SIGINT else b"")
        finally:
            parent.kill()
    assert offspring
    wait_until(lambda: not any(map(alive, offspring)))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_python_that_was_built_against_an_old_c_library(tmp_path, monkeypatch, runner):
    for module, name in ((os, "memfd_create"), (os, "O_TMPFILE"), (fcntl, "F_SETPIPE_SZ")):
        monkeypatch.delattr(module, name, raising=False)
    monkeypatch.setenv("TRITONRV_CACHE_DIR", str(tmp_path))
    with tritonrv.device(target="rv64gcv", runner=runner):
        add()
    assert any(path.is_file() for path in tmp_path.rglob("*")), "the cache must still be written"


def test_threads_share_a_device_and_a_tensor(c908x):
    x, out = np.arange(8 * 640, dtype=np.float32), np.zeros(8 * 640, np.float32)

    def work(part):
        with activate(c908x):
            for start in range(part * 640, (part + 1) * 640, 64):
                add_kernel[(1,)](x[start:], x[start:], out[start:], 64, BLOCK=64)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (out == 2 * x).all() and len(c908x.launches) == 80


def test_threads_have_devices_of_their_own():
    def work(vlen):
        with tritonrv.device(target="rv64gcv", vlen=vlen) as device:
            for _ in range(5):
                add(vlen)
        return [launch.grid[0] for launch in device.launches]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, (128, 256, 2048))) == [[2] * 5, [4] * 5, [32] * 5]


def test_ten_thousand_launches_hold_steady():
    def resident(pid):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096

    def usage():
        device.launches.clear()
        gc.collect()
        return len(os.listdir("/proc/self/fd")), resident(os.getpid()) + resident(simulator_of(device))

    flag = np.ones(1, np.int32)
    with tritonrv.device(target="rv64gcv", runner="qemu") as device:
        for count in range(10_000):
            spin[(1,)](flag)
            if count == 1000:
                handles, memory = usage()
        assert usage()[0] == handles and usage()[1] < memory + (8 << 20)
