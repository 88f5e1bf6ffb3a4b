"""Wall-clock time from a kernel's source to a stand-alone ELF, and of warm launches on each simulator.

Imports and the tools' one-off set-up are done first, with another kernel. No kernel is served from a cache.
"""

import os
import statistics
import tempfile
import time
from functools import partial

import numpy as np
from operators import OPERATORS, activations, add, attention, matmul, transpose

import tritonrv
from tritonrv.artifacts.standalone import Recorder, build_standalone_elf
from tritonrv.plugin.activation import activate

RUNNERS = ("qemu", "spike")
SMALL = {  # the code doesn't depend on these sizes, and the time to run and to check it does
    "add": lambda: add.main(4096),
    "matmul": lambda: matmul.main(32, 128, 32),
    "attention": lambda: attention.main(64, masks=[False]),
}
LARGE = {  # each with the device's settings
    "Add of 32 MiB a tensor": (partial(add.main, 16 << 20), {}),
    "256³ matmul in fp32": (matmul.main, {}),
    "The same with `profile`": (matmul.main, {"profile": True}),
    "The same with `caches`": (matmul.main, {"caches": True}),
    "1024 x 1024 transpose": (partial(transpose.main, 1024, 1024), {}),
    "The same transpose with `caches`": (partial(transpose.main, 1024, 1024), {"caches": True}),
    "256³ matmul in int8 on `x60`": (partial(matmul.main, dtype=np.int8), {"target": "x60"}),
    "The same on `x60-ime`, emulated": (partial(matmul.main, dtype=np.int8), {"target": "x60-ime"}),
}


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def to_elf(recorder, workload):
    workload()
    build_standalone_elf(recorder.recorded[-1])


def warm_seconds(workload, runner, runs=1, **settings):
    """The median time of the example, with its check against numpy, once its kernel is compiled."""
    with tritonrv.device(runner=runner, **settings):
        workload()
        return statistics.median(seconds(workload) for _ in range(runs))


def print_row(name, cells):
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    with Recorder() as recorder, activate(recorder):
        to_elf(recorder, lambda: activations.main(100, ["relu"]))
        for name, workload in SMALL.items():
            print(f"{name}, source to ELF: {seconds(lambda workload=workload: to_elf(recorder, workload)):.2f} s")
    small_add = partial(OPERATORS["add"], 100)
    print("\n| Warm launch | QEMU | spike |\n|---|---|---|")
    print_row("Add of 100 values", [f"{1000 * warm_seconds(small_add, runner, runs=51):.1f} ms" for runner in RUNNERS])
    for name, (workload, settings) in LARGE.items():
        print_row(name, [f"{warm_seconds(workload, runner, **settings):.2f} s" for runner in RUNNERS])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITONRV_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = folder
        main()
