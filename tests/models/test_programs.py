"""State, run-time sizes, constants and outputs of a compiled model, called from Python."""

import pytest
import torch
import torch.nn.functional as F
from models.support import Function, agrees, batch_norm, compiled, exported, kernels, tokens
from torch import nn, randn

import tritonrv
from tritonrv import models


def remember(m, x, places):
    new = m.project(x).tanh()
    m.seen.index_copy_(0, places, new)
    return (new @ m.seen.T).softmax(-1) @ m.seen


def test_state_lasts_until_it_is_reset_and_survives_a_fault(device):
    module, length = Function(remember, project=nn.Linear(6, 10), seen=randn(16, 10)), tokens(8)
    calls = [(randn(len(places), 6), torch.tensor(places)) for places in ([0, 1, 2], [3], list(range(4, 12)))]
    first_state = module.seen.clone()
    model = agrees(module, *calls, sizes=({0: length}, {0: length}))
    model.reset()
    module.seen.copy_(first_state)
    with pytest.raises(tritonrv.KernelFault, match=r"in the layer .*index out of bounds"):
        model(randn(2, 6), torch.tensor([5, 16]))
    torch.testing.assert_close(model(*calls[0]), module(*calls[0]))


class TwoLookups(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.project = nn.Embedding(9, 8), nn.Linear(8, 4)

    def forward(self, x, y):
        first = self.project(self.table(x).relu())
        return first, self.project(self.table(y).relu())


def test_a_bad_index_is_reported_at_the_line_that_looks_it_up(c908x):
    model = compiled(TwoLookups(), torch.tensor([1, 8]), torch.tensor([1, 1, 8]))
    source = model.library("net").files["net.c"].decode()
    one_bad_index = [([1, 9], [1, 1, 8]), ([1, 8], [1, 1, 9])]
    for line, inputs in enumerate(one_bad_index, TwoLookups.forward.__code__.co_firstlineno + 1):
        message = f"test_programs.py:{line}: assertion failed"
        with pytest.raises(tritonrv.KernelFault, match=message):
            model(*map(torch.tensor, inputs))
        assert message in source


def test_buffers_that_take_each_others_old_values(device):
    def swap(m, x):
        old = m.first.clone()
        m.first.copy_(m.second + x)
        m.second.copy_(old)
        m.calls.add_(1)
        return old, m.first, m.calls * m.step

    module = Function(swap, first=randn(4), second=randn(4), calls=torch.tensor(0), step=torch.tensor(0.5))
    agrees(module, *[(randn(4),)] * 3)


def test_a_buffer_may_have_the_name_of_an_input(device):
    agrees(Function(lambda m, x: m.x.add_(x) * 2, x=randn(4)), (randn(4),), (randn(4),))


def test_an_input_may_be_updated(device):
    agrees(Function(lambda _, x, y: x.add_(y).relu_() * 2), (randn(4, 5), randn(5)))


def test_outputs_that_are_views_constants_and_numbers(device):
    def outputs(m, x):
        views = [x[1:], x.T, (x + 1)[:, 1:3]]
        return {"same": (x, x), "views": views, "fixed": (m.b, m.b + 1, 3), "size": x.shape[0] * 2}

    agrees(Function(outputs, b=randn(3)), (randn(4, 5),), (randn(9, 5),), sizes=({0: tokens(least=3)},))


def test_a_recurrent_layer_whose_last_step_is_part_of_a_cat(device):
    agrees(nn.GRU(4, 8, batch_first=True), (randn(2, 3, 4),), (randn(1, 3, 4),), sizes=({0: tokens()},))


def test_as_strided_sees_torchs_layout(device):
    agrees(Function(lambda m, x: m.conv(x).as_strided((3, 3), (7, 2)), conv=nn.Conv2d(2, 4, 2)), (randn(1, 2, 4, 4),))


def test_one_build_of_an_encoder_takes_any_length(device):
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)
    agrees(layer, *[(randn(2, count, 32),) for count in (5, 1, 16)], sizes=({1: tokens()},))


