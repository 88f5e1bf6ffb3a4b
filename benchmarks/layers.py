"""The modelled cycles of single layers, on the shapes for which docs/performance.md has the rivals' figures.

python benchmarks/layers.py
"""

import torch
from torch import nn, randn

import tritonrv
from tritonrv import models

TARGETS = ("c908x", "x60")


def linear(weights, tokens):
    return nn.Linear(1536, 576, bias=False), randn(tokens, 1536), weights


def convolution(channels, groups):
    layer = nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1, groups=groups), nn.ReLU6())
    return layer, randn(1, channels, 28, 28).to(memory_format=torch.channels_last), None


LAYERS = {
    "Linear, fp32, 1 token": linear(None, 1),
    "Linear, fp16, 1 token": linear("fp16", 1),
    "Linear, int8, 1 token": linear("int8", 1),
    "Linear, int8, 32 tokens": linear("int8", 32),
    "Linear, int4, 1 token": linear("int4", 1),
    "Linear, int4, 32 tokens": linear("int4", 32),
    "Convolution, 64 channels": convolution(64, groups=1),
    "Depthwise, 96 channels": convolution(96, groups=96),
}


def cycles(target, layer, x, weights, with_memory=False):
    with tritonrv.device(target=target, profile=True, caches=with_memory) as device:
        models.compile(torch.export.export(layer.eval(), (x,)), weights=weights)(x)
    return sum(launch.estimated_cycles + (launch.memory_stall_cycles or 0) for launch in device.launches)


@torch.no_grad()
def main():
    print(f"| Layer | {' | '.join(TARGETS)} |\n|{'---|' * (1 + len(TARGETS))}")
    for name, layer in LAYERS.items():
        print(f"| {name} | {' | '.join(f'{cycles(target, *layer):,.0f}' for target in TARGETS)} |", flush=True)


if __name__ == "__main__":
    main()
