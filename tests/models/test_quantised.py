"""Linear layers and embeddings whose weights are in fp16, int8 or int4."""

import pytest
import torch
import torch.nn.functional as F
from models.support import Function, compiled, constant_bytes, cycles, distance, exported, kernels, tokens
from torch import nn, randn

import tritonrv
from tritonrv import models
from tritonrv.models.operators.quantised.matrix import quantise

# How far the kernels may be from `models.rounded`, which leaves out only the roundings of sums and of fp16 activations.
TOLERANCES = {"fp16": 1e-5, "int8": 2e-3, "int4": 1e-3}


def as_ggml_rounds(weights, bits):
    """Q8_0 takes a block's largest weight as 127, and Q4_0 as -8."""
    blocks = weights.reshape(-1, 32)
    extreme = blocks.gather(1, blocks.abs().argmax(1, keepdim=True))
    scale, least, largest = (extreme.abs() / 127, -127, 127) if bits == 8 else (extreme / -8, -8, 7)
    return ((blocks / scale).round().clamp(least, largest) * scale.half()).reshape(weights.shape)


def follows_torch(module, *calls, weights, sizes=None, tolerance=None, **options):
    program = exported(module, *calls[0], sizes=sizes)
    model, reference = (make(program, weights=weights, **options) for make in (models.compile, models.rounded))
    for inputs in calls:
        assert distance(model(*inputs), reference(*inputs)) <= (tolerance or TOLERANCES[weights])
    return model


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("draw", [torch.randn, torch.rand, lambda *shape: randn(shape) ** 3])
def test_no_block_is_rounded_worse_than_ggml_rounds_it(bits, draw):
    weights = draw(64, 256)
    ours, ggmls = quantise(weights, bits).in_float(), as_ggml_rounds(weights, bits)
    our_errors, their_errors = ((each - weights).reshape(-1, 32).square().sum(1) for each in (ours, ggmls))
    assert (our_errors <= their_errors * 1.01).all() and our_errors.sum() <= their_errors.sum()


@pytest.mark.parametrize(("weights", "bits"), [("fp16", 16), ("int8", 8.5), ("int4", 4.5)])
def test_a_tied_matrix_is_stored_once_and_takes_so_many_bits(c908x, weights, bits):
    module = nn.Sequential(nn.Embedding(600, 64), nn.Linear(64, 600, bias=False))
    module[1].weight = module[0].weight
    every_kind_of_column = torch.tensor([[0, 127, 128, 255, 256, 511, 512, 555, 556, 599]])
    model = follows_torch(module, (every_kind_of_column,), weights=weights)
    assert 0 <= constant_bytes(model) - 600 * 64 * bits / 8 < 256
    assert c908x.launches[0].kernel == "embedding" and "vrem" not in c908x.launches[0].asm


@pytest.mark.parametrize("weights", TOLERANCES)
def test_one_build_takes_any_rows_of_a_ragged_layer_with_its_epilogue(device, weights):
    module = Function(lambda self, x, skip: F.silu(self.layer(x) + skip), layer=nn.Linear(45, 301))
    calls, length = [(randn(1, rows, 45), randn(1, rows, 301)) for rows in (7, 1, 4, 13)], tokens(13)
    tolerance = None if device.target.has("zvfh") or weights != "int8" else 1e-2  # Then activations are int8 too.
    follows_torch(module, *calls, weights=weights, sizes=({1: length}, {1: length}), tolerance=tolerance)
    assert set(kernels(device)) == ({"matmul"} if weights == "fp16" else {"round_activations", "blockwise_product"})


@pytest.mark.parametrize(("target", "weights"), [("c908x", "int4"), ("c908x", "int8"), ("rv64gcv", "int8")])
def test_narrow_sums_hold_the_largest_products(target, weights):
    layer, x = nn.Linear(64, 3, bias=False), torch.tensor([[1e30], [-1e30], [1e-25], [0], [5]]).expand(5, 64)
    layer.weight.copy_(torch.tensor([[1.0], [-1.0], [0.0]]))
    with tritonrv.device(target=target, runner="qemu"):
        torch.testing.assert_close(compiled(layer, x, weights=weights)(x), layer(x), rtol=5e-3, atol=0)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_a_nan_or_an_infinity_reaches_the_result_of_its_own_row(c908x, weights):
    x = randn(5, 64)
    x[1, 40], x[4, 3] = torch.nan, torch.inf
    result = compiled(nn.Linear(64, 8), x, weights=weights)(x)
    assert result[[0, 2, 3]].isfinite().all() and not result[[1, 4]].isfinite().any()


