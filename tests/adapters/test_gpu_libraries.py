"""What an installed library that was written for a GPU sees."""

import sysconfig

import pytest
import torch
import triton
import triton.language as tl

import tritonrv
from tritonrv.adapters import redirect_gpu

LIBRARY = """
import torch, triton

def doubled(x):
    assert (x.device.type, x.device.index, x.get_device(), x.is_cpu) == ("cuda", 0, 0, False)
    out = torch.empty(x.shape, device=x.device)
    assert out.device == x.device == triton.runtime.driver.active.get_active_torch_device()
    with getattr(torch, torch.accelerator.current_accelerator().type).device(x.device):
        double[(1,)](x.contiguous(), out)
    return out

@torch.library.custom_op("installed::anywhere", mutates_args=())
def anywhere(x: torch.Tensor) -> torch.Tensor:
    return doubled(x)

@torch.library.custom_op("installed::cuda_only", mutates_args=(), device_types="cuda")
def cuda_only(x: torch.Tensor) -> torch.Tensor:
    return anywhere(x)

cuda_only.register_autograd(lambda _, gradient: doubled(gradient))

def by_name(x):
    return torch.ops.installed.cuda_only(x)

class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: doubled(x))

def device_of(x):
    return x.device
"""


@triton.jit
def double(x: torch.Tensor, out: torch.Tensor):
    at = tl.arange(0, 4)
    tl.store(out + at, 2 * tl.load(x + at))


@pytest.fixture(scope="module")
def library():
    """It is imported before the redirection starts, from where pip would have put it."""
    scope = {"__name__": __name__, "double": double}
    exec(compile(LIBRARY, f"{sysconfig.get_path('purelib')}/installed.py", "exec"), scope)
    return scope | {"function": scope["Doubled"].apply}


@pytest.fixture
def gpu():
    with tritonrv.device() as device, redirect_gpu():
        yield device


@pytest.mark.parametrize("entry", ["doubled", "anywhere", "cuda_only", "by_name", "function"])
def test_a_library_sees_the_gpu_however_it_is_called(gpu, library, entry):
    result = library[entry](torch.arange(4.0, device="cuda"))
    assert result.tolist() == [0, 2, 4, 6] and result.device.type == "cuda" and len(gpu.launches) == 1


@pytest.mark.parametrize("entry", ["cuda_only", "function"])
def test_gradients_are_on_the_gpu(gpu, library, entry):
    x = torch.arange(4.0, device="cuda", requires_grad=True)
    (3 * library[entry](x)).sum().backward()
    assert x.grad.tolist() == [6] * 4 and len(gpu.launches) == 2


def test_an_operator_is_for_cuda_alone_again_afterwards(library):
    with tritonrv.device(), redirect_gpu():
        library["cuda_only"](torch.ones(4).cuda())
    with pytest.raises(NotImplementedError):
        library["cuda_only"](torch.ones(4))


def test_host_tensors_and_subclasses(gpu, library):
    class Packed(torch.nn.Parameter):
        pass

    assert library["device_of"](torch.ones(4)) == torch.device("cpu")
    assert library["device_of"](Packed(torch.ones(4).cuda())) == torch.device("cuda:0")


def test_a_kernel_may_name_torch(gpu):
    @triton.jit
    def store_pi(x: torch.Tensor, n: "torch.Tensor | int"):
        tl.store(x, torch.pi * n)

    store_pi[(1,)](x := torch.zeros(1, device="cuda"), 2)
    assert x.item() == pytest.approx(2 * torch.pi)


def test_what_only_a_cuda_build_of_torch_has(gpu):
    assert torch._C._cuda_getCurrentRawStream(torch.accelerator.current_device_index()) == 0
    x, total = torch.full((2, 2), 255, dtype=torch.bfloat16, device="cuda"), torch.ones(2, 2, device="cuda")
    torch.addmm(total, x, x, out_dtype=torch.float32, out=total)
    assert total.tolist() == [[1 + 2 * 255**2] * 2] * 2


def test_a_script_for_triton_cpu(gpu):
    driver = triton.runtime.driver
    driver.set_active_to_cpu()
    x = torch.ones(4, device=driver.active.get_active_torch_device())
    double[(1,)](x, x)
    assert x.device.type == "cpu" and x.tolist() == [2] * 4 and len(gpu.launches) == 1
    assert not driver.get_active_gpus()


def test_a_compiled_function_sees_the_gpu(gpu):
    def shifted(x):
        assert x.is_cuda and (x + 1).device.type == "cuda"
        with torch.autocast(x.device.type, enabled=False), torch.cuda.device(x.device):
            return x.to(x.device) + torch.arange(4, device=x.device) + (10, 20)[x.device.index]

    result = torch.compile(shifted, backend="tritonrv", fullgraph=True)(torch.ones(4, device="cuda"))
    assert result.tolist() == [11, 12, 13, 14] and result.device.type == "cuda" and gpu.launches


def test_torch_s_own_use_of_deprecated_names_stays_quiet(gpu, recwarn):
    assert torch.overrides.get_ignored_functions.__wrapped__()
    assert not [warning for warning in recwarn if "tritonrv" in warning.filename]
