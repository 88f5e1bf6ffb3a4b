"""What layers cost, in modelled cycles, as a multiple of their multiply-adds alone."""

import pytest
import torch
from models.support import agrees, batch_norm, cycles, tokens
from torch import nn, randn

import tritonrv

MULTIPLY_ADDS_A_CYCLE = {"c908x": 16, "x60": 8}


def convolution(inputs, outputs, size, stride=1, groups=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, batch_norm(outputs), nn.ReLU6())


def image(channels, length):
    return randn(1, channels, length, length).to(memory_format=torch.channels_last)


LAYERS = {
    "one token": (lambda: (nn.Linear(512, 576), randn(1, 512)), {"c908x": 2.4, "x60": 3.9}),
    "3 x 3 by lines": (lambda: (convolution(64, 64, 3), image(64, 28)), {"c908x": 1.42, "x60": 1.8}),
    "3 x 3 of a small image": (lambda: (convolution(64, 128, 3), image(64, 7)), {"c908x": 1.45}),
    "a stem, channels first": (lambda: (convolution(3, 64, 7, 2), randn(1, 3, 56, 56)), {"c908x": 1.65}),
    "depthwise": (lambda: (convolution(96, 96, 3, groups=96), image(96, 28)), {"c908x": 2.3, "x60": 3.4}),
    "pointwise": (lambda: (convolution(64, 384, 1), image(64, 14)), {"c908x": 1.45}),
}


@pytest.mark.parametrize(("name", "target"), [(name, target) for name in LAYERS for target in LAYERS[name][1]])
def test_a_layer_costs_little_more_than_its_multiply_adds(name, target):
    make, limits = LAYERS[name]
    layer, x = make()
    with tritonrv.device(target=target, runner="qemu", profile=True) as device:
        agrees(layer, (x,), tolerance=1e-4)
    multiply_adds = sum(launch.of_model.multiply_adds for launch in device.launches)
    assert multiply_adds == layer(x).numel() * next(layer.parameters())[0].numel()
    assert cycles(device) <= limits[target] * multiply_adds / MULTIPLY_ADDS_A_CYCLE[target]


def test_one_build_is_fast_for_one_token_and_for_many(profiled):
    agrees(nn.Linear(256, 256), (randn(64, 256),), (randn(1, 256),), sizes=({0: tokens(128)},))
    many, one = (launch.estimated_cycles / (256 * 256 / 16) for launch in profiled.launches)
    assert many <= 1.45 * 64 and one <= 2.5


def test_four_harts_get_equal_shares_of_each_layer():
    module = nn.Sequential(convolution(8, 32, 3), convolution(32, 32, 3, 2, groups=32), convolution(32, 64, 1))
    with tritonrv.device(target="c908x", runner="qemu", harts=4) as device:
        agrees(module, (image(8, 56),), tolerance=1e-4)
    busiest = sum(max(launch.hart_instructions) for launch in device.launches)
    assert busiest <= 0.27 * sum(launch.instructions for launch in device.launches)