def test_a_size_starts_at_2_if_torch_has_relied_on_that(device):
    module = Function(lambda _, x: x[-2:].mean(0))
    model = agrees(module, (randn(5, 3),), (randn(2, 3),), sizes=({0: tokens()},))
    with pytest.raises(tritonrv.Error, match="compiled for 2 to 16"):
        model(randn(1, 3))


def test_a_file_keeps_the_rules_about_its_sizes(device, tmp_path):
    module = Function(lambda _, x: x * 2 if x.shape[0] % 2 == 0 else x * 3)
    program = exported(module, randn(4), sizes=({0: torch.export.Dim.DYNAMIC(min=2, max=16)},))
    torch.export.save(program, tmp_path / "even.pt2")
    model = models.compile(tmp_path / "even.pt2")
    assert model(torch.ones(6)).tolist() == [2] * 6
    with pytest.raises(tritonrv.Error, match="% 2"):
        model(torch.ones(5))


def test_a_file_may_have_only_a_derived_size(device, tmp_path):
    program = exported(Function(lambda _, x: x.view(-1, 2).sum(1)), randn(8), sizes=({0: 2 * tokens(8, 2)},))
    torch.export.save(program, tmp_path / "pairs.pt2")
    assert models.compile(tmp_path / "pairs.pt2")(torch.ones(6)).tolist() == [2] * 3


def test_sizes_that_derive_from_one_in_different_ways(device):
    half = tokens(8, 2)
    module = Function(lambda _, x, y: x.view(-1, 2).sum(1) + y[1:])
    agrees(module, (randn(8), randn(5)), (randn(16), randn(9)), sizes=({0: 2 * half}, {0: half + 1}))


def test_arithmetic_on_sizes_does_not_wrap(device):
    calls = [(torch.ones(length, dtype=torch.int64),) for length in (3, 2000)]
    agrees(Function(lambda _, x: x + x.shape[0] ** 3), *calls, sizes=({0: tokens(2000)},))


def test_an_int_input_may_be_zero(device):
    def look_up(m, x, place):
        torch._check(place >= 0)
        torch._check(place <= 7)
        return m.table[place] + x

    calls = [(randn(3), place) for place in (3, 0, 7)]
    agrees(Function(look_up, table=randn(8, 3)), *calls, sizes=(None, torch.export.Dim.DYNAMIC))


def test_a_long_running_sum_of_varying_length(device):
    calls = [(torch.randint(9, (length,)).float(),) for length in (70000, 2)]
    agrees(Function(lambda _, x: x.cumsum(0)), *calls, sizes=({0: tokens(70000)},))


def test_the_callers_autocast_does_not_reach_the_model(device):
    module, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Flatten(), nn.Linear(12, 2)), randn(1, 2, 4, 4)
    program = exported(module, x)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        model = models.compile(program)
    torch.testing.assert_close(model(x), module(x))


@pytest.fixture(scope="module")
def pairs():
    half = tokens(8, 2)
    program = exported(
        Function(lambda _, x, y: x.reshape(-1, 2).sum(1) + y.sum()),
        randn(8),
        randn(8, 3),
        sizes=({0: 2 * half}, {0: 2 * half}),
    )
    with tritonrv.device(target="c908x"):
        yield models.compile(program)


@pytest.mark.parametrize(("arguments", "words"), [
    ((randn(18), randn(18, 3)), "axis 0 of `x` is 18, but the model was compiled for 4 to 16"),
    ((randn(7), randn(7, 3)), "needs x_size0 % 2 == 0, but x_size0 is 7"),
    ((randn(6), randn(8, 3)), r"`y` must have the shape \(6, 3\), not \(8, 3\)"),
    ((randn(6), randn(6)), r"`y` must have the shape \(x_size0, 3\)"),
    ((randn(6).double(), randn(6, 3)), "`x` must be of torch.float32"),
    ((randn(6).numpy(), randn(6, 3)), "`x` must be a tensor"),
    ((randn(6),), "the model takes x, y"),
])  # fmt: skip
def test_a_wrong_argument_is_named(pairs, arguments, words):
    with pytest.raises(tritonrv.Error, match=words):
        pairs(*arguments)


