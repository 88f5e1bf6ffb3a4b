"""What the dot and matrix instructions gain, in modelled cycles: each target beside the one that it extends.

python benchmarks/dot_instructions.py
"""

import layers
import numpy as np
import torch
from operators import matmul

import tritonrv

TARGETS = ("rva23-dot", "c908-dot", "c908x-dot", "x60-ime", "a100-ime")
QUANTISED_LAYERS = [name for name in layers.LAYERS if "int" in name]


def plain(target):
    return target.partition("-")[0]


def product_cycles(target):
    """examples/matmul.py at 256³ in int8. It is checked against numpy, and its packing is counted."""
    with tritonrv.device(target=target, profile=True) as device:
        matmul.main(256, 256, 256, np.int8)
    return device.launches[0].estimated_cycles


def row(name, measure):
    pairs = [(measure(target), measure(plain(target))) for target in TARGETS]
    return f"| {name} | {' | '.join(f'{ours:,.0f} ({ours / without:.0%})' for ours, without in pairs)} |"


@torch.no_grad()
def main():
    print(f"| | {' | '.join(TARGETS)} |\n|{'---|' * (1 + len(TARGETS))}")
    print(row("256³ product", product_cycles), flush=True)
    for name in QUANTISED_LAYERS:
        print(row(name, lambda target, layer=layers.LAYERS[name]: layers.cycles(target, *layer)), flush=True)

    print("\n| Layer on x60-ime | With memory |\n|---|---|")
    for name in QUANTISED_LAYERS:
        print(f"| {name} | {layers.cycles('x60-ime', *layers.LAYERS[name], with_memory=True):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
