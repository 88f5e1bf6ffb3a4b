"""How much the examples fetch into L2 when their arguments are ten times its size.

`python benchmarks/traffic.py [TARGET ...]` prints each one's bytes as a multiple of its compulsory bytes: those of its
arguments, which must be fetched once. The sizes follow the target's L2.
"""

import math
import sys
from functools import partial

import operators as examples

import tritonrv
from tritonrv.machine import load_target

WIDTH = 1024


def workloads(total_bytes, with_awkward=False):
    """Each example with about this many bytes of arguments, and the exact number.

    The awkward shapes are those that are known to fetch some of their arguments twice.
    """

    def elementwise(main, bytes_an_element):
        size = total_bytes // bytes_an_element
        return partial(main, size), size * bytes_an_element

    def rows(main, bytes_an_element, other_bytes=lambda height: 0, width=WIDTH):
        height = max(1, total_bytes // (bytes_an_element * width))
        return partial(main, height, width), height * width * bytes_an_element + other_bytes(height)

    def transposed(height):
        width = total_bytes // (8 * height)
        return partial(examples.transpose.main, height, width), 8 * height * width

    activate = examples.activations.main
    awkward = {
        "transpose, 8192 rows": transposed(8192),
        "column sum, rows of 300": rows(examples.column_sum.main, 2, lambda height: 4 * 300, width=300),
        "layernorm, rows of 65,536": rows(examples.layernorm.main, 8, lambda height: 8 * 65536, width=65536),
    }
    return {
        "add": elementwise(examples.add.main, 6),
        **{name: elementwise(partial(activate, names=[name]), 8) for name in examples.activations.FUNCTIONS},
        "silu-multiply": elementwise(examples.silu_multiply.main, 6),
        "column sum": rows(examples.column_sum.main, 2, lambda height: 4 * WIDTH),
        "row sum": rows(examples.row_sum.main, 2, lambda height: 4 * height),
        "softmax": rows(examples.softmax.main, 8),
        "layernorm": rows(examples.layernorm.main, 8, lambda height: 8 * WIDTH),
        "rmsnorm": rows(examples.rmsnorm.main, 8, lambda height: 4 * WIDTH),
        "transpose, ragged": transposed(math.isqrt(total_bytes // 8) | 1),
        "transpose, 1024 rows": transposed(1024),
        "transpose, 2048 rows": transposed(2048),
        **(awkward if with_awkward else {}),
    }


def overfetch(name, target):
    """The bytes that an example fetches into L2, over its compulsory bytes."""
    workload, compulsory_bytes = workloads(10 * load_target(target).caches.l2.size, with_awkward=True)[name]
    with tritonrv.device(target=target, runner="qemu", toolchain="clang", caches=True) as device:
        workload()
    (launch,) = device.launches
    return launch.l2_fill_bytes / compulsory_bytes


def main():
    targets = sys.argv[1:] or ["c908x", "x60", "c908"]
    print(f"| Example | {' | '.join(targets)} |\n|---|{'---|' * len(targets)}")
    for name in workloads(1 << 20, with_awkward=True):
        print(f"| {name} | {' | '.join(f'{overfetch(name, target):.2f}' for target in targets)} |", flush=True)


if __name__ == "__main__":
    main()
