"""Wall-clock time from a kernel's source to a stand-alone ELF, and of a warm launch.

Imports and the tools' one-off set-up are done first, with another kernel. No kernel is served from a cache.
"""

import os
import statistics
import tempfile
import time

from operators import OPERATORS, activations, add, attention, matmul

import tritonrv
from tritonrv.artifacts.standalone import Recorder, build_standalone_elf
from tritonrv.plugin.activation import activate

SMALL = {  # the code doesn't depend on these sizes, and the time to run and to check it does
    "add": lambda: add.main(4096),
    "matmul": lambda: matmul.main(32, 128, 32),
    "attention": lambda: attention.main(64, masks=[False]),
}


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def to_elf(recorder, workload):
    workload()
    build_standalone_elf(recorder.recorded[-1])


def main():
    with Recorder() as recorder, activate(recorder):
        to_elf(recorder, lambda: activations.main(100, ["relu"]))
        for name, workload in SMALL.items():
            print(f"{name}, source to ELF: {seconds(lambda workload=workload: to_elf(recorder, workload)):.2f} s")
    for runner in ("qemu", "spike"):
        with tritonrv.device(runner=runner):
            times = [seconds(lambda: OPERATORS["add"](100)) for _ in range(51)]
        print(f"warm launch on {runner}: {1000 * statistics.median(times):.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITONRV_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = folder
        main()
