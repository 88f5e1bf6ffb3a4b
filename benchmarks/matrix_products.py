"""What a matrix product costs with any block sizes, and as it outgrows the caches.

`python benchmarks/matrix_products.py [TARGET ...]` prints both tables. The kernel is examples/matmul.py, in fp32.
"""

import itertools
import sys

import numpy as np
import triton
from operators import matmul

import tritonrv

BLOCK_LENGTHS = (16, 32, 64, 128, 256)
SIZES = (256, 512, 1024)


def launch(target, size, blocks, caches=False):
    """Run one product of size x size x size, and check it. The data are small whole numbers, so it is exact."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, size, size)).astype(np.float32)
    c = np.empty_like(a)
    grid = (triton.cdiv(size, blocks[1]), triton.cdiv(size, blocks[0]))
    with tritonrv.device(target=target, runner="qemu", toolchain="clang", profile=True, caches=caches) as device:
        matmul.matmul[grid](a, b, c, size, size, size, size, 1, size, 1, *blocks)
    np.testing.assert_array_equal(c, a @ b)
    return device.launches[0]


def cycles_with_memory(launched):
    return launched.estimated_cycles + launched.memory_stall_cycles


def main():
    targets = sys.argv[1:] or ["c908x", "x60", "c908"]
    print("| Target | Cheapest blocks | Dearest blocks | Dearest / cheapest |\n|---|---|---|---|")
    for target in targets:
        all_blocks = itertools.product(BLOCK_LENGTHS, repeat=3)
        cycles = [launch(target, SIZES[0], blocks).estimated_cycles for blocks in all_blocks]
        print(f"| {target} | {min(cycles):,.0f} | {max(cycles):,.0f} | {max(cycles) / min(cycles):.3f} |", flush=True)

    print(f"\n| Target | {' | '.join(f'{size}³' for size in SIZES)} | Growth / work | Scratch |\n|---|{'---|' * 5}")
    for target in targets:
        launches = [launch(target, size, (64, 64, 32), caches=True) for size in SIZES]
        cycles = [cycles_with_memory(each) for each in launches]
        growth = cycles[-1] / cycles[0] / (SIZES[-1] / SIZES[0]) ** 3
        columns = [f"{each:,.0f}" for each in cycles] + [f"{growth:.3f}", f"{launches[-1].scratch_bytes:,}"]
        print(f"| {target} | {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    main()
