"""A process that is forked while other threads are anywhere in a launch."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import triton
import triton.language as tl
from runtime.samples import RUNNERS, add, simulator_of, spin, wait_until, wrapped_compiler

import tritonrv
from tritonrv import forks
from tritonrv.artifacts.whole import Recording
from tritonrv.plugin.activation import activate

pytestmark = pytest.mark.filterwarnings("ignore:.*is multi-threaded:DeprecationWarning")


def succeeds_in_a_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    return status == 0


def waits_for_a_machine(thread):
    frame = sys._current_frames()[thread.ident]
    return frame.f_code.co_name == "wait_for" and frame.f_back.f_code.co_name == "run"


@contextlib.contextmanager
def stuck(device, launch):
    """Keep another thread inside a launch that never ends, and then end it by killing the simulator."""

    def until_killed():
        with contextlib.suppress(tritonrv.ToolError):
            launch()

    thread = threading.Thread(target=until_killed)
    thread.start()
    wait_until(lambda: waits_for_a_machine(thread))
    try:
        yield
        assert waits_for_a_machine(thread), "the fork must leave the parent's launch alone"
    finally:
        os.kill(simulator_of(device), signal.SIGKILL)
        thread.join()


def test_a_forked_process_gets_its_own_simulator(c908x):
    add()
    simulator = simulator_of(c908x)

    def work():
        add()
        assert simulator_of(c908x) != simulator

    assert succeeds_in_a_fork(work)
    add()
    assert simulator_of(c908x) == simulator


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_fork_while_another_thread_waits_for_the_simulator(runner):
    with tritonrv.device(target="rv64gcv", runner=runner) as device:

        def work():
            add()
            device.close()

        with stuck(device, lambda: spin[(1,)](np.zeros(1, np.int32))):
            assert succeeds_in_a_fork(work)


def test_a_fork_while_another_thread_is_inside_an_autotuner(c908x):
    tuned = triton.autotune([triton.Config({})], key=[])(spin)
    with stuck(c908x, lambda: tuned[(1,)](np.zeros(1, np.int32))):
        assert succeeds_in_a_fork(lambda: tuned[(1,)](np.ones(1, np.int32)))


def test_a_fork_while_another_thread_records_a_whole_program():
    with Recording() as device, activate(device), stuck(device, lambda: spin[(1,)](np.zeros(1, np.int32))):
        assert succeeds_in_a_fork(add)


def test_a_fork_while_another_thread_waits_for_the_compiler(tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    only_the_first_waits = f'if mkdir "{started}"; then until [ -e "{go}" ]; do sleep 0.01; done; fi; real "$@"'
    with tritonrv.device(toolchain=wrapped_compiler(tmp_path, only_the_first_waits)), ThreadPoolExecutor(1) as pool:
        launched = pool.submit(add)
        wait_until(started.exists)
        succeeded = succeeds_in_a_fork(add)
        go.touch()
        launched.result()
    assert succeeded


@triton.jit
def spin_and_count(flag):
    spin(flag)
    tl.store(flag, tl.load(flag) + 1)


def test_a_fork_while_another_thread_runs_a_compiled_model(c908x):
    import torch

    @torch.compile(backend="tritonrv", fullgraph=True)
    def model(flag):
        spin_and_count[(1,)](flag)
        return flag

    def work():
        assert model(torch.ones(1, dtype=torch.int32)).item() == 2
        assert "cpu" not in triton.backends.backends

    work()
    with stuck(c908x, lambda: model(torch.zeros(1, dtype=torch.int32))):
        assert succeeds_in_a_fork(work)


def test_a_fork_waits_for_an_import_inside_a_launch(c908x, tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(0.3)\nFINISHED = True\n")
    monkeypatch.syspath_prepend(tmp_path)

    def grid(_):
        return (int(importlib.import_module("slow_to_import").FINISHED),)

    def launch():
        spin[grid](np.ones(1, np.int32))

    with ThreadPoolExecutor(1) as pool:
        launched = pool.submit(launch)
        wait_until(lambda: "slow_to_import" in sys.modules)
        assert succeeds_in_a_fork(launch)
        launched.result()


def test_a_fork_does_not_wait_for_ever_for_a_launch_that_waits_for_it(c908x, monkeypatch):
    monkeypatch.setattr(forks, "_PATIENCE", 0.1)
    inside, forked = threading.Event(), threading.Event()

    def grid(_):
        inside.set()
        return (int(forked.wait(60)),)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(spin[grid], np.ones(1, np.int32))
        inside.wait(60)
        assert succeeds_in_a_fork(add)
        forked.set()
    assert c908x.launches[-1].grid == (1, 1, 1)


@triton.jit
def fill(x, VALUE: tl.constexpr):
    tl.store(x, VALUE)


def test_forks_among_threads_that_open_devices_and_compile():
    done = threading.Event()

    def launch(value):
        x = np.zeros(1, np.int32)
        with tritonrv.device(target="rv64gcv", runner="spike"):
            fill[(1,)](x, value)
        assert x[0] == value

    def keep_launching(first):
        value = first
        while not done.is_set():
            launch(value := value + 2)

    with ThreadPoolExecutor(2) as pool:
        launching = [pool.submit(keep_launching, first) for first in (0, 1)]
        try:
            assert all(succeeds_in_a_fork(lambda: launch(-1)) for _ in range(6))
        finally:
            done.set()
        for each in launching:
            each.result()
