"""A sample of the ops in scripts/compatibility, forward and backward."""

import importlib
import warnings

import pytest
import torch
from compatibility.cases import check

import tritonrv
from tritonrv.adapters import redirect_gpu
from tritonrv.plugin.tuning import autotune

SAMPLES = {
    "liger": ["rms_norm", "swiglu", "rope", "cross_entropy"],
    "gems": ["add", "where", "flip", "sum", "gelu", "_softmax", "mm"],
    "gemlite": ["gemv_int4", "gemm_splitk_int2", "nvfp4_v5"],
    "bitsandbytes": ["quantize_nf4", "adam_8bit", "Linear4bit"],
}


def run(library, device):
    cases = {case.name: case for case in importlib.import_module(f"compatibility.{library}").CASES}
    with warnings.catch_warnings(action="ignore"):
        return [len(check(cases[name], device)) for name in SAMPLES[library]]


def test_liger():
    with tritonrv.device() as device, redirect_gpu():
        assert run("liger", device) == [2, 2, 2, 2]


@pytest.mark.parametrize("library", ["gemlite", "bitsandbytes"])
def test_quantising_libraries(library, monkeypatch):
    if not importlib.util.find_spec(library):
        pytest.skip(f"it needs `pip install --no-deps {library}`")
    monkeypatch.setattr(autotune, "MAX_TRIALS", 2)
    with tritonrv.device() as device, redirect_gpu():
        assert all(run(library, device))


def test_flag_gems_runs_on_the_device_and_is_undone(monkeypatch):
    if not importlib.util.find_spec("flag_gems"):
        pytest.skip("its pins conflict with ours, so it needs `pip install --no-deps flag-gems==5.0.2`")
    monkeypatch.setattr(autotune, "MAX_TRIALS", 2)
    with tritonrv.device() as device:
        with redirect_gpu():
            assert all(run("gems", device))
            importlib.import_module("flag_gems").enable()
            device.launches.clear()
            torch.manual_seed(0)
            noise = torch.rand(1000, device="cuda")
            assert device.launches and 0.45 < noise.numpy().mean() < 0.55
        device.launches.clear()
        assert (torch.ones(3) + 1).tolist() == [2] * 3
        assert not device.launches
