"""What the study's benchmarks share: their inputs, and their two C baselines."""

import numpy as np

from tritonrv import workbench


def baselines(name):
    return {
        # LLVM's scheduler would hoist the loads of an unrolled loop, and then spill. Kernels are compiled so too.
        "intrinsic C": workbench.Baseline(f"intrinsics/{name}.c", flags=["-mllvm", "-enable-misched=false"]),
        # Without leave to reorder sums, the vectoriser can't touch a reduction.
        "plain C": workbench.Baseline(f"plain/{name}.c", flags=["-ffast-math"]),
    }


def random(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(dtype)
