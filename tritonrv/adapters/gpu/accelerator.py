"""A stand-in for `torch.accelerator`, which asks for the GPU without naming its maker."""

from typing import Any

import torch

from tritonrv.adapters.gpu import cuda


def _current_accelerator(check_available: bool = False) -> Any:
    return torch.device("cuda")


_AS_IN_CUDA = (
    "is_available", "device_count", "synchronize", "current_stream", "set_stream", "empty_cache", "memory_allocated",
    "max_memory_allocated", "memory_reserved", "max_memory_reserved", "reset_peak_memory_stats",
)  # fmt: skip

STAND_INS: dict[str, object] = {name: getattr(cuda, name) for name in _AS_IN_CUDA} | {
    "current_accelerator": _current_accelerator,
    "current_device_index": cuda.current_device,
    "set_device_index": cuda.set_device,
    "device_index": cuda.device,
    "get_memory_info": cuda.mem_get_info,
}
