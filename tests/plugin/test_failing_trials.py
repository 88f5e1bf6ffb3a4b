"""An autotuning trial that faults loses, and the launch goes on."""

import numpy as np
import pytest
import triton
import triton.language as tl

import tritonrv
from tritonrv.plugin.tuning import autotune


@triton.jit
def increment(x, total, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, BLOCK)
    tl.store(x + i, tl.load(x + i) + 1)


def tuned(*blocks):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    return triton.autotune(configs, key=[], restore_value=["x"], reset_to_zero=["total"])(increment)


def launch(kernel, x):
    total = np.zeros(1, np.int32)
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, total)
    return total[0]


@pytest.mark.parametrize("blocks", [(64, 32), (32, 64), (4096, 32, 64)])
def test_a_trial_that_faults_is_passed_over_and_leaves_no_trace(c908x, blocks):
    x, kernel = np.arange(96, dtype=np.int32), tuned(*blocks)
    with pytest.warns(UserWarning, match=r"passing over the config .* of increment: .* outside `x`") as warned:
        assert launch(kernel, x) == 96
    assert x.tolist() == list(range(1, 97)) and kernel.best_config.kwargs == {"BLOCK": 32}
    assert len(warned) == len(blocks) - 1 and len(c908x.launches) == 1


def test_if_all_fault_the_launch_does_and_no_winner_is_kept(c908x):
    x, kernel = np.arange(96, dtype=np.int32), tuned(4096, 64)
    with pytest.raises(tritonrv.KernelFault, match=r"(?s)outside `x`.*All 2 configs of increment failed"):
        launch(kernel, x)
    assert x.tolist() == list(range(96))
    with pytest.warns(UserWarning, match="4096"):
        assert launch(kernel, np.zeros(128, np.int32)) == 128


def test_configs_that_were_left_out_are_tried_if_the_others_all_fault(c908x, monkeypatch):
    monkeypatch.setattr(autotune, "MAX_TRIALS", 2)
    with pytest.warns(UserWarning):
        assert launch(tuned(4096, 64, 32, 256), np.zeros(96, np.int32)) == 96


@triton.autotune([triton.Config({"FLAG": flag}) for flag in (0, 1)], key=[])
@triton.jit
def wait_for(flags, FLAG: tl.constexpr):
    while tl.load(flags + FLAG, volatile=True) == 0:
        pass


def test_a_trial_that_never_ends_is_passed_over():
    with tritonrv.device(timeout=1), pytest.warns(UserWarning, match="did not finish"):
        wait_for[(1,)](np.arange(2))
    assert wait_for.best_config.kwargs == {"FLAG": 1}
