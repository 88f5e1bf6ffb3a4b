"""A user's program that calls the Python interface, and checks what comes back."""

import json

import kernels
import numpy as np

import tritonrv
from tritonrv import workbench
from tritonrv.adapters import host_ops, redirect_gpu

with tritonrv.device(target="rv64gcv", vlen=256, profile=True, check=True, timeout=60) as device, redirect_gpu():
    kernels.main()
    try:
        kernels.sample[(1,)](np.zeros(32, np.float32), np.zeros(32, np.float32), 1 << 20, COUNT=32)
    except tritonrv.KernelFault:
        pass
    else:
        raise AssertionError("a load outside its array must fault")

first, second = device.launches
assert (first.kernel, first.grid, first.cycles) == ("halve", (75, 1, 1), None)
assert first.instructions == sum(first.hart_instructions) > 0
assert first.estimated_cycles > 0 and first.code_bytes > 0 and first.stack_bytes >= 0 and first.scratch_bytes >= 0
assert any(mnemonic.startswith("vfmul") and vtype.startswith("e32") for mnemonic, vtype in first.mix)
assert sum(each.count for each in first.executed) == sum(first.mix.values())
assert "vfmul" in first.asm and "define" in first.llvm_ir and first.features.startswith("rv64gc")
assert {"compiler", "linker", "runner"} <= set(first.tools)
assert any(each.kind == "strided" and each.reason and each.loc.file.endswith("kernels.py") for each in second.remarks)
assert json.loads(json.dumps(second.report()))["kernel"] == "sample"
assert not host_ops(device)

report = workbench.bench("kernels.py", vlens=[256], only=["halves"], shapes=[(64,)], target="rv64gcv")
assert [(each["side"], each["error"]) for each in report.as_json()["results"]] == [("Triton", None), ("plain C", None)]

tuning = workbench.tune("kernels.py", {"BLOCK": [256]}, kernel="halve", save=False, target="rv64gcv")
assert tuning.as_json()["searches"][0]["winner"] in ({"BLOCK": 8}, {"BLOCK": 256})
