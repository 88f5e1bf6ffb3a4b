"""Setting FlagGems up as it is imported.

It keeps a record for each vendor of accelerators. We take NVIDIA's, whose kernels are the library's general ones, and
point it at CPU tensors. Under NVIDIA's dispatch key, torch would never call FlagGems, and would silently run its own
ops.
"""

import os
from contextlib import ExitStack
from typing import Any

from tritonrv.plugin.patching import after_import, replace


def configure_on_import(undo: ExitStack) -> None:
    after_import(undo, "flag_gems.runtime.backend", lambda backend: _choose_vendor(undo, backend))
    after_import(undo, "flag_gems.ops.where", lambda module: _admit_cpu_tensors(undo, module))
    after_import(undo, "flag_gems", lambda library: undo.callback(_disable, library))


def _choose_vendor(undo: ExitStack, backend: Any) -> None:
    from tritonrv.adapters.gpu import cuda

    if (before := os.environ.get("GEMS_VENDOR")) is None:
        undo.callback(os.environ.pop, "GEMS_VENDOR", None)
    else:
        undo.callback(os.environ.update, GEMS_VENDOR=before)
    os.environ["GEMS_VENDOR"] = "nvidia"
    vendor = backend.get_vendor_info("nvidia")
    for name, value in {"device_name": "cpu", "dispatch_key": "CPU", "triton_extra_name": "cuda"}.items():
        replace(undo, vendor, name, value)
    replace(undo, backend, "torch_device_object", cuda)


def _admit_cpu_tensors(undo: ExitStack, module: Any) -> None:
    """Replace the Python wrapper of `where`, which stops if all its tensors are on the CPU. Its kernel stays."""
    import torch

    def where_self_out(condition: Any, first: Any, second: Any, out: Any = None) -> Any:
        dtype = torch.result_type(first, second)
        operands = condition, *(torch.as_tensor(value, dtype=dtype) for value in (first, second))
        if out is None:
            out = torch.empty(torch.broadcast_shapes(*(operand.shape for operand in operands)), dtype=dtype)
        return module.where_inner(*operands, out0=out)

    replace(undo, module, "where_self_out", where_self_out)


def _disable(library: Any) -> None:
    """Undo `flag_gems.enable()`, which has no opposite and would leave torch's CPU ops launching kernels."""
    registry = library.aten_lib
    registry._destroy()
    registry.__init__("aten", "IMPL")
