"""`torch.compile(model, backend="tritonrv")`."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from adapters.commands import command, write

import tritonrv
from tritonrv.adapters import host_ops

LLAMA = Path(__file__).parents[2] / "examples" / "models" / "llama_block.py"


@triton.jit
def negate(x, y, N: tl.constexpr):
    tl.store(y + tl.arange(0, N), -tl.load(x + tl.arange(0, N)))


def test_a_llama_block_matches_torch_and_passes_on_plain_qemu_as_one_elf(tmp_path, capsys):
    assert (
        command("build", "--whole", LLAMA, "--target", "rv64gcv", "--vlen", 256, "--runner", "qemu", "-o", tmp_path)
        is None
    )
    printed = capsys.readouterr().out
    assert "operators left on the host: none" in printed and "largest difference from torch" in printed
    qemu = ["qemu-system-riscv64", "-M", "virt", "-cpu", "rv64,v=true,vlen=256", "-bios", "none", "-nographic"]
    line = [*qemu, "-kernel", tmp_path / "llama_block.elf"]
    console = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, check=True)
    assert console.stdout.endswith("PASS\n")
    assert console.stdout.count("triton_tem_") == 6  # four projections, and two products in the attention


def test_both_passes_of_training_run_on_the_device(c908x):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Linear(20, 7), torch.nn.Tanh()), torch.randn(5, 20)
    expected = torch.autograd.grad(model(x).sum(), list(model.parameters()))
    result = torch.compile(model, backend="tritonrv")(x)
    forward = len(c908x.launches)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), list(model.parameters())), expected)
    assert 0 < forward < len(c908x.launches)
    assert not host_ops(c908x)


def test_a_convolution_with_a_bias_runs_on_the_device(c908x):
    model, x = torch.nn.Conv1d(3, 5, 3, padding=1), torch.randn(1, 3, 10)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="tritonrv")(x), model(x))
    assert c908x.launches and not host_ops(c908x)


def test_torch_s_fused_encoder_layer_runs_on_the_device(c908x):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        result = torch.compile(layer, backend="tritonrv")(x, src_key_padding_mask=padding)
        torch.testing.assert_close(result, layer(x, src_key_padding_mask=padding))
    assert c908x.launches and not host_ops(c908x)


def test_a_model_may_hold_a_kernel_and_outlive_its_device():
    @torch.compile(backend="tritonrv", fullgraph=True)
    def model(x):
        y = torch.empty_like(x)
        negate[(1,)](x + 1, y, 8)
        return y

    assert model(torch.ones(8)).tolist() == [-2] * 8  # with no device open, on a default one
    with tritonrv.device(target="rv64gcv", vlen=128) as device:
        assert model(torch.zeros(8)).tolist() == [-1] * 8
    assert len(device.launches) == 2 and not host_ops(device)


def test_an_op_that_stays_on_the_host_is_reported_and_bars_a_whole_program(tmp_path, capsys):
    text = """\
        import torch
        def model(x):
            return torch.linalg.det(x * 2)
        print(round(torch.compile(model, backend="tritonrv")(torch.eye(3)).item()))
    """
    script = write(tmp_path, text)
    assert command("run", script, "--json", tmp_path / "report.json") is None
    printed = capsys.readouterr()
    assert printed.out.startswith("8\n") and "left on the host" in printed.out and "stays on the host" in printed.err
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["host_ops"] == [{"op": "aten._linalg_det.default", "source": f"{script}:3", "calls": 1}]
    assert f"aten._linalg_det.default at {script}:3" in command("build", "--whole", script, "-o", tmp_path)


def test_indices_of_maxima_follow_the_shape_and_not_the_strides(c908x):
    def indices(transposed, channels_last):
        return [
            F.adaptive_avg_pool1d(transposed[0, 0], 3).argmax(),
            F.adaptive_max_pool2d(transposed[0], 2, return_indices=True)[1],
            F.max_pool3d(transposed, 3, return_indices=True)[1],
            (channels_last * 2).argmin(),
        ]

    torch.manual_seed(0)
    inputs = torch.randn(1, 1, 3, 12, 12).mT, torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    torch.testing.assert_close(torch.compile(indices, backend="tritonrv", fullgraph=True)(*inputs), indices(*inputs))


def test_an_option_may_not_send_the_model_to_the_host(c908x):
    with pytest.raises(Exception, match="cpu_backend='cpp' would run the model on the host"):
        torch.compile(lambda x: x + 1, backend="tritonrv", options={"cpu_backend": "cpp"})(torch.ones(2))
