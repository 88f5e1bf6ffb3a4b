"""Setting gemlite and bitsandbytes up as they are imported, so that they choose their plain Triton kernels."""

import importlib
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from tritonrv.plugin.patching import after_import
from tritonrv.text import notify

# Each operator of bitsandbytes that has a Triton version, and that version's name.
_BITSANDBYTES_OPS = {
    "quantize_blockwise": "quantize_blockwise",
    "dequantize_blockwise": "dequantize_blockwise",
    "dequantize_blockwise.out": "dequantize_blockwise_inplace",
    "quantize_4bit": "quantize_4bit",
    "dequantize_4bit": "dequantize_4bit",
    "dequantize_4bit.out": "dequantize_4bit_inplace",
    "gemv_4bit": "gemv_4bit",
    "optimizer_update_32bit": "optimizer_update_32bit",
    "optimizer_update_8bit_blockwise": "optimizer_update_8bit_blockwise",
}


def configure_on_import(undo: ExitStack) -> None:
    after_import(undo, "gemlite", lambda gemlite: _avoid_ptx(undo, gemlite))
    after_import(undo, "bitsandbytes", lambda _: _choose_triton_back_end(undo))


def _avoid_ptx(undo: ExitStack, gemlite: Any) -> None:
    """gemlite packs fp4 with inline PTX if it finds NVIDIA's assembler, and Triton's wheel holds one."""
    if getattr(sys.modules.get("gemlite.core"), "GEMLITE_ENABLE_PTX_FP4_PACK", False):
        gemlite.set_ptx_fp4_pack(False)
        undo.callback(gemlite.set_ptx_fp4_pack, True)


def _choose_triton_back_end(undo: ExitStack) -> None:
    """bitsandbytes keeps its Triton kernels for Intel's GPUs. Our tensors would get its code for the host's CPU."""
    import torch

    try:
        triton_ops = importlib.import_module("bitsandbytes.backends.triton.ops")
    except ModuleNotFoundError:
        notify("this bitsandbytes has no Triton kernels, so it runs on this computer")
        return
    library = torch.library.Library("bitsandbytes", "IMPL")
    undo.callback(library._destroy)
    for op, name in _BITSANDBYTES_OPS.items():
        if hasattr(triton_ops, name):
            qualified, on_host = f"bitsandbytes::{op}", None
            if torch._C._dispatch_has_computed_kernel_for_dispatch_key(qualified, "CPU"):
                on_host = torch.library.get_kernel(qualified, "CPU")
            kernel = _by_device(getattr(triton_ops, name), on_host)
            with warnings.catch_warnings(action="ignore"):  # torch warns that a kernel is overridden
                library.impl(op, kernel, "CPU", with_keyset=True, allow_override=True)


def _by_device(in_triton: Callable[..., Any], on_host: Any) -> Callable[..., Any]:
    """Return a kernel that sends tensors on "cuda" to Triton, and others to the host's kernel if there is one."""
    from tritonrv.adapters.gpu.cuda_tensors import on_gpu

    def kernel(keys: Any, *args: Any, **keywords: Any) -> Any:
        if on_host is None or on_gpu(args):
            return in_triton(*args, **keywords)
        return on_host.call_boxed(keys, *args, **keywords)

    return kernel
