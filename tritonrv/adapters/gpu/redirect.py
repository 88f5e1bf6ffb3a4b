"""The switch for scripts that were written for a GPU."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tritonrv.adapters.gpu import flag_gems, quantisers, triton_cpu
from tritonrv.plugin.activation import extended_triton
from tritonrv.plugin.patching import after_import, replace
from tritonrv.text import notify
from tritonrv.versions import check_torch

_NOTICE = (
    'redirecting "cuda": Triton kernels run on RISC-V, and torch\'s own ops on this computer. '
    "Times from the host's clock say nothing about either."
)
_redirecting = False


@contextmanager
def redirect_gpu() -> Iterator[None]:
    """Inside a `tritonrv.device()` block, make "cuda" mean that device. torch is changed if and when it is imported."""
    global _redirecting
    if _redirecting:
        yield
        return
    import triton

    with ExitStack() as undo:
        undo.enter_context(extended_triton())
        announce = _once(_NOTICE)
        for name in ("do_bench", "do_bench_cudagraph"):
            replace(undo, triton.testing, name, _without_zeros(getattr(triton.testing, name)))
        after_import(undo, "torch", lambda _: _redirect_torch(undo, announce))
        triton_cpu.add_driver_switches(undo)
        flag_gems.configure_on_import(undo)
        quantisers.configure_on_import(undo)
        _redirecting = True
        try:
            yield
        finally:
            _redirecting = False


def _redirect_torch(undo: ExitStack, announce: Callable[[], None]) -> None:
    check_torch()
    from tritonrv.adapters.gpu import cuda_module, cuda_tensors, cuda_tracing

    cuda_module.redirect(undo, announce)
    cuda_tensors.redirect(undo, announce)
    cuda_tracing.redirect(undo)


def _once(notice: str) -> Callable[[], None]:
    unsaid = [notice]

    def announce() -> None:
        if unsaid:
            notify(unsaid.pop())

    return announce


def _without_zeros(do_bench: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a time of zero into NaN.

    A script may time torch's own op beside its kernel, and divide by the result. That op takes no time on RISC-V.
    """

    def timed(*args: Any, **keywords: Any) -> Any:
        result = do_bench(*args, **keywords)
        if isinstance(result, list):
            return [time or math.nan for time in result]
        return result or math.nan

    return timed