def test_another_target_is_refused(pairs):
    assert pairs(torch.ones(6), torch.ones(6, 3)).tolist() == [20] * 3
    with tritonrv.device(target="x60"), pytest.raises(tritonrv.Error, match="was compiled for c908x"):
        pairs(torch.ones(6), torch.ones(6, 3))


class Determinant(nn.Module):
    def forward(self, x):
        return torch.linalg.det(x)


class Positive(nn.Module):
    def forward(self, x):
        return x[x > 0]


@pytest.mark.parametrize(("layer", "words"), [
    (Determinant(), "there is no kernel for aten._linalg_det"), (Positive(), ".* depends on a tensor's values"),
])  # fmt: skip
def test_what_would_need_the_host_is_refused_at_its_line(c908x, layer, words):
    line = layer.forward.__code__.co_firstlineno + 1
    with pytest.raises(tritonrv.Error, match=f"test_programs.py:{line}: {words}.*, in the layer `1`"):
        compiled(nn.Sequential(nn.Tanh(), layer), randn(3, 3))


@pytest.mark.parametrize("training", [False, True])
def test_a_batch_norm_that_is_still_training_gets_a_warning(c908x, capsys, training):
    models.compile(torch.export.export(nn.Sequential(nn.BatchNorm1d(3)).train(training), (randn(4, 3),)))
    assert ("the batch norm `0` is training" in capsys.readouterr().err) == training


def test_a_size_needs_a_bound(c908x):
    with pytest.raises(tritonrv.Error, match="axis 0 of `input` has no upper bound"):
        compiled(nn.ReLU(), randn(3), sizes=({0: torch.export.Dim("any")},))


def test_batch_norm_padding_a_residual_and_the_activation_cost_no_launch(profiled):
    def block(m, x):
        inner = m.depthwise(F.pad(F.relu(m.norm(m.first(x))), (0, 2, 2, 0)))
        return F.relu(m.last(inner) * m.gain.exp()[:, None, None] + x)

    layers = {"first": nn.Conv2d(4, 8, 1), "depthwise": nn.Conv2d(8, 8, 3, groups=8), "last": nn.Conv2d(8, 4, 1)}
    agrees(Function(block, norm=batch_norm(8), gain=randn(4), **layers), (randn(1, 4, 5, 6),))
    assert [(each.layer, each.kernel) for each in profiled.launches] == [
        ("first", "matmul"), ("depthwise", "depthwise"), ("last", "matmul"),
    ]  # fmt: skip


def test_a_shared_layer_gets_each_scale_once(device):
    agrees(Function(lambda m, x: (m.linear(x), m.linear(x + 1) * 3), linear=nn.Linear(4, 5)), (randn(2, 4),))


def test_a_tied_weight_is_stored_once(c908x, tmp_path):
    embedding, head = nn.Embedding(500, 64), nn.Linear(64, 500, bias=False)
    head.weight = embedding.weight
    agrees(nn.Sequential(embedding, head), (torch.tensor([3, 499]),), tolerance=1e-4).save(tmp_path, name="tied")
    assert 1 < (tmp_path / "libtied.a").stat().st_size / head.weight.nbytes < 1.5


def test_layers_that_are_alike_are_compiled_once_and_own_their_weights(profiled):
    module, x = nn.Sequential(*(nn.Linear(8, 8) for _ in range(4))), randn(3, 8)
    model, wanted = compiled(module, x), module(x)
    module[0].bias.add_(1)
    torch.testing.assert_close(model(x), wanted)
    assert kernels(profiled) == ["matmul"] * 4 and len({launch.binary for launch in profiled.launches}) == 1
    assert [launch.layer for launch in profiled.launches] == ["0", "1", "2", "3"]


def test_the_caches_stay_warm_from_one_layer_to_the_next():
    module, x = nn.Sequential(nn.Linear(16, 128), nn.Linear(128, 16)), randn(200, 16)
    with tritonrv.device(target="c908x", caches=True) as device:
        agrees(module, (x,), (x,))
    first, second, first_again, _ = (launch.l2_fill_bytes for launch in device.launches)
    between_layers = 200 * 128 * 4
    assert first > between_layers > 3 * second and first_again == first
