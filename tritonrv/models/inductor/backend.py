"""Inductor's settings, and how we become the back end that it writes for.

Inductor already writes Triton for CPU tensors, given a Triton back end called "cpu". We are that back end only while
one of our own graphs is compiled or run, so other models in the process compile as before.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import triton
from torch._inductor import config, ir
from torch._inductor.runtime import benchmarking
from torch.utils._triton import has_triton, triton_backend, triton_hash_with_backend

from tritonrv import forks
from tritonrv.models.inductor import choices
from tritonrv.plugin.activation import activate
from tritonrv.plugin.compiler import RiscvBackend
from tritonrv.plugin.driver import RiscvDriver
from tritonrv.plugin.patching import replace
from tritonrv.plugin.tuning.autotune import do_bench
from tritonrv.runtime.device import Device

CONFIG = {
    "cpu_backend": "triton",
    "max_autotune_gemm": True,  # without it, matmuls and convolutions are left to torch
    "max_autotune_gemm_backends": "ATEN,TRITON",
    "max_autotune_conv_backends": "ATEN,TRITON",
    "benchmark_epilogue_fusion": False,
    "pattern_matcher": False,  # its patterns lead to the host's fused attention and oneDNN
    "layout_optimization": False,
    "comprehensive_padding": False,
    "triton.autotune_pointwise": False,
    "compile_threads": 1,  # a worker process would have no device
    # The keys of these caches don't say which RISC-V target an entry was for, and a hit would skip our hooks.
    "fx_graph_cache": False,
    "autotune_local_cache": False,
}
_patches = ExitStack()  # what `as_cpu_backend` has changed, for the thread that holds the lock
_compiling = forks.Lock(recover=_patches.close)
_simplify_and_reorder = ir.ComputedBuffer.simplify_and_reorder


class _CpuBackend(RiscvBackend):
    """The back end for the CPU target that Inductor makes up.

    It leaves our own target to `RiscvBackend`, because Triton refuses two back ends for one target.
    """

    @staticmethod
    def supports_target(target: Any) -> bool:
        return bool(target.backend == "cpu") and not RiscvBackend.supports_target(target)


@contextmanager
def as_cpu_backend(device: Device) -> Iterator[None]:
    """Be Triton's "cpu" back end for a while. Blocks may nest, and only the outermost one patches anything."""
    with forks.postponed(), _compiling, activate(device), ExitStack() as outermost:
        is_registered = getattr(triton.backends.backends.get("cpu"), "compiler", None) is _CpuBackend
        if not is_registered:
            undo = outermost.enter_context(_patches)
            _register_cpu_backend(undo)
            replace(undo, benchmarking.Benchmarker, "benchmark_cpu", lambda _, function, **__: do_bench(function))
            choices.prefer_triton(undo)
            replace(undo, ir.ComputedBuffer, "simplify_and_reorder", _reorder_where_sound)
            # Inductor would share a long scan among programs that wait for each other, which it can't do for a CPU.
            replace(undo, ir.Scan, "num_splits", classmethod(lambda *_, **__: (ir.ReductionHint.DEFAULT, 1)))
        yield


def _register_cpu_backend(undo: ExitStack) -> None:
    backends = triton.backends.backends
    before = dict(backends)

    def restore() -> None:
        del backends["cpu"]
        backends.update(before)

    undo.callback(restore)
    backends["cpu"] = triton.backends.Backend(_CpuBackend, RiscvDriver)
    _forget_backends()
    undo.callback(_forget_backends)


def _forget_backends() -> None:
    """Clear what torch has cached about Triton's back ends."""
    for cached in (has_triton, triton_backend, triton_hash_with_backend):
        cached.cache_clear()


def _reorder_where_sound(buffer: Any, *args: Any, **keywords: Any) -> Any:
    """Let Inductor order a buffer's loops by its strides, unless it looks for the index of an extreme.

    Inductor takes the count of a reduction's loops for that index, even after it has reordered them. That would make
    `argmax` and the indices of max pooling wrong for a transposed input.
    """
    finds_index = "arg" in str(buffer.get_reduction_type())
    with config.patch(pick_loop_orders=config.pick_loop_orders and not finds_index):
        return _simplify_and_reorder(buffer, *args, **keywords)
