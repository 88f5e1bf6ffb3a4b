"""Switching Triton to a device and back, and autotuning on it."""

import os
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import interpreting

import tritonrv

SCRIPT = """
import numpy as np, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": block}) for block in (2, 4)], key=[], restore_value=["x"])
@triton.jit
def increment(x, BLOCK: tl.constexpr):
    tl.store(x, tl.load(x) + 1)

if __name__ == "__main__":
    x = np.zeros(1, np.int32)
    increment[(1,)](x)
    print(x[0])
"""


@triton.jit
def double(x, total, n, BLOCK: tl.constexpr):
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        values = tl.load(x + i, i < n)
        tl.store(x + i, 2 * values, i < n)
        tl.atomic_add(total, tl.sum(values))


def launch():
    double[(1,)](np.ones(4, np.int32), np.zeros(1, np.int32), 4, 4)


def python(*args, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_DEFAULT_BACKEND"}
    return subprocess.run([sys.executable, *args], env=inherited | environment, capture_output=True, text=True)


def test_importing_triton_loads_little_of_us():
    loaded = python("-c", "import sys, triton; print(*(name for name in sys.modules if 'tritonrv' in name))").stdout
    expected = ["", ".errors", ".plugin", ".plugin.compiler", ".plugin.driver", ".versions"]
    assert sorted(loaded.split()) == ["tritonrv" + name for name in expected]


def test_the_environment_opens_a_device_for_the_process(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert python(tmp_path / "script.py", TRITON_DEFAULT_BACKEND="riscv").stdout == "1\n"
    assert "c908y" in python(tmp_path / "script.py", TRITON_DEFAULT_BACKEND="riscv", TRITONRV_TARGET="c908y").stderr


def test_triton_is_as_before_after_an_error_in_a_device():
    def state():
        modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "triton"]
        classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
        return [dict(vars(owner)) for owner in (*modules, *classes, triton.runtime.driver)]

    with interpreting():
        launch()  # so that nothing is left to import
    before = state()
    with pytest.raises(ZeroDivisionError), tritonrv.device():
        assert state() != before
        raise ZeroDivisionError
    assert state() == before


def test_devices_nest_and_each_thread_has_its_own():
    together = threading.Barrier(2, timeout=60)

    def work(launches):
        with interpreting() as own:
            together.wait()
            for _ in range(launches):
                launch()
            together.wait()
        launch()
        return len(own.requests)

    with interpreting() as outer, ThreadPoolExecutor(2) as pool:
        with interpreting() as inner:
            launch()
        assert list(pool.map(work, [2, 3])) == [2, 3]
    assert (len(inner.requests), len(outer.requests)) == (1, 2)


def test_a_moved_kernel_gets_its_new_position_despite_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for name in ("old.py", "new.py"):
        (tmp_path / name).write_text(SCRIPT)
        kernel = runpy.run_path(str(tmp_path / name))["increment"].fn
        with interpreting() as device:
            source = triton.compiler.ASTSource(kernel, {"x": "*i32", "BLOCK": "constexpr"}, {"BLOCK": 2})
            triton.compile(source)[(1, 1, 1)](np.zeros(1, np.int32))
            assert device.kernel.loc.file == str(tmp_path / name)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_autotuning_ranks_by_modelled_cycles_and_leaves_no_trace(library):
    configs = [triton.Config({"BLOCK": block}, num_warps=warps) for block in (2, 256, 8) for warps in (1, 4)]
    sized = triton.heuristics({"n": lambda args: len(args["x"])})(double)
    tuned = triton.autotune(configs, key=[], restore_value=["x"], reset_to_zero=["total"])(sized)
    array = pytest.importorskip(library).asarray
    x, total = array(np.ones(256, np.int32)), array(np.zeros(1, np.int32))
    with tritonrv.device() as device:
        tuned[(1,)](x, total)
    assert (x.tolist(), total.tolist(), len(device.launches)) == ([2] * 256, [256], 1)
    assert tuned.best_config.kwargs == {"BLOCK": 256}
    assert len(tuned.configs_timings) == 3


def test_each_machine_is_tuned_for_itself():
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 256)], key=["n"])(double)
    timings = []
    for vlen in (128, 1024):
        with tritonrv.device(target="rv64gcv", vlen=vlen):
            tuned[(1,)](np.ones(256, np.int32), np.zeros(1, np.int32), 256)
            timings.append(min(tuned.configs_timings.values()))
    assert timings[0] != timings[1]
    assert next(iter(tuned.cache))[:-4] not in tuned.cache  # a GPU must tune again
