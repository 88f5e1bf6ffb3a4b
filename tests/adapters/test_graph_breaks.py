"""What `torch.compile` leaves to torch without telling the back end is reported all the same."""

import json
from collections import Counter

import pytest
import torch
from adapters.commands import command, write

from tritonrv.adapters import host_ops


def left_on_host(device):
    return Counter(op.name for op in host_ops(device).elements())


@torch.compiler.disable
def untraced(x):
    return x.cos().view(-1)


@pytest.mark.filterwarnings("ignore")  # torch has deprecated its quantisation
def test_a_dynamically_quantised_model_is_reported(tmp_path, capsys):
    text = """\
        import torch
        model = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(8, 4)))
        compiled, x = torch.compile(model, backend="tritonrv"), torch.randn(2, 8)
        for _ in range(3):
            assert torch.equal(compiled(x), model(x))
    """
    script = write(tmp_path, text)
    assert command("run", script, "--json", tmp_path / "report.json") is None
    assert capsys.readouterr().err.count(f"quantized.linear_dynamic.default at {script}:5 stays on the host") == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["host_ops"] == [{"op": "quantized.linear_dynamic.default", "source": f"{script}:5", "calls": 3}]


def test_only_the_work_between_two_graphs_is_reported(c908x):
    def model(x):
        y = untraced(x + 1)
        return y * 2 if y[0] else y

    x = torch.randn(2, 4)
    torch.testing.assert_close(torch.compile(model, backend="tritonrv")(x), model(x))
    assert len(c908x.launches) == 2
    assert [str(op) for op in host_ops(c908x)] == [
        f"aten.cos.default at {__file__}:{untraced.__wrapped__.__code__.co_firstlineno + 2}"
    ]


def test_a_model_that_dynamo_has_given_up_recompiling_is_reported(c908x):
    compiled = torch.compile(lambda x: x + 1, backend="tritonrv")
    with torch._dynamo.config.patch(recompile_limit=1):
        for dtype in (torch.float32, torch.int32):
            assert compiled(torch.ones(2, dtype=dtype)).tolist() == [2, 2]
    assert len(c908x.launches) == 1 and left_on_host(c908x) == {"aten.add.Tensor": 1}


def test_an_op_is_counted_once_when_compiled_models_nest(c908x):
    inner = torch.compile(untraced.__wrapped__, backend="tritonrv")
    breaking = torch.compile(lambda x: untraced(x), backend="tritonrv")

    @torch.compile(backend="tritonrv")
    def outer(x):
        return torch.compiler.disable(lambda x: breaking(x))(inner(x))

    torch.testing.assert_close(outer(torch.zeros(3)), torch.ones(3).cos())
    assert len(c908x.launches) == 1 and left_on_host(c908x) == {"aten.cos.default": 1}


def test_a_backward_pass_inside_a_compiled_function_runs_on_the_device(c908x):
    @torch.compile(backend="tritonrv")
    def step(x, gradient):
        x.sin().backward(gradient)

    x = torch.zeros(4, requires_grad=True)
    step(x, torch.ones(4))
    assert x.grad.tolist() == [1] * 4
    assert len(c908x.launches) == 2 and not host_ops(c908x)


def test_another_back_end_is_not_watched(c908x):
    torch.compile(lambda x: untraced(x), backend="tritonrv")
    torch.compile(lambda x: untraced(x), backend="eager")(torch.ones(2))
    assert not host_ops(c908x)
