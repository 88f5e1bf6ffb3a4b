"""What the tests of compiled models share."""

import copy

import torch
from torch import nn

from tritonrv import models


class Function(nn.Module):
    """A module whose forward is `function(self, *inputs)`. A tensor among the members becomes a buffer."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if isinstance(member, torch.Tensor):
                self.register_buffer(name, member)
            else:
                self.add_module(name, member)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


def tokens(most=16, least=1, name="tokens"):
    return torch.export.Dim(name, min=least, max=most)


def exported(module, *inputs, sizes=None):
    return torch.export.export(module.eval(), copy.deepcopy(inputs), dynamic_shapes=sizes)


def compiled(module, *inputs, sizes=None, **precision):
    return models.compile(exported(module, *inputs, sizes=sizes), **precision)


def agrees(module, *calls, sizes=None, tolerance=2e-5):
    """Compile the module for its first call, and compare each call with torch's, and what it does to its inputs."""
    model = compiled(module, *calls[0], sizes=sizes)
    for inputs in calls:
        ours, torchs = copy.deepcopy(inputs), copy.deepcopy(inputs)
        got, wanted = (model(*ours), ours), (module(*torchs), torchs)
        torch.testing.assert_close(got, wanted, atol=tolerance, rtol=tolerance, equal_nan=True)
    return model


def distance(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    return float((got.double() - wanted.double()).norm() / wanted.double().norm())


def constant_bytes(model):
    return model.library("net").needs["constants"]


def batch_norm(channels):
    """One that has been trained, and so changes what it is given."""
    layer = nn.BatchNorm2d(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean):
        tensor.data.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


def kernels(device):
    return [launch.kernel for launch in device.launches]


def cycles(device):
    return sum(launch.estimated_cycles for launch in device.launches)
