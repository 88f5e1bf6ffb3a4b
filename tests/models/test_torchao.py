"""Models that torchao has quantised, through `models.compile` and `torch.compile`."""

import textwrap

import pytest
import torch
from cli.commands import write
from models.support import Function, compiled, constant_bytes, distance, exported, kernels
from torch import nn, randn
from torchao import quantization as ao

from tritonrv import models

INT4 = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
CONFIGS = {
    "int8": ao.Int8WeightOnlyConfig(),
    "int8 in groups": ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(16)),
    "int8 activations too": ao.Int8DynamicActivationInt8WeightConfig(),
    "int4 with zeros": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(64), mapping_type=ao.MappingType.ASYMMETRIC),
}


def quantised(module, config):
    ao.quantize_(module, config, lambda layer, _: isinstance(layer, nn.Linear | nn.Embedding))
    return module.eval()


@pytest.mark.parametrize("name", CONFIGS)
def test_both_routes_use_the_quantised_kernels(c908x, name):
    layer, x = quantised(nn.Linear(128, 40), CONFIGS[name]), randn(1, 2, 128)
    torch._dynamo.reset()
    for model in (compiled(layer, x), torch.compile(layer, backend="tritonrv", fullgraph=True)):
        before = kernels(c908x).count("blockwise_product")
        assert distance(model(x), layer(x)) < (1e-2 if "int4" in name else 2e-3)
        assert kernels(c908x).count("blockwise_product") > before


def test_a_tied_table_keeps_its_own_numbers_in_4_bits(c908x):
    module, indices = nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 100, bias=False)), torch.arange(100)
    module[1].weight = quantised(module, INT4)[0].weight
    assert torch.equal(compiled(module[0], indices, weights="int8")(indices), module[0](indices))
    bits = 4 + 32 / 32  # torchao's scales are fp32 here
    assert constant_bytes(compiled(module, indices)) < 100 * 64 * bits / 8 + 256


def test_torch_compile_sees_new_weights(c908x):
    layer, other = (quantised(nn.Linear(64, 8), INT4) for _ in range(2))
    model, x = torch.compile(layer, backend="tritonrv", fullgraph=True), randn(1, 64)
    model(x)
    layer.load_state_dict(other.state_dict())
    assert distance(model(x), other(x)) < 1e-2


def test_a_dequantisation_by_hand_stays_exact():
    integers, scales = torch.randint(-8, 8, (8, 64), dtype=torch.int8), nn.Parameter(randn(8, 1))
    module, x = Function(lambda self, x: x @ (self.integers.float() * self.scales).T, integers=integers), randn(2, 64)
    module.scales = scales
    torch.testing.assert_close(models.rounded(exported(module, x))(x), module(x))


def test_a_whole_program_holds_the_packed_weights(tritonrv):
    script = """
        import torch
        from torchao import quantization as ao

        layer = torch.nn.Linear(64, 8)
        ao.quantize_(layer, ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)))
        with torch.no_grad():
            y = torch.compile(layer, backend="tritonrv")(torch.randn(1, 64))
    """
    write("net.py", textwrap.dedent(script))
    tritonrv("build", "net.py", "--whole", "-o", "out")
    assert "PASS" in tritonrv("run", "out/net.elf").out
