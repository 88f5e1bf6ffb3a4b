"""Our own operators agree with torch's, at ragged sizes and in every form that a layer can take."""

import pytest
import torch
import torch.nn.functional as F
from models.support import Function, agrees, batch_norm, compiled, kernels, tokens
from torch import nn, randn

from tritonrv.adapters import host_ops

CONVOLUTIONS = {
    "3 x 3, by lines": (lambda: nn.Conv2d(5, 20, 3, padding=1), (2, 5, 3, 29)),
    "strided and dilated": (lambda: nn.Conv2d(6, 7, (3, 2), (2, 1), (2, 0), (1, 3), bias=False), (2, 6, 9, 8)),
    "more than one panel": (lambda: nn.Conv2d(4, 140, 2), (1, 4, 3, 4)),
    "grouped": (lambda: nn.Conv2d(6, 42, 3, padding=2, groups=2), (1, 6, 4, 5)),
    "pointwise": (lambda: nn.Conv2d(9, 21, 1), (2, 9, 5, 3)),
    "depthwise": (lambda: nn.Conv2d(37, 37, 3, padding=1, groups=37), (2, 37, 5, 9)),
    "depthwise, strided": (lambda: nn.Conv2d(9, 9, 3, 2, (0, 1), groups=9, bias=False), (1, 9, 8, 11)),
    "depthwise, 5 x 5": (lambda: nn.Conv2d(9, 9, 5, padding=2, groups=9), (1, 9, 3, 7)),
    "depthwise, dilated": (lambda: nn.Conv1d(9, 9, 3, padding=4, dilation=4, groups=9), (2, 9, 19)),
    "a channel multiplier": (lambda: nn.Conv2d(3, 6, 3, groups=3), (1, 3, 5, 5)),
    "one axis": (lambda: nn.Conv1d(1, 8, 10, 5, 3), (1, 1, 103)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, (3, 4), 2, 1, 1, groups=2), (2, 4, 3, 5)),
    "transposed and dilated": (lambda: nn.ConvTranspose1d(4, 3, 3, 3, 0, 2, dilation=2), (1, 4, 7)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution(device, name):
    make, shape = CONVOLUTIONS[name]
    layer, x = make(), randn(shape)
    scale = randn(layer.out_channels, *[1] * (x.dim() - 2))
    agrees(Function(lambda m, x: F.relu6(m.layer(x) * m.scale + 1), layer=layer, scale=scale), (x,))


@pytest.mark.parametrize("name", ["strided and dilated", "depthwise", "transposed"])
def test_torch_compile_takes_the_same_kernels(c908x, name):
    make, shape = CONVOLUTIONS[name]
    layer, x = make(), randn(shape)
    got = torch.compile(lambda x: layer(x).view(len(x), -1), backend="tritonrv", fullgraph=True)(x)
    torch.testing.assert_close(got, layer(x).flatten(1))
    assert {"convolution", "depthwise"} & set(kernels(c908x)) and not host_ops(c908x)


def test_images_of_any_size(device):
    layers = [
        nn.Conv2d(3, 8, 3, 2, 1),
        batch_norm(8),
        nn.SiLU(),
        nn.Conv2d(8, 8, 3, 1, 1, groups=8),
        nn.Conv2d(8, 4, 1),
    ]
    sizes = ({0: tokens(3, name="images"), 2: tokens(40, 8, "height"), 3: tokens(70, 8, "width")},)
    agrees(nn.Sequential(*layers), (randn(2, 3, 12, 16),), (randn(1, 3, 9, 70),), (randn(3, 3, 33, 8),), sizes=sizes)


def test_every_activation_is_fused_and_keeps_nan_and_infinity(profiled):
    activations = [
        F.relu, F.relu6, F.silu, F.gelu, F.hardswish, F.hardsigmoid, torch.sigmoid, F.leaky_relu, F.hardtanh,
        lambda x: F.gelu(x, approximate="tanh"), lambda x: x.clamp(min=-0.5), lambda x: x.clamp(max=0.5),
    ]  # fmt: skip
    layers = nn.ModuleList(nn.Linear(1, 3) for _ in activations)
    module = Function(
        lambda m, x: [each(layer(x)) for each, layer in zip(activations, m.layers, strict=True)], layers=layers
    )
    model = agrees(module, (torch.cat([4 * randn(20, 1), torch.tensor([[torch.nan], [-torch.nan]])]),))
    assert set(kernels(profiled)) == {"matmul"}
    infinite = torch.full((22, 1), torch.inf)
    torch.testing.assert_close(model(infinite)[:2], module(infinite)[:2])


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float16, 1e-2), (torch.bfloat16, 5e-2), (torch.float64, 1e-12)]
)
def test_other_floats(device, dtype, tolerance):
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.Flatten(), nn.Linear(32, 10)]
    agrees(nn.Sequential(*layers).to(dtype), (randn(2, 3, 6, 6).to(dtype),), tolerance=tolerance)


