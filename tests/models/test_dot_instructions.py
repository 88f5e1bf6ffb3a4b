"""Quantised layers on the targets that have a dot or a matrix instruction."""

import pytest
import torch
import torch.nn.functional as F
from models.support import Function, compiled, cycles, distance, kernels, tokens
from models.test_quantised import follows_torch
from models.test_torchao import CONFIGS, quantised
from torch import nn, randn
from torchao import quantization as ao

import tritonrv

ROUNDED_ACTIVATIONS = 1e-2  # `models.rounded` leaves the input of an int8 layer as it is.


def on(target, **options):
    return tritonrv.device(target=target, runner="spike" if target == "rva23-dot" else "qemu", **options)


@pytest.mark.parametrize(
    ("target", "weights"),
    [("rva23-dot", "int4"), ("c908-dot", "int8"), ("x60-ime", "int4"), ("x60-ime", "int8"), ("a100-ime", "int4")],
)
def test_one_build_takes_any_rows_of_a_ragged_layer_with_its_epilogue(target, weights):
    module = Function(lambda self, x, skip: F.silu(self.layer(x) + skip), layer=nn.Linear(45, 77))
    calls, length = [(randn(1, rows, 45), randn(1, rows, 77)) for rows in (7, 1, 4, 13, 19)], tokens(19)
    tolerance = ROUNDED_ACTIVATIONS if weights == "int8" else 1e-5
    with on(target) as device:
        follows_torch(module, *calls, weights=weights, sizes=({1: length}, {1: length}), tolerance=tolerance)
    products = {name for name in kernels(device) if "product" in name}
    assert products == {"product_by_columns"} | ({"product_by_tiles"} if "ime" in target else set())


def test_int4_gives_the_bits_of_plain_rvv():
    layer, x, results = nn.Linear(96, 64), randn(9, 96), []
    for target in ("x60", "x60-ime"):
        with on(target):
            results.append(compiled(layer, x, weights="int4")(x))
    assert torch.equal(*results)


@pytest.mark.parametrize(("target", "weights"), [("c908x-dot", "int4"), ("x60-ime", "int4"), ("a100-ime", "int8")])
def test_a_tied_table_reads_the_instructions_layout(target, weights):
    module = nn.Sequential(nn.Embedding(300, 40), nn.Linear(40, 300, bias=False))
    module[1].weight = module[0].weight
    with on(target):
        follows_torch(module, (torch.arange(0, 300, 19),), weights=weights, tolerance=ROUNDED_ACTIVATIONS)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_the_largest_sums_and_a_nan_with_the_interpreter_checking(weights):
    layer, x = nn.Linear(64, 3, bias=False), torch.tensor([[1e30], [-1e30], [1e-25], [0], [torch.nan], [5]] * 2)[:9]
    layer.weight.copy_(torch.tensor([[1.0], [-1.0], [0.0]]))
    x = x.expand(9, 64)
    with on("x60-ime", check=True):
        torch.testing.assert_close(compiled(layer, x, weights=weights)(x), layer(x), rtol=5e-3, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", ["int8 in groups", "int4 with zeros"])
def test_torchao_layers_through_torch_compile_on_two_harts(name):
    layer, x = quantised(nn.Linear(128, 40), CONFIGS[name]), randn(9, 128)
    torch._dynamo.reset()
    with on("x60-ime", harts=2) as device:
        assert distance(torch.compile(layer, backend="tritonrv", fullgraph=True)(x), layer(x)) < ROUNDED_ACTIVATIONS
    assert {"product_by_tiles", "product_by_columns"} <= set(kernels(device))


def test_groups_that_are_shorter_than_a_step_keep_plain_rvv():
    layer, x = quantised(nn.Linear(64, 8), ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(8))), randn(1, 64)
    with on("a100-ime") as device:
        assert distance(compiled(layer, x)(x), layer(x)) < 2e-3
    assert "blockwise_product" in kernels(device)


def test_an_fp64_layer_on_a_core_without_fp64_vectors_keeps_plain_code():
    with on("c908x-dot") as device:
        follows_torch(nn.Linear(64, 8).double(), (randn(1, 64).double(),), weights="int4")
    assert "blockwise_product" in kernels(device)


# In modelled cycles, for one row and for 32. They are under ggml's, which docs/dot-instructions.md gives.
@pytest.mark.parametrize(("weights", "limits"), [("int4", (190_000, 2_700_000)), ("int8", (170_000, 2_500_000))])
def test_one_build_is_fast_for_one_token_and_for_many(weights, limits):
    with on("x60-ime", profile=True) as device:
        model = compiled(nn.Linear(1536, 576, bias=False), randn(2, 1536), sizes=({0: tokens(32)},), weights=weights)
        for rows, limit in zip((1, 32), limits, strict=True):
            before = cycles(device)
            model(randn(rows, 1536))
            assert cycles(device) - before <= limit