def test_layers_with_the_same_input_round_it_once_and_harts_share_them():
    module = Function(lambda self, x: self.gate(x) * self.up(x), gate=nn.Linear(64, 512), up=nn.Linear(64, 512))
    with tritonrv.device(target="c908x", runner="qemu", harts=2) as device:
        follows_torch(module.bfloat16(), (randn(2, 2, 64).bfloat16(),), weights="int4", tolerance=1e-2)
    assert kernels(device).count("round_activations") == 1
    assert max(device.launches[1].hart_instructions) < 0.55 * device.launches[1].instructions


def three_layers():
    return nn.Sequential(nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(2))), nn.Linear(64, 64, False))


@pytest.mark.parametrize(
    ("keep", "types"),
    [
        (["1"], ("int4", "int4", None)),
        ("0", (None, None, "int4")),
        ({"0": "int8", "0.1": "fp16"}, ("int8", "fp16", "int4")),
        ({"*.1": "int8"}, ("int4", "int8", "int4")),
    ],
)
def test_named_layers_keep_a_higher_precision(keep, types):
    module, x = three_layers(), randn(2, 64)
    wanted = x
    for layer, weights in zip((*module[0], module[1]), types, strict=True):
        wanted = models.rounded(exported(layer, x), weights=weights)(wanted)
    assert torch.equal(models.rounded(exported(module, x), weights="int4", keep=keep)(x), wanted)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": "int3"}, "can be fp16, int8, int4, but not 'int3'"),
        ({"weights": "int4", "keep": {"1": 8}}, "the type of `1`"),
        ({"weights": "int4", "keep": 1}, "`keep` must be names"),
        ({"weights": "int4", "keep": ["0.2"]}, "no such linear layer.*0.1"),
    ],
)
def test_a_wrong_precision_is_named(c908x, options, words):
    with pytest.raises(tritonrv.Error, match=words):
        compiled(three_layers(), randn(2, 64), **options)


@pytest.mark.parametrize(("weights", "value"), [("fp16", 1e5), ("int8", 1e8), ("int4", torch.nan)])
def test_a_weight_that_the_type_cannot_hold_is_refused(c908x, weights, value):
    module = three_layers()
    module[0][1].weight[3, 3] = value
    with pytest.raises(tritonrv.Error, match=r"(?s)(?=.*`0\.1`)(?=.*too large)"):
        compiled(module, randn(2, 64), weights=weights)


def test_a_token_beyond_the_table_is_a_fault(c908x):
    module = Function(lambda m, x: m.table(x), table=nn.Embedding(9, 32))
    model = compiled(module, torch.tensor([0]), weights="int4")
    with pytest.raises(tritonrv.KernelFault, match=r"support.py:\d+: assertion failed \(index out of bounds"):
        model(torch.tensor([9]))


def test_the_reference_has_state_of_its_own():
    module = Function(lambda self, x: self.total.add_(self.layer(x)) * 1, layer=nn.Linear(32, 4), total=torch.zeros(4))
    reference, x = models.rounded(exported(module, randn(32)), weights="int8"), randn(32)
    torch.testing.assert_close(reference(x) * 2, reference(x))
    assert not module.total.any()


# In modelled cycles for each multiply-add, with the rounding of the activations: for one row, and for 32.
@pytest.mark.parametrize(
    ("target", "weights", "limits"),
    [
        ("c908x", "int4", (0.078, 0.062)),
        ("c908x", "int8", (0.112, 0.070)),
        ("x60", "int4", (0.220, 0.170)),
        ("x60", "int8", (0.300, 0.190)),
    ],
)
def test_one_build_is_fast_for_one_token_and_for_many(target, weights, limits):
    with tritonrv.device(target=target, runner="qemu", profile=True) as device:
        model = compiled(nn.Linear(1536, 576, bias=False), randn(2, 1536), sizes=({0: tokens(32)},), weights=weights)
        for rows, limit in zip((1, 32), limits, strict=True):
            before = cycles(device)
            model(randn(rows, 1536))
            assert cycles(device) - before <= limit * rows * 1536 * 576