@pytest.mark.parametrize(("size", "weight", "scale"), [(1000, 0.02, 1e-6), (0.01, 10, 1e4)])
def test_a_scale_that_would_take_fp16_weights_out_of_range(device, size, weight, scale):
    module = Function(lambda m, x: (x @ m.weight) * scale, weight=(weight * (1 + torch.rand(8, 3))).half())
    x = (size * torch.rand(2, 8)).half()
    torch.testing.assert_close(compiled(module, x)(x), module(x), atol=0, rtol=4e-3)


@pytest.mark.parametrize(("depth", "columns"), [(0, 4), (3, 0)])
def test_an_empty_product(device, depth, columns):
    agrees(Function(lambda _, x, y: x @ y), (randn(2, depth), randn(depth, columns)))


def test_products_of_activations_and_of_transposed_inputs(device):
    def products(m, x, y):
        return (
            x @ y.mT,
            m.linear(x.transpose(0, 1)),
            torch.baddbmm(x[..., :1], x, y.mT, beta=2),
            m.linear.weight @ y[0, 0],
        )

    agrees(Function(products, linear=nn.Linear(7, 150)), (randn(2, 5, 7), randn(2, 9, 7)))


def test_causal_attention_with_shared_keys(device):
    def attend(_, x, y):
        return F.scaled_dot_product_attention(x, y, y[..., :5], is_causal=True, scale=0.3, enable_gqa=True)

    length = tokens(80)
    calls = [(randn(2, 4, count, 8), randn(2, 2, count, 8)) for count in (70, 1)]
    agrees(Function(attend), *calls, sizes=({2: length}, {2: length}))


@pytest.mark.parametrize("is_boolean", [True, False])
def test_attention_with_a_mask_that_hides_everything_from_one_query(device, is_boolean):
    visible = torch.rand(5, 70) > 0.5
    visible[1], visible[2, :66] = False, False
    mask = visible if is_boolean else torch.where(visible, randn(5, 70), -torch.inf)
    module = Function(lambda m, x, y: F.scaled_dot_product_attention(x, m.keys, m.keys, y), keys=randn(3, 70, 6))
    agrees(module, (randn(3, 5, 6), mask))


def test_a_boolean_mask_in_attention_that_is_left_to_inductor(device):
    module = Function(lambda _, x, y: F.scaled_dot_product_attention(x, x, x, y))
    agrees(module, (randn(1, 2, 5, 4).double(), torch.ones(5, 5).tril().bool()))


def with_ties_and_specials(*shape):
    x = (3 * randn(shape)).round()
    x.view(-1)[[1, 4, 6, 7, 9]] = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, -torch.nan])
    return x


def test_sort_is_stable_along_any_axis(device):
    def sorts(_, x):
        return (
            x.sort(stable=True),
            x.sort(dim=0, descending=True, stable=True),
            x.nan_to_num(0, 9, -9).long().argsort(stable=True),
        )

    calls = [(with_ties_and_specials(rows, 37),) for rows in (5, 1)]
    agrees(Function(sorts), *calls, sizes=({0: tokens()},))


def test_sort_of_unsigned_numbers(device):
    x = torch.tensor([1, 2**31 + 5, 7, 2**32 - 1], dtype=torch.uint32)
    assert compiled(Function(lambda _, x: x.argsort()), x)(x).tolist() == [0, 2, 1, 3]


@pytest.mark.parametrize(("length", "k"), [(20, 20), (9000, 5), (300, 200)])
def test_topk_is_the_start_of_a_stable_sort(profiled, length, k):
    x = with_ties_and_specials(2, length)
    model = torch.compile(lambda x: (x.topk(k), x.topk(k, largest=False)), backend="tritonrv", fullgraph=True)
    wanted = [[each[:, :k] for each in x.sort(descending=largest, stable=True)] for largest in (True, False)]
    torch.testing.assert_close([list(each) for each in model(x)], wanted, equal_nan=True)
    assert not host_ops(profiled)


def test_pools_that_inductor_has_no_kernel_for(device):
    def pools(_, x):
        return F.avg_pool2d(x, 7, 1, 2), F.adaptive_avg_pool2d(x, (2, 3)), F.avg_pool2d(x, 1280, ceil_mode=True)

    agrees(Function(pools), (randn(1, 3, 14, 17),))
