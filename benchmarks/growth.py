"""How compile time and memory grow with a kernel's length. It fails if they pass their limits.

    python benchmarks/growth.py [--tutorial path/to/triton/python/tutorials/06-fused-attention.py]

Each figure is from one launch in a new process with empty caches, after another kernel has warmed that process up.
Time is the CPU time of Python and of the C compiler. Memory is the peak of whichever of them needs more.
"""

import argparse
import ast
import multiprocessing
import os
import resource
import runpy
import tempfile
from functools import partial
from pathlib import Path

import attention_backward
import numpy as np
from growing_kernels import FAMILIES, launch
from operators import add

import tritonrv

MOST_GROWTH = 15  # for ten times the length
MOST_SECONDS_FOR_BACKWARD = 15


def measure(workload):
    """Seconds and MiB."""

    def used():
        return [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]

    def child():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRITONRV_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = folder
            with tritonrv.device(target="c908x", runner="spike"):
                add.main(100)
                before = used()
                workload()
                after = used()
        seconds = sum(
            new.ru_utime + new.ru_stime - old.ru_utime - old.ru_stime for old, new in zip(before, after, strict=True)
        )
        sender.send((seconds, max(usage.ru_maxrss for usage in after) / 1024))

    receiver, sender = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit("the launch failed")
    return receiver.recv()


def tutorial_backward(path):
    """Launches the backward kernel of Triton's attention tutorial, with the tutorial's own block sizes."""
    source = path.read_text()
    functions = [node for node in ast.parse(source).body if getattr(node, "name", "").startswith("_attn_bwd")]
    kernels = "".join(f"@triton.jit\n{ast.get_source_segment(source, node)}\n" for node in functions)
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "tutorial.py")
        script.write_text(f"import triton\nimport triton.language as tl\n{kernels}")
        q, k, v, *others = np.zeros((7, 128, 64), np.float16)
        rows, strides = np.zeros((2, 128), np.float32), (128 * 64, 128 * 64, 64, 1)
        kernel = runpy.run_path(str(script))["_attn_bwd"]
        kernel[(1, 1, 1)](q, k, v, 0.5, *others, *rows, *strides, 2, 128, 32, 128, 128, 32, 2, 64, True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tutorial", type=Path, help="Triton's 06-fused-attention.py, to time its backward kernel too")
    tutorial, within_limits = parser.parse_args().tutorial, True
    print("| Family | Length | Seconds | At ten times the length | Growth | MiB | At ten times the length |")
    print("|---|---|---|---|---|---|---|")
    for kernel, length in FAMILIES.items():
        (seconds, mib), (more_seconds, more_mib) = (measure(partial(launch, kernel, n)) for n in (length, 10 * length))
        growth = more_seconds / seconds
        within_limits &= max(growth, more_mib / mib) <= MOST_GROWTH
        cells = [
            kernel.__name__,
            length,
            f"{seconds:.2f}",
            f"{more_seconds:.2f}",
            f"{growth:.1f}",
            f"{mib:.0f}",
            f"{more_mib:.0f}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    large = {"attention_backward.py": attention_backward.main}
    large |= {tutorial.name: partial(tutorial_backward, tutorial)} if tutorial else {}
    for name, workload in large.items():
        seconds, mib = measure(workload)
        within_limits &= seconds <= MOST_SECONDS_FOR_BACKWARD
        print(f"{name}: {seconds:.1f} s, {mib:.0f} MiB")
    raise SystemExit(not within_limits)


if __name__ == "__main__":
    main()
