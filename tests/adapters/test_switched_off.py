"""Installed but not switched on, or switched off again, tritonrv leaves Triton and torch as they were."""

import json
import os
import subprocess
import sys

from adapters.commands import write

SCRIPT = """
import json, os, sys, threading
import torch, torch._dynamo, torch._inductor.config, torch._inductor.runtime.benchmarking as benchmarking
import triton, triton.language as tl, triton.tools.tensor_descriptor

@triton.jit
def one(x):
    tl.store(x, 1.0)

def outcome(action):
    try:
        return repr(action())
    except Exception as error:
        return f"{type(error).__name__}: {error}"

OWNERS = [
    torch.cuda, torch.Tensor, torch.autograd, torch.autocast, benchmarking.Benchmarker, threading.Thread, tl,
    torch._C, torch.autograd.function.BackwardCFunction, triton.runtime.driver,
    triton.testing, triton.runtime.Autotuner, triton.JITFunction, triton.compiler.ASTSource,
]

def behaviour():
    return {
        "launch": outcome(lambda: one[(1,)](torch.zeros(1))),
        "cuda tensor": outcome(lambda: torch.zeros(1, device="cuda")),
        "cuda": [torch.cuda.is_available(), torch.zeros(1).is_cuda, outcome(torch.cuda.synchronize)],
        "names": ["Generator" in vars(torch), torch.__getattr__.__module__, sorted(vars(triton.runtime.driver))],
        "modes": len(torch.overrides._get_current_function_mode_stack()),
        "classes": [type(torch.accelerator) is type(torch.cuda) is type(sys), torch.Generator is torch._C.Generator],
        "backends": sorted(triton.backends.backends),
        "inductor": [torch._inductor.config.cpu_backend, torch.utils._triton.has_triton()],
        "vendor": os.environ.get("GEMS_VENDOR"),
        "finders": [type(finder).__module__ for finder in sys.meta_path if "tritonrv" in type(finder).__module__],
        "patches": [
            name for owner in OWNERS for name, value in vars(owner).items()
            if "tritonrv" in str(getattr(getattr(value, "fget", value), "__code__", ""))
        ],
    }

before, loaded = behaviour(), [name for name in sys.modules if name.startswith("tritonrv.adapters")]
import tritonrv
from tritonrv.adapters import redirect_gpu
with tritonrv.device() as device, redirect_gpu():
    x = torch.zeros(1, device="cuda")
    one[(1,)](x)
    assert torch.compile(lambda x: x.cuda() + 1, backend="tritonrv")(x).item() == 2
    during = {"cuda": torch.cuda.is_available(), "launches": len(device.launches)}
print(json.dumps([loaded, before, during, behaviour()]))
"""


def test_triton_and_torch_behave_as_before(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_DEFAULT_BACKEND"}
    done = subprocess.run([sys.executable, write(tmp_path, SCRIPT)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded, before, during, after = json.loads(done.stdout)
    assert loaded == before["patches"] == []
    assert before["backends"] == ["amd", "nvidia", "riscv"]
    assert before["cuda"][0] or "active driver" in before["launch"]
    assert during == {"cuda": True, "launches": 2}
    assert after == before
