"""Scripts that were written for a GPU."""

import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from adapters.commands import command, write

import tritonrv
from tritonrv.adapters import redirect_gpu

KERNEL = """
import triton, triton.language as tl

@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at, at < n), at < n)
"""


@triton.jit
def double(x, n, stride, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at * stride, 2 * tl.load(x + at * stride, at < n), at < n)


def double_in_place(x):
    double[(1,)](x, len(x), x.stride(0), BLOCK=64, num_warps=8)
    return x


@pytest.fixture
def gpu():
    with tritonrv.device(profile=True) as device, redirect_gpu():
        yield device


def test_run_redirects_a_script_and_says_so_once(tmp_path, capsys):
    script = """
import torch
assert torch.cuda.is_available()
x = torch.ones(100, device="cuda")
for _ in range(2):
    double[(2,)](x, 100, BLOCK=64, num_warps=2)
    torch.cuda.synchronize()
print(torch.cuda.get_device_name(0), x.sum().item())
"""
    assert command("run", write(tmp_path, KERNEL + script), "--json", tmp_path / "report.json") is None
    printed = capsys.readouterr()
    assert "RISC-V c908x VLEN 1024 400.0" in printed.out
    assert printed.err.count('redirecting "cuda"') == 1
    assert len(json.loads((tmp_path / "report.json").read_text())["launches"]) == 2


def test_torch_is_imported_only_by_the_script_and_is_then_redirected(tmp_path):
    script = """
import importlib.util, sys, numpy as np
double[(1,)](np.ones(4, np.float32), 4, BLOCK=4)
assert importlib.util.find_spec("torch") and "torch" not in sys.modules
import torch
print(torch.zeros(1).cuda().device)
"""
    line = [sys.executable, "-m", "tritonrv", "run", write(tmp_path, KERNEL + script)]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stdout.startswith("cuda:0\n")


def test_a_script_that_wants_no_gpu_gets_no_notice(capsys):
    with tritonrv.device(), redirect_gpu():
        assert double_in_place(torch.ones(3)).device.type == "cpu"
    assert "redirecting" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.cuda(),
        lambda x: x.to("cuda:0", non_blocking=True),
        lambda x: x.to(device=torch.device("cuda"), dtype=torch.float32),
        lambda x: x.pin_memory().to(0),
        lambda x: x.to(torch.empty(0, device="cuda")),
        lambda x: torch.as_tensor(x.numpy(), device="cuda"),
        lambda x: x.to(triton.runtime.driver.active.get_active_torch_device()),
    ],
)
def test_moving_to_the_gpu_copies(gpu, move):
    host = torch.ones(5)
    moved = double_in_place(move(host))
    assert moved.is_cuda and moved.device == torch.device("cuda:0") == (moved + 1).device
    assert (host.tolist(), moved.tolist()) == ([1] * 5, [2] * 5)


def test_what_is_on_the_gpu_is_copied_only_to_leave_it(gpu):
    x = torch.ones(5, device="cuda")
    before = x.cpu()
    double_in_place(x.cuda()[1:].to(x.device))
    assert (before.tolist(), x.tolist()) == ([1] * 5, [1, 2, 2, 2, 2])
    assert before.device.type == before.copy_(x).device.type == "cpu"
    assert before.cpu() is before


def test_views_share_their_storage(gpu):
    matrix = torch.arange(12.0, device="cuda").reshape(3, 4)
    expected = np.arange(12.0).reshape(3, 4)
    double_in_place(matrix.T[1])
    double_in_place(matrix.diagonal())
    expected[:, 1] *= 2
    expected[range(3), range(3)] *= 2
    assert matrix.tolist() == expected.tolist()


def test_modules_generators_and_default_devices(gpu):
    assert (
        torch.nn.Linear(2, 2).to("cuda").weight.device.type == torch.nn.Linear(2, 2).cuda().bias.device.type == "cuda"
    )
    generator = torch.Generator(device="cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator)
    assert torch.rand(3, device="cuda", generator=generator).device.type == "cuda"
    with torch.device("cuda"):
        assert torch.zeros(2).device.type == "cuda"
    with torch.autocast("cuda"):
        assert (torch.ones(2, 2).cuda() @ torch.ones(2, 2).cuda()).dtype == torch.float16


def test_backward_passes_and_threads_are_redirected_too(gpu):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda _, x: double_in_place(x.clone()))
        backward = staticmethod(lambda _, grad: double_in_place(torch.empty(3, device="cuda").copy_(grad)))

    x = torch.ones(3, device="cuda", requires_grad=True)
    Doubled.apply(x).sum().backward()
    assert x.grad.tolist() == [2] * 3
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: double_in_place(torch.ones(3, device="cuda")).tolist()).result() == [2] * 3


def test_timers_give_the_device_s_time_and_none_for_the_host(gpu):
    x = torch.ones(50, device="cuda")
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.stream(torch.cuda.Stream()), torch.cuda.device(0):
        start.record()
        double_in_place(x)
        end.record()
    modelled = gpu.launches[0].estimated_cycles / 1e6
    assert start.elapsed_time(end) == triton.testing.do_bench(lambda: double_in_place(x)) == modelled
    assert all(map(math.isnan, triton.testing.do_bench(lambda: x + x, quantiles=[0.5, 0.2, 0.8])))
